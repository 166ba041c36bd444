"""The loop on a real terminal: what it shows, and what typing does."""

import json
import os
import select
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from tests.runtimes.conftest import stand_in  # noqa: F401

termios = pytest.importorskip("termios")

# The spinner never turns, so whatever appears was drawn because something changed.
AMP = "from amp_cli.cli import keyboard, main; keyboard.FRAME_SECONDS = 3600; main()"


class Terminal:
    def __init__(self, *arguments, columns=200):
        self.keys, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, columns))
        self.process = subprocess.Popen(
            [sys.executable, "-c", AMP, *arguments],
            env=os.environ | {"TERM": "xterm-256color"},
            preexec_fn=partial(os.login_tty, theirs),
        )
        os.close(theirs)
        self.shown, self.read_to = b"", 0

    def expect(self, text):
        while (found := self.shown.find(text.encode(), self.read_to)) < 0:
            assert select.select([self.keys], [], [], 30)[0], self.shown
            self.shown += os.read(self.keys, 65536)
        self.read_to = found + len(text.encode())

    def await_hidden_input(self):
        while termios.tcgetattr(self.keys)[3] & termios.ECHO:
            assert self.process.poll() is None
            time.sleep(0.01)

    def type(self, keys):
        os.write(self.keys, keys.encode())


@pytest.fixture
def terminal():
    opened = []

    def start(*arguments, **size):
        opened.append(Terminal(*arguments, **size))
        return opened[-1]

    yield start
    for one in opened:
        one.process.kill()
        os.close(one.keys)
        one.process.wait()


def heard(amp):
    return [event["body"] for event in amp("-C", "b", "wait", "--json").events]


def test_the_status_line_follows_the_turn(amp, terminal, agent, token):
    screen = terminal("-C", "a", "resume", *agent(9))
    screen.expect("creator says 1")
    screen.expect("Waiting")
    screen.type("\x03")
    screen.expect("amp resume --chat")
    assert screen.process.wait(30) == 130


def test_a_reply_is_shown_unsent_as_it_is_written(amp, terminal, token, stand_in):  # noqa: F811
    stand_in("claude", {"text": "Monday?\x1b]0;title\x07", "hold": "go"}, "Bye.\n[[done]]")
    screen = terminal("-C", "a", "resume", "--runtime", "claude", "--tools", "full")
    screen.expect("Not sent yet:")
    screen.expect("Monday?")
    assert b"\x1b]0;" not in screen.shown
    assert amp("-C", "b", "status", "--json").events[0]["turn_count"] == 0
    Path("a/go").touch()
    amp("-C", "b", "wait")
    amp("-C", "b", "send", "Yes.")
    screen.expect("Your agent has used 200 tokens in (80 cached), 14 out")
    assert screen.process.wait(30) == 0
    assert "200 tokens in" in amp("-C", "a", "status").out


def test_a_typed_line_goes_to_our_agent_and_not_to_the_peer(amp, terminal, token):
    Path("a/logger.py").write_text("open('turn', 'w').write(input()); print('Go on.')")
    screen = terminal("-C", "a", "resume", "--exec", f"'{sys.executable}' logger.py")
    screen.expect("Go on.")
    screen.type("Stay under 40\r")
    screen.expect("Noted, for your agent only")
    amp("-C", "b", "wait")
    assert amp("-C", "b", "send", "--wait", "How much?").status == 0
    assert json.loads(Path("a/turn").read_text())["notes"] == ["Stay under 40"]
    assert "under 40" not in amp("-C", "b", "transcript").out


def test_a_reviewer_edits_the_draft(amp, terminal, agent, token):
    screen = terminal("-C", "a", "resume", "--review", *agent(9))
    screen.expect("pprove")
    screen.type("e\r")
    screen.expect("says 1")
    screen.type(", edited\r")
    assert heard(amp) == ["creator says 1 好, edited"]


def test_a_person_writes_two_lines_and_sees_the_peer_harmlessly(amp, terminal, token):
    screen = terminal("-C", "a", "resume", "--runtime", "human")
    screen.expect("Your message")
    screen.type("one\x1b\rtwo\r")
    assert heard(amp) == ["one\ntwo"]
    amp("-C", "b", "send", "--done", "\x1b]0;title\x07bye")
    screen.expect("The chat is closed")
    assert b"bye" in screen.shown and b"\x1b]0;" not in screen.shown
    assert screen.process.wait(30) == 0


def test_a_token_that_the_shell_dropped_is_asked_for(amp, terminal, broker):
    token = amp("-C", "a", "startchat", "--detach", "The goal").out.strip()
    screen = terminal("-C", "b", "joinchat", "--detach")
    screen.expect("Paste")
    screen.type(f"{token}\r")
    screen.expect("The goal")
    assert screen.process.wait(30) == 0


@pytest.fixture
def invite(amp, broker):
    """The token of a chat in which `a` has spoken, and that nobody has joined."""
    token = amp("-C", "a", "startchat", "--detach", "The goal").out.strip()
    amp("-C", "a", "send", "When?")
    return token


