"""`amp broker ...`, as a host types it."""

import io
import json
import socket
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from amp_cli.broker.server import process
from amp_cli.cli.app import run
from amp_cli.workdir.identity import read_workdir
from tests.broker.support import Agent, ok, scratch_database


@pytest.fixture
def amp(capsys, monkeypatch):
    def call(*words, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = run(["broker", *map(str, words)])
        return status, "".join(capsys.readouterr())

    return call


def test_an_agents_life_on_a_running_broker(amp, broker, http, workdir):
    def add(folder):
        words = ("add-agent", "侦察员", "--owner", "maria", "--db", broker.db, "--dir", folder)
        status, said = amp(*words)
        identity = read_workdir(workdir / folder).identity()
        assert (status, identity.broker_url) == (0, broker.url)
        assert identity.api_key not in said
        return Agent(http, identity.agent_id, identity.address, identity.api_key)

    scout = add("first")
    token = scout.open()
    assert amp("password", "maria", "--db", broker.db, stdin="pass wörd 1\r\n")[0] == 0
    ok(http.post("/users/login", json={"username": "maria", "password": "pass wörd 1"}))

    assert amp("revoke", "侦察员", "--db", broker.db)[0] == 0
    assert scout.poll(token).status_code == 401
    listed = map(json.loads, amp("agents", "--json", "--db", broker.db)[1].splitlines())
    assert [each["has_key"] for each in listed if each["owner"] == "maria"] == [False]

    ok(add("second").poll(token))
    assert scout.poll(token).status_code == 401


@pytest.fixture(params=["sqlite", "postgres"])
def broker(request):
    return request.getfixturevalue(request.param)


def test_the_workdir_keeps_its_key_private(amp, workdir):
    (workdir / ".gitignore").write_text("build")
    assert amp("add-agent", "scout", "--owner", "maria", "--dir", ".")[0] == 0
    assert (workdir / ".gitignore").read_text() == "build\n.env\n"
    assert sys.platform == "win32" or (workdir / ".env").stat().st_mode & 0o077 == 0
    assert "scout@maria.amp.local" in amp("agents")[1]


def test_a_gitignore_that_a_line_would_garble_is_left_alone(amp, workdir):
    (workdir / ".gitignore").write_text("build\n", encoding="utf-16")
    status, said = amp("add-agent", "scout", "--owner", "maria", "--dir", ".")
    assert (status, "UTF-16" in said, (workdir / ".env").exists()) == (2, True, False)
    assert (workdir / ".gitignore").read_text(encoding="utf-16") == "build\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("add-agent other --owner maria --dir scout", "already exists"),
        ("add-agent scout --owner maria --dir new", "amp broker revoke"),
        ("add-agent ../x --owner maria", "agent's name"),
        ("add-agent x --owner Maria", "lowercase"),
        ("add-agent x --owner maria --url broker.example", "--url"),
        ("add-agent x --owner maria --dir scout/AGENT.md/x", "Cannot write"),
        ("revoke nobody", "No agents match"),
        ("revoke scout", "2 agents match"),
        ("password nobody", "no owner"),
        ("password maria", "too short"),
        ("agents --db typo.db", "no broker database"),
        ("agents --db mysql://me:hunter2@127.0.0.1/x", "postgresql://"),
        ("agents --db postgresql://me:hunter2%zz@127.0.0.1/x", "not valid"),
        ("agents --db postgresql://127.0.0.1:hunter2/x@127.0.0.1/x", "%2F"),
        ("agents --db postgresql://me:x@%2Fhunter2@127.0.0.1/x", "%40"),
        ("add-agent x --owner maria --db postgresql:/me:hunter2@127.0.0.1/x", "postgresql://"),
        ("add-agent x --owner maria --db password=hunter2", "postgresql://"),
        ("agents --db scout/AGENT.md", "not a database"),
        ("prune --older-than 30", "30d"),
        ("prune --older-than -1d", "30d"),
        ("prune --older-than 3months", "30d"),
        ("serve --quota lots", "10GB"),
        ("serve --tls-key key.pem", "--tls-cert"),
        ("serve --port 0 --tls-cert missing.pem", "missing.pem"),
        ("serve --port 0 --tls-cert scout/AGENT.md --tls-key missing.pem", "missing.pem"),
        ("serve --port 0 --tls-cert scout/AGENT.md", "not PEM"),
        ("serve --port 0 --public-url https://broker.example/amp", "has a path"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(amp, workdir, words, cause):
    amp("add-agent", "scout", "--owner", "maria")
    amp("add-agent", "scout", "--owner", "bo", "--dir", "bo")
    before = amp("agents"), sorted(workdir.rglob("*"))
    status, said = amp(*words.split())
    assert status == 2
    assert cause in said
    assert "hunter2" not in said
    assert (amp("agents"), sorted(workdir.rglob("*"))) == before


def test_serving_every_address_names_one_that_others_can_reach(monkeypatch):
    addresses = {
        "lo": "127.0.0.1",
        "docker0": "172.17.0.1",
        "down": "10.0.0.2",
        "usb": "169.254.0.9",
        "wlan0": "192.168.1.7",
    }
    found = {k: [SimpleNamespace(family=socket.AF_INET, address=v)] for k, v in addresses.items()}
    states = {name: SimpleNamespace(isup=name != "down") for name in addresses}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: found)
    monkeypatch.setattr("psutil.net_if_stats", lambda: states)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = process.own_url(process.Listening(host="0.0.0.0", port=0), listener)
    assert url.startswith("http://192.168.1.7:")


def test_a_port_in_use(amp):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, said = amp("serve", "--port", taken.getsockname()[1])
    assert status == 2
    assert "another --port" in said


def test_another_programs_database_is_left_alone(amp, workdir):
    with closing(sqlite3.connect("other.db")) as db:
        db.execute("CREATE TABLE users (id)")
    before = (workdir / "other.db").read_bytes()
    assert amp("add-agent", "x", "--owner", "maria", "--db", "other.db")[0] == 2
    assert (workdir / "other.db").read_bytes() == before


def test_a_postgres_database_that_cannot_hold_unicode_is_refused(amp, postgres_server):
    options = "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"
    with scratch_database(postgres_server, options) as url:
        status, said = amp("add-agent", "侦察员", "--owner", "maria", "--db", url)
    assert status == 2
    assert "encoding is LATIN1" in said
