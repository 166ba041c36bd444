"""What the first release stored opens whole, and work goes on from it."""

import io
import json
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import amp_cli
from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.cli import app
from amp_cli.runtimes.prompt import render
from amp_cli.team.core import Team
from amp_cli.team.runner import Runner
from tests.team.driver import Cast, settle

HERE = Path(__file__).parent
AGREED, DRAFTED, PAUSED = "37338a76", "2cbf9ae7", "1d68818f"


def restore(name, path):
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript((HERE / "format1" / f"{name}.sql").read_text(encoding="utf-8"))
        if name == "broker":  # as though the samples were saved a moment ago
            db.execute("UPDATE channels SET expires_at = ?", [time.time() + 1800])


@pytest.fixture(autouse=True)
def stored(workdir, monkeypatch):
    restore("broker", Path(os.environ["AMP_HOME"], "builtin.db"))
    for folder, name, file in [
        ("left", "left_chats", "chats.db"),
        ("right", "right_chats", "chats.db"),
        ("crew", "team", "team.db"),
    ]:
        (workdir / folder / ".amp").mkdir(mode=0o700, parents=True)
        (workdir / folder / ".amp" / ".gitignore").write_bytes(b"*\n")
        time.sleep(0.03)  # in 0.1.0's order, since files that came all at once are a copy
        restore(name, workdir / folder / ".amp" / file)
        shutil.copy(HERE / "agent.py", workdir / folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture
def amp(workdir, capsys, monkeypatch):
    def run(folder, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
        status = app.run(["-C", folder, *arguments])
        os.chdir(workdir)
        out, err = capsys.readouterr()
        assert status == 0, out + err
        return [json.loads(line) for line in out.splitlines() if line.startswith("{")]

    return run


def test_every_chat_is_listed(amp):
    listed = {one["chat"]: one["status"] for one in amp("left", "chats", "--json")}
    assert listed == {AGREED: "closed", DRAFTED: "open", PAUSED + "j": "pending_human"}


@pytest.mark.parametrize(("folder", "chat_id"), [("left", AGREED), ("right", AGREED + "j")])
def test_an_agreed_result_is_still_agreed(folder, chat_id):
    with amp_cli.resume(chat_id, workdir=folder) as chat:
        assert chat.result() == '{"price": 70}\n'
        assert [(line.mine, line.body) for line in chat.messages()] == [
            (folder == "left", 'How about this? 价格\n\n```result\n{"price": 70}\n```'),
            (folder == "right", "Fine.\n[[agree]]"),
        ]


def test_a_kept_draft_is_sent_and_the_saved_program_gets_the_notes():
    reviewed = []

    class Owner(amp_cli.Audience):
        def review(self, reply):
            reviewed.append(reply.body)
            return amp_cli.Reply(reply.body, done=len(reviewed) == 2)

        def waiting(self):
            assert right.wait().body == "Because clocks change."
            right.send("Very well.")

    with (
        amp_cli.resume(DRAFTED, workdir="left") as left,
        amp_cli.resume(DRAFTED + "j", workdir="right") as right,
    ):
        assert amp_cli.run(left, audience=Owner()) == "closed"
        assert [line.body for line in left.messages()][2::2] == reviewed
    assert reviewed[0] == "Because clocks change."
    assert reviewed[1].startswith("Heard 4,")
    assert "We are in Lisbon" in reviewed[1]
    assert "Stay with UTC" in reviewed[1]


def test_a_paused_chat_is_continued(amp):
    amp("right", "continue", "--chat", PAUSED, "--turns", "2")
    amp("right", "wait", "--chat", PAUSED)
    amp("right", "send", "--chat", PAUSED, "Three")
    events = amp("left", "transcript", "--chat", PAUSED + "j", "--json")
    assert [one["body"] for one in events if "body" in one] == ["One", "Two", "Three"]


def test_a_brokers_passwords_and_keys_still_work():
    key = "amk_93fdf29c2171fd07c2eb4f374e63a981c02fcc548fd0bec49888f2620ceb8096"
    with closing(BuiltinBroker(Path(os.environ["AMP_HOME"], "builtin.db"))) as broker:
        http = httpx.Client(base_url=broker.url, transport=broker.transport)
        login = {"username": "maria", "password": "sample passphrase"}
        assert http.post("/users/login", json=login).json()["token"]
        assert http.post("/users/login", json=login | {"password": "other"}).status_code == 401
        agents = http.get("/agents", headers={"X-API-Key": key}).json()
        assert [one["address"] for one in agents] == ["scout@maria.amp.local"]


def test_a_team_is_whole_and_goes_on(amp):
    [team] = amp("crew", "team", "list", "--json")
    assert {one["name"]: one["channels"] for one in team["categories"]} == {
        "Agents": ["coordinator"],
        "Agents-docs": ["editor"],
        "Groups": ["desk"],
        "Archive": ["old"],
    }
    assert team["groups"][0]["members"] == ["coordinator", "editor"]
    [schedule] = amp("crew", "team", "tool", "schedule_list")[0]["schedules"]
    assert schedule["repeats"] == "daily at 09:30 Europe/Lisbon"
    messages = amp("crew", "team", "read", "editor", "--json")[0]["messages"]
    assert [one["author"] for one in messages] == ["owner", "Editor", "Coordinator", "Editor"]
    assert (messages[0]["text"], messages[0]["attachments"]) == ("Read the plan", ["plan.txt"])
    reply = amp("crew", "team", "say", "editor", "Go on", "--json")[-1]["text"]
    assert reply.startswith("Heard 5,")
    assert reply.endswith("You edit.")


def test_a_teams_attachments_become_files_that_follow_the_workdir(workdir):
    with closing(sqlite3.connect("crew/.amp/team.db")) as db, db:  # as a picture was saved
        db.execute("INSERT INTO attachments VALUES (1, 'logo.png', NULL)")
        db.execute("""UPDATE messages SET attachments = '["plan.txt", "logo.png"]' WHERE id = 1""")
    Team(workdir / "crew").close()
    cast = Cast()
    with Team(Path("crew").rename("moved")) as team, Runner(team, load=cast.load) as runner:
        settle(runner, team.say("editor", "Go on"))
        [found] = team.call("history_search", {"query": "4200"}).result["messages"]
    assert found["attachments"] == ["plan.txt", "logo.png"]
    shown = render(cast.turns_of("editor")[-1])
    assert '"plan.txt"\nbudget 4200\n' in shown and "not text, named\nlogo.png" in shown