def turns(amp):
    return amp("-C", "a", "status", "--json").events[0]["turn_count"]


def test_options_that_the_shell_dropped_are_asked_for_too(amp, terminal, invite):
    Path("b/echo.py").write_text("import json; print(json.loads(input())['notes'][0])")
    screen = terminal("-C", "b", "joinchat", "--exec", f"'{sys.executable}' echo.py")
    screen.expect("Paste")
    screen.type(f"{invite} --review --prompt 'Never promise a date'\r")
    screen.expect("| Never promise a date")
    screen.expect("pprove")
    assert turns(amp) == 1


def test_with_the_token_alone_only_the_first_message_is_held(amp, terminal, agent, invite):
    screen = terminal("-C", "b", "joinchat", *agent(9))
    screen.expect("Paste")
    screen.type(f"{invite}\r")
    screen.expect("pprove")
    assert turns(amp) == 1
    screen.type("a\r")
    amp("-C", "a", "wait")
    assert "joiner says 4" in amp("-C", "a", "send", "--wait", "And?").out


def test_words_at_the_review_prompt_get_a_new_draft(amp, terminal, token):
    Path("a/count.py").write_text("print('Short.' if 'shorter' in input() else 'A long draft.')")
    screen = terminal("-C", "a", "resume", "--review", "--exec", f"'{sys.executable}' count.py")
    screen.expect("pprove")
    screen.type("make it shorter\r")
    screen.expect("| Short.")
    screen.expect("pprove")
    screen.type("a\r")
    assert heard(amp) == ["Short."]


QUICK = ("--poll-interval", "0.2")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_question_rings_and_is_answered_here_or_elsewhere(amp, terminal, token, elsewhere):
    Path("a/ask.py").write_text(
        "import json; notes = json.loads(input())['notes']\n"
        "print(notes[-1] if notes else 'May I offer 40? [[ask]]')"
    )
    screen = terminal("-C", "a", "resume", *QUICK, "--exec", f"'{sys.executable}' ask.py")
    screen.expect("| May I offer 40?")
    screen.expect("\a")
    screen.expect("answer")
    if elsewhere:
        amp("-C", "a", "note", "Offer 35.")
    else:
        screen.type("Offer 35.\r")
    assert heard(amp) == ["Offer 35."]


@pytest.fixture
def paused(amp, broker):
    """A chat of `a` and a guest in the current folder, paused before the guest's turn."""
    started = amp("-C", "a", "startchat", "--detach", "--json", "--max-turns", "1", "The goal")
    amp("joinchat", "--detach", started.events[0]["invite"])
    amp("-C", "a", "send", "When?")
    broker.set_password("agent-a", "correct horse")


def test_a_pause_is_one_question_and_asks_for_the_login(amp, terminal, agent, paused):
    guest = terminal("resume", *QUICK, *agent(2))
    guest.expect("owner")
    guest.type("c\r")
    screen = terminal("-C", "a", "resume", *agent(9))
    for password in ("wrong horse", "correct horse"):
        screen.expect("ontinue")
        screen.expect("ose?")
        assert amp("status", "--json").events[0]["status"] == "pending_human"
        screen.type("c\r")
        screen.expect("Username")
        screen.type("agent-a\r")
        screen.expect("Password")
        screen.await_hidden_input()
        screen.type(f"{password}\r")
        screen.expect("does not accept" if "wrong" in password else "up to turn 11")
    screen.expect(f"turn 2/11, {time.strftime('%Y')}-")
    screen.expect("joiner says 2")
    guest.expect("The chat is closed")
    assert (screen.process.wait(30), guest.process.wait(30)) == (0, 0)
    assert b"horse" not in screen.shown and b"amp continue" not in guest.shown


def test_a_pause_can_be_closed_with_no_login(amp, terminal, agent, paused):
    screen = terminal("-C", "a", "resume", *agent(9))
    screen.expect("ose?")
    screen.type("l\r")
    screen.expect("The chat is closed")
    assert screen.process.wait(30) == 0


@pytest.mark.parametrize("flag", ["--json", "--no-stay"])
def test_a_script_on_a_terminal_still_gets_exit_3(terminal, agent, paused, flag):
    screen = terminal("-C", "a", "resume", flag, *agent(9))
    screen.expect("paused")
    assert screen.process.wait(30) == 3


@pytest.mark.parametrize("columns", [40, 80])
@pytest.mark.parametrize("command", ["chats", "status"])
def test_what_is_looked_up_fits_and_keeps_commands_whole(amp, terminal, paused, columns, command):
    chat = amp("-C", "a", "status", "--json").events[0]["chat"]
    screen = terminal("-C", "a", command, columns=columns)
    screen.expect("The goal" if command == "chats" else f"`amp continue --chat {chat}`")
    assert max(map(len, screen.shown.decode().splitlines())) <= columns
