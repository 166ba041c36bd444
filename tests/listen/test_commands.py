"""`contacts`, `listen` and `--to`, as a user types them."""

import json
import shlex
import sys
from pathlib import Path
from threading import Event

import pytest

from amp_cli.clock import Clock
from amp_cli.mcp.chat import Chats
from amp_cli.testing import FakeBroker
from tests.listen.conftest import until


def program(code):
    return ["--exec", shlex.join([Path(sys.executable).as_posix(), "-c", code])]


def read_until(process, kind):
    events = []
    while not events or events[-1]["event"] != kind:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        events.append(json.loads(line))
    return events


@pytest.fixture
def link(amp, office, workdir):
    """ada's link to the owner, which she has saved as `helper`."""
    (workdir / "ada").mkdir()
    link = amp("-C", "owner", "contacts", "invite", "Ada").out.strip()
    assert amp("-C", "ada", "contacts", "add", "helper", link).status == 0
    return link


def test_invite_listen_ask_and_look_back(amp, spawn, agent, link):
    listener = spawn("-C", "owner", "listen", "--json", *agent(99))
    assert len(read_until(listener, "listening")) == 1
    asked = amp("-C", "ada", "ask", "--to", "helper", "Which port?")
    assert (asked.status, asked.out, asked.err) == (0, "joiner says 2 好\n", "")
    seen = read_until(listener, "closed")
    assert [(one["event"], one["contact"]) for one in seen] == [
        (kind, "ada") for kind in ("call", "message", "message", "closed")
    ]
    assert amp("-C", "owner", "chats").out.split()[-3:] == ["ada", "Which", "port?"]
    first = amp("-C", "ada", "status", "--json").events[0]["chat"]
    again = amp("-C", "ada", "startchat", "--after", first, "More", "--json", *agent(3))
    assert again.events[0]["token"] is None
    assert again.events[-1] == {"event": "closed", "reason": "done"}
    assert read_until(listener, "call")[-1]["after"] == seen[0]["chat"]


def test_a_link_is_kept_by_its_holder_alone(amp, link, office, workdir, monkeypatch):
    secret = link.rpartition("/")[2]
    listed = [amp("-C", name, "contacts", "list", "--json") for name in ("owner", "ada")]
    assert [(ran.events[0]["contact"], ran.events[0]["direction"]) for ran in listed] == [
        ("ada", "in"),
        ("helper", "out"),
    ]
    assert secret not in listed[0].out + listed[1].out
    kept = [path for path in workdir.parent.rglob("*") if path.is_file()]
    holders = {path.parent for path in kept if secret.encode() in path.read_bytes()}
    assert holders == {workdir / "ada/.amp"}
    leak = amp("-C", "ada", "ask", "--to", "helper", f"Is {secret} right?")
    assert leak.status == 7
    assert secret not in leak.err


def test_a_job_gives_its_link_in_a_variable(amp, office, monkeypatch, workdir):
    monkeypatch.setenv("AMP_CONTACT_BUILD_BOT", office.invite("ci"))
    (workdir / "ci/.env").write_text(f"AMP_CONTACT_BUILD_BOT={office.invite('mallory')}\n")
    office.listen(lambda turn: turn.peer)
    assert amp("-C", "ci", "ask", "--to", "build-bot", "Who am I?").out == "ci@contact\n"


def test_after_a_kill_each_question_is_answered_once(amp, spawn, link, workdir):
    slow = "import os, time; open(f'began-{os.getpid()}', 'w'); time.sleep(30)"
    first = spawn("-C", "owner", "listen", "--max-chats", 2, *program(slow))
    for number in range(3):
        assert amp("-C", "ada", "ask", "--to", "helper", f"Q{number}", "--timeout", 0).status == 4
    until(lambda: len(list(workdir.glob("owner/began-*"))) == 2)
    first.kill()
    first.wait()
    spawn("-C", "owner", "listen", *program("print('Here.')"))
    for chat in amp("-C", "ada", "chats", "--json").events:
        amp("-C", "ada", "wait", "--chat", chat["chat"])
        said = amp("-C", "ada", "transcript", "--json", "--chat", chat["chat"]).events[1:]
        assert [one["body"] for one in said] == [chat["prompt"], "Here."]


def test_a_reply_that_nobody_would_read_is_stopped(amp, spawn, link, workdir):
    slow = "import time; open('began', 'w'); time.sleep(600)"
    listener = spawn("-C", "owner", "listen", "--json", *program(slow))
    amp("-C", "ada", "ask", "--to", "helper", "Hello?", "--timeout", 0)
    until((workdir / "owner/began").exists)
    assert amp("-C", "owner", "contacts", "remove", "ada").status == 0
    assert read_until(listener, "closed")[-1]["reason"] == "contact removed"
    refused = amp("-C", "ada", "ask", "--to", "helper", "Hello?")
    assert (refused.status, "removed by its owner" in refused.err) == (5, True)


