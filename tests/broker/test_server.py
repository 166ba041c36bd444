"""What only the HTTP server does: pages, TLS, held connections, logs and stopping."""

import asyncio
import shutil
import signal
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace

import httpx
import pytest

from amp_cli.broker import limits
from amp_cli.broker.db import Sqlite
from amp_cli.broker.routes import Work
from amp_cli.broker.server.asgi import BrokerApp
from amp_cli.broker.server.runners import BatchRunner
from amp_cli.broker.services import Services
from amp_cli.clock import Clock
from amp_cli.errors import StorageError
from tests.broker.support import PASSWORD, UNKNOWN_TOKEN, Served, ok


@pytest.fixture
def broker(sqlite):
    return sqlite


def until_polling(agent, token):
    while agent.channel(token)["members"][0]["last_polled_at"] is None:
        time.sleep(0.01)


def test_pages_are_guarded_and_the_same_for_any_token(http, token):
    real, unknown = http.get(f"/j/{token}"), http.get(f"/j/{UNKNOWN_TOKEN}")
    assert (real.status_code, real.content) == (200, unknown.content)
    assert http.get("/console/main.js").headers["Content-Type"].startswith("text/javascript")
    for page in (real, http.get("/"), http.get("/console/missing.js")):
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert page.headers["Referrer-Policy"] == "no-referrer"
        assert page.headers["Cache-Control"] == "no-store"
    assert http.get("/console/%2e%2e/schema.py").status_code == 404


def test_polls_past_the_limit_are_answered_at_once(alice, bob, token):
    count = limits.MAX_HELD_POLLS_PER_CHANNEL + 1
    with ThreadPoolExecutor(count) as threads:
        polls = as_completed([threads.submit(alice.poll, token, wait=60) for _ in range(count)])
        assert ok(next(polls).result())["messages"] == []
        ok(bob.post(token))
        assert [len(ok(poll.result())["messages"]) for poll in polls] == [1] * (count - 1)


def test_a_client_that_hung_up_has_not_read_what_came_later(alice, bob, token):
    query = {"agent_id": alice.agent_id, "wait": 60}
    with pytest.raises(httpx.ReadTimeout):
        alice.call("GET", f"/channels/{token}/messages", params=query, timeout=0.1)
    time.sleep(0.1)
    ok(bob.post(token))
    assert bob.channel(token)["members"][0]["read_seq"] == 0


def test_revoking_from_another_process_ends_a_held_poll(broker, alice, token):
    with ThreadPoolExecutor(1) as threads:
        held = threads.submit(alice.poll, token, wait=60)
        until_polling(alice, token)
        broker.services.accounts.revoke(alice.address)
        assert held.result().status_code == 401


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_stopping_answers_held_polls_and_leaves_no_secret_behind(tmp_path):
    with closing(Served(tmp_path / "broker.db", tmp_path / "log")) as server:
        alice = server.agent("alice")
        login = {"username": alice.owner, "password": server.password(alice)}
        session = ok(server.http.post("/users/login", json=login))["token"]
        token = alice.open()
        with ThreadPoolExecutor(1) as threads:
            held = threads.submit(alice.poll, token, wait=60)
            until_polling(alice, token)
            server.process.send_signal(signal.SIGTERM)
            assert ok(held.result())["messages"] == []
        assert server.process.wait(10) == 0
        assert server.services.channels.store.find(token).seats[0].polled_at
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    for secret in (alice.api_key, session, PASSWORD):
        assert secret.encode() not in written
    assert token not in server.log.read_text()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=cert)
    with (
        closing(
            Served(tmp_path / "db", tmp_path / "log", "--tls-cert", cert, "--tls-key", key)
        ) as s,
        httpx.Client(base_url=s.url, verify=trust, trust_env=False) as http,
    ):
        alice = replace(s.agent("alice"), http=http)
        assert ok(alice.send("/channels"))["invite_url"].startswith("https://127.0.0.1:")
        assert http.post("/users/logout").headers["Set-Cookie"].endswith("; Secure")


def test_the_public_url_is_used_whatever_host_was_asked_for():
    async def invite_url(db):
        agent = Services(db, Clock()).accounts.add_agent("alice", "alice")
        transport = httpx.ASGITransport(BrokerApp(db, "https://broker.example"))
        async with httpx.AsyncClient(transport=transport, base_url="http://inner") as http:
            body, key = {"agent_id": agent.agent_id}, {"X-API-Key": agent.api_key}
            return ok(await http.post("/channels", json=body, headers=key))["invite_url"]

    with closing(Sqlite(None)) as db:
        assert asyncio.run(invite_url(db)).startswith("https://broker.example/j/")


@pytest.mark.parametrize(("error", "kept"), [(KeyError("a bug"), 2), (StorageError("full"), 0)])
def test_a_bug_fails_its_own_write_and_a_bad_disk_the_whole_batch(error, kept):
    def write(name):
        with db.transaction():
            db.run("INSERT INTO settings VALUES (?, '')", name)
            if name == "b":
                raise error

    async def batch():
        runner = BatchRunner(db)
        writes = [runner.run(Work.WRITE, lambda name=name: write(name)) for name in "abc"]
        return await asyncio.gather(*writes, return_exceptions=True)

    with closing(Sqlite(None)) as db:
        assert asyncio.run(batch()).count(None) == kept
        assert len(db.run("SELECT * FROM settings")) == kept


def test_a_link_names_the_network_address_in_place_of_loopback():
    async def invite_urls(db):
        agent = Services(db, Clock()).accounts.add_agent("alice", "alice")
        app = BrokerApp(db, None)
        app.network_url = "http://192.168.1.7:9880"
        body, key = {"agent_id": agent.agent_id}, {"X-API-Key": agent.api_key}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=key) as http:
            urls = (f"http://{host}/channels" for host in ("localhost:9880", "named.example"))
            return [ok(await http.post(url, json=body))["invite_url"][:-25] for url in urls]

    with closing(Sqlite(None)) as db:
        assert asyncio.run(invite_urls(db)) == ["http://192.168.1.7:9880", "http://named.example"]


def test_a_caller_with_many_slow_reads_does_not_go_before_another():
    done = []

    def read(caller):
        time.sleep(0.001)
        done.append(caller)

    async def crowd():
        runner, callers = BatchRunner(db), ["greedy"] * 16 + ["other"]
        await asyncio.gather(*(runner.run(Work.READ, lambda c=c: read(c), c) for c in callers))

    with closing(Sqlite(None)) as db:
        asyncio.run(crowd())
    assert (done.index("other"), len(done)) == (1, 17)
