"""Agent CLIs between turns: what is kept, what never carries over, and when they end."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest

from amp_cli.errors import Interrupted, RuntimeFailed
from amp_cli.protocol.transcript import Message
from amp_cli.runtimes import AGENT_CLIS, Host, RuntimeSpec, load, pool
from tests.runtimes.conftest import TURN, is_gone, until

each_cli = pytest.mark.parametrize("name", AGENT_CLIS)
GOAL = TURN.prompt  # sent again only to a new conversation


def turn(*bodies, **fields):
    messages = [Message(n, "x", n % 2 == 1, body) for n, body in enumerate(bodies, 1)]
    return replace(TURN, messages=messages, **fields)


@pytest.fixture
def session(workdir):
    def session(name, stop=None, **options):
        return load(RuntimeSpec(name=name, **options), Host(workdir=workdir, stop=stop or Event()))

    return session


@each_cli
def test_one_process_is_started_ahead_and_told_only_what_is_new(stand_in, session, name):
    cli, runtime = stand_in(name, "Monday?", "Tuesday."), session(name)
    runtime.prepare(turn())
    until(lambda: cli.runs)
    runtime.reply(turn())
    assert GOAL in cli.news()
    runtime.prepare(turn("Monday?"))
    assert runtime.reply(turn("Monday?", "Busy.", notes=["Be kind."])).body == "Tuesday."
    news = cli.news()
    assert "Busy." in news and "Be kind." in news
    assert GOAL not in news and "Monday?" not in news
    (run,) = cli.runs
    runtime.close()
    assert is_gone(run["pid"])


@each_cli
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (turn(), turn(notes=["Rejected."])),
        (turn(), turn("Monday? Edited.", "Busy.")),
        (turn(notes=["Your draft was refused."]), turn("Monday?", "Busy.")),
        (turn(context={"a": "old"}), turn("Monday?", "Busy.", context={"a": "new"})),
        (turn(role="agent"), turn("Monday?", "Busy.", role="agent")),
    ],
    ids=["rejected", "edited", "note", "context", "team"],
)
def test_what_the_transcript_lacks_never_carries_over(stand_in, session, name, first, second):
    cli, runtime = stand_in(name, "Monday?"), session(name)
    runtime.reply(first)
    cli.news()
    runtime.reply(second)
    news = cli.news()
    assert GOAL in news
    assert len(cli.runs) == 2 if name == "claude" else "thread/start" in news or "/new" in news


def test_another_chat_or_tool_mode_never_gets_this_conversation(stand_in, session):
    cli = stand_in("gemini", "Monday?")
    session("gemini").reply(turn())
    for other in (session("gemini"), session("gemini", tools="full")):
        cli.news()
        other.reply(turn("Monday?", "Busy."))
        assert GOAL in cli.news()
    assert len(cli.runs) == 3


def test_a_team_shares_a_process_unless_it_has_its_own_tools(stand_in, session):
    cli = stand_in("gemini")
    for tools, processes in (("none", 1), ("full", 3)):
        for me in ("scout", "editor"):
            session("gemini", tools=tools).reply(turn(role="agent", me=me))
        assert len(cli.runs) == processes
    assert [is_gone(run["pid"]) for run in cli.runs] == [False, True, True]


@each_cli
def test_a_process_that_died_is_replaced_unnoticed(stand_in, session, name):
    cli, runtime = stand_in(name, "A", "B", {"exit": 1}, "C"), session(name)
    runtime.reply(turn())
    os.kill(cli.runs[0]["pid"], signal.SIGKILL)
    assert runtime.reply(turn("A", "1")).body == "B"
    assert runtime.reply(turn("A", "1", "B", "2")).body == "C"
    assert len(cli.runs) == 3


def test_a_timeout_or_a_stop_ends_the_process(stand_in, session):
    cli, stop = stand_in("claude", {"sleep": 60}, "Hi"), Event()
    with pytest.raises(RuntimeFailed, match="no reply in 1 s"):
        session("claude", timeout_seconds=1).reply(turn())
    runtime = load(
        RuntimeSpec(name="claude"), Host(workdir=Path(), stop=stop, on_text=lambda _: stop.set())
    )
    with pytest.raises(Interrupted):
        runtime.reply(turn())
    assert all(is_gone(run["pid"]) for run in cli.runs)


def test_idle_processes_are_bounded_in_number_and_time(stand_in, session, monkeypatch):
    def running():
        return sum(not is_gone(run["pid"]) for run in cli.runs)

    cli = stand_in("claude")
    for _ in range(pool.MAX_IDLE + 2):
        session("claude").reply(turn())
    session("claude").prepare(turn())
    assert (len(cli.runs), running()) == (pool.MAX_IDLE + 2, pool.MAX_IDLE)
    pool.POOL.clear()
    monkeypatch.setattr(pool, "MAX_IDLE_SECONDS", 0.05)
    session("claude").reply(turn())
    until(lambda: not running())


@pytest.mark.parametrize(
    "runtime", ["name='claude', tools='read'", "name='exec', command='claude'"]
)
def test_nothing_outlives_an_amp_that_is_killed(stand_in, runtime):
    cli = stand_in("claude", {"sleep": 60})
    source = (
        "from pathlib import Path; from amp_cli.runtimes import *\n"
        f"runtime = load(RuntimeSpec({runtime}), Host(workdir=Path(), secrets=['hunter2-long']))\n"
        "runtime.reply(Turn(prompt='Hi', role='creator', me='ann'))"
    )
    with subprocess.Popen([sys.executable, "-c", source]) as amp:
        until(lambda: len(cli.log()) > 1)
        (run,) = cli.runs
        for folder in {Path(path).parent for path in run["files"]}:
            assert not [path for path in folder.iterdir() if "hunter2" in path.read_text()]
        amp.kill()
    until(lambda: is_gone(run["pid"]) and not any(map(os.path.exists, run["files"])))