def test_a_chat_that_waits_for_the_owner_holds_no_other_up(amp, spawn, link):
    careful = (
        "import json, sys; turn = json.load(sys.stdin); said = turn['messages'][-1]['body']\n"
        "print(turn['notes'][-1] if turn['notes'] else '[[ask]]\\nMay I?' if '$' in said else 'Hi')"
    )
    listener = spawn("-C", "owner", "listen", "--json", "--max-chats", 1, *program(careful))
    asker = spawn("-C", "ada", "ask", "--to", "helper", "Lend me $5?")
    asked = read_until(listener, "question")[-1]
    assert (asked["contact"], asked["body"]) == ("ada", "May I?")
    assert amp("-C", "ada", "ask", "--to", "helper", "Hello").out == "Hi\n"
    assert amp("-C", "owner", "note", "--chat", asked["chat"], "Only three.").status == 0
    assert b"Only three." in asker.communicate(timeout=30)[0]


def test_with_no_identity_a_link_serves_this_machine(amp, spawn, workdir):
    for name in "ab":
        (workdir / name).mkdir()
    invited = amp("-C", "a", "contacts", "invite", "bo")
    assert "this machine only" in invited.err
    spawn("-C", "a", "listen", *program("print('Here.')"))
    assert amp("-C", "b", "ask", "--to", invited.out.strip(), "Hello?").out == "Here.\n"


def test_the_stock_broker_is_told_apart(amp, workdir):
    with FakeBroker(stock=True, clock=Clock()) as fake, fake.serve():
        fake.workdir(workdir, "helper")
        for command in (["contacts", "invite", "ada"], ["listen", *program("")]):
            ran = amp(*command)
            assert (ran.status, ran.out, "Add --direct" in ran.err) == (5, "", True)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["-C", "ada", "ask", "--to", "nobody", "Hi"], "It has: helper"),
        (["-C", "ada", "ask", "--to", "", "Hi"], "variable"),
        (["-C", "ada", "ask", "--to", "https://example.com/c/amc_12", "Hi"], "whole link"),
        (["-C", "ada", "joinchat", "--detach", "LINK"], "amp contacts add"),
        (["-C", "ada", "contacts", "add", "LINK", "helper"], "cannot be a contact's name"),
        (["-C", "ada", "contacts", "remove", "nobody"], "no contact nobody"),
        (["-C", "ada", "startchat", "--detach", "--direct", "--to", "helper", "Hi"], "--direct"),
        (["-C", "owner", "contacts", "invite", "ada"], "already invited"),
        (["-C", "owner", "listen", "--runtime", "human"], "nobody there"),
    ],
)
def test_a_slip_is_named(amp, link, command, words):
    ran = amp(*(link if word == "LINK" else word for word in command))
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert link[-20:] not in ran.err


def test_mcp_calls_a_contact_by_name(link, office, workdir):
    office.listen(lambda turn: "Port 8443.")
    tools = Chats(workdir / "ada")
    assert tools.call("status", {}, Event())["contacts"] == ["helper"]
    assert tools.call("start", {"prompt": "Ports", "to": "helper"}, Event())["hand_off"] is None
    answer = tools.call("send", {"text": "Which port?"}, Event())
    assert [one["body"] for one in answer["messages"]] == ["Port 8443."]


def test_a_caller_at_a_pause_is_told_whom_it_waits_for(amp, link, office):
    office.listen(lambda turn: "Here.")
    amp("-C", "ada", "startchat", "--to", "helper", "--detach", "--max-turns", 2, "Goal")
    ran = amp("-C", "ada", "send", "--wait", "Hello?")
    assert ran.status == 3
    assert "only the owner of helper@" in ran.err
    assert "amp continue" not in ran.err


def test_an_owner_who_watches_a_paused_call_is_told_to_continue_it(amp, workdir):
    for name in ("host", "caller"):
        (workdir / name).mkdir()
    link = amp("-C", "host", "contacts", "invite", "ada").out.strip()
    amp("-C", "caller", "startchat", "--to", link, "--detach", "--max-turns", 1, "Plan")
    assert "You are a guest" in amp("-C", "caller", "send", "Hello").err
    watched = amp("-C", "host", "watch")
    assert (watched.status, "`amp continue --chat" in watched.err) == (3, True)
