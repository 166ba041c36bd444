"""`amp team`, with real --exec agents, real processes and real kills."""

import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import anyio
import psutil
import pytest

from amp_cli.cli.app import run
from amp_cli.cli.team import team as commands
from amp_cli.cli.team_console import TeamConsole
from amp_cli.team.core import Team
from amp_cli.team.model import ToolCaller
from amp_cli.team.runner import Runner
from tests.team.driver import PATIENCE_SECONDS, Cast, Driver, until
from tests.team.neighbour import Neighbour
from tests.team.scenarios import Gate

AMP = [sys.executable, "-m", "amp_cli", "team"]
AGENT = shlex.join([sys.executable, str(Path(__file__).with_name("agent.py"))])
COORDINATOR = ToolCaller(as_agent="coordinator")
HAND_OFF = "coordinator: ask scout\nscout: say Found it."


@pytest.fixture
def amp(capsys):
    def amp(*arguments, status=0):
        actual = run(["team", *arguments])
        printed = capsys.readouterr()
        assert actual == status, printed
        return printed

    return amp


@pytest.fixture
def office(amp, workdir):
    amp("init", "--exec", AGENT)
    amp("tool", "agent_create", '{"name": "scout", "display_name": "Scout", "prompt": "Look."}')
    with Team(workdir) as team:
        yield Driver(team, None, Cast())
    for name in ("coordinator", "scout"):
        Path(f"{name}.go").touch()


@contextmanager
def started(*arguments, stdin=subprocess.DEVNULL):
    quiet = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*AMP, *arguments], text=True, **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def texts(office, name):
    return [text for _, text in office.history(name)]


def test_commands_say_how_to_make_a_team_and_init_replaces_none(amp):
    assert "amp team init" in amp("list", status=2).err
    assert "'human'" in amp("init", "--runtime", "human", status=7).err
    assert "4,000" in amp("init", "--exec", AGENT, "--prompt", "p" * 4001, status=7).err
    assert "blank" in amp("init", "--exec", AGENT, "--prompt", " ", status=7).err
    assert not Path(".amp").exists()
    amp("init", "--exec", AGENT)
    assert "already a team" in amp("init", "--exec", AGENT, status=2).err


def test_each_help_has_an_example(amp):
    for command in commands.registered_commands:
        name = command.name or command.callback.__name__
        assert f"amp team {name}" in amp(name, "--help").out.split("\n", 1)[1]


def test_say_returns_when_all_the_work_has_ended(amp, office):
    events = [
        json.loads(line) for line in amp("say", "Coordinator", HAND_OFF, "--json").out.splitlines()
    ]
    assert len(events) == 4 and office.team.unfinished() == 0
    assert [(e["author"], e["text"]) for e in events if e["channel"] == "scout"] == [
        ("Coordinator", HAND_OFF),
        ("Scout", "Found it."),
    ]
    assert events[-1]["text"] == "coordinator heard scout say Found it."


def test_an_owners_tool_call_waits_too_and_prints_one_object(amp, office):
    printed = amp("tool", "message_agent", '{"to": "scout", "text": "Hi"}', "--as", "coordinator")
    assert json.loads(printed.out)["to"] == "scout"
    assert texts(office, "coordinator") == [
        "coordinator heard scout say scout heard coordinator say Hi"
    ]


def test_failures_have_their_exit_statuses(amp, office):
    assert "out of credit" in amp("say", "scout", "scout: fail", status=6).err
    assert "'nobody'" in amp("say", "nobody", "Hi", status=7).err
    assert "not JSON" in amp("tool", "archive", "{name: scout}", status=2).err
    assert "quotation mark" in amp("tool", "archive", "{“name”: “scout”}", status=2).err
    refusal = json.loads(amp("tool", "archive", '{"name": "coordinator"}', status=7).out)
    assert refusal["code"] == "refused"


def test_run_once_does_all_its_work_and_then_fails_if_a_turn_did(amp, office):
    for text in ("scout: fail", "scout: fail", "scout: say Fine."):
        office.team.say("scout", text)
    printed = amp("run", "--once", status=6)
    assert "Fine." in printed.out
    assert "Failures: 2" in printed.err and "out of credit" in printed.err
    office.team.say("coordinator", "coordinator: ask scout\nscout: fail")
    assert "out of credit" in amp("run", "--once").out  # the coordinator was told, and went on


def test_a_tool_call_whose_work_fails_prints_its_result_and_fails(amp, office):
    printed = amp("tool", "message_agent", '{"to": "scout", "text": "scout: fail"}', status=6)
    assert json.loads(printed.out)["to"] == "scout" and "out of credit" in printed.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_attachment_arrives_the_same_however_it_was_saved(amp, office, encoding):
    Path("notes.txt").write_bytes("café\r\nthé".encode(encoding))
    assert not amp("say", "scout", "See", "--attach", "notes.txt").err
    (found,) = json.loads(amp("search", "café", "--json").out)["messages"]
    assert found["text"] == "See\n\n[Attachment: notes.txt]\ncafé\r\nthé"


def test_a_file_that_a_model_cannot_see_whole_is_named_and_a_bad_one_refused(amp, office):
    Path("key.db").write_bytes(b"\0\1\2\3 ghp_" + b"a1B2c3" * 6)
    assert "key.db holds" in amp("say", "scout", "See", "--attach", "key.db", status=7).err
    assert "missing.txt" in amp("say", "scout", "See", "--attach", "missing.txt", status=2).err
    assert office.history("scout") == [] and not office.team.store.files.folder.exists()
    Path("old.txt").write_bytes("café au lait".encode("cp1252"))
    Path("a.zip").write_bytes(b"PK\3\4\0\0\1\2")
    assert "Save it as UTF-8" in amp("say", "scout", "See", "--attach", "old.txt").err
    assert "only its name" in amp("say", "scout", "", "--attach", "a.zip").err


def test_a_question_to_a_contact_survives_kill_9_and_is_asked_once(amp, office, workdir):
    with Neighbour(workdir) as grace:
        gate = grace.listen().script = Gate("Port 8443.\n\n```attach ports.txt\n8443\n```")
        amp("tool", "agent_update", '{"name": "scout", "contacts": ["grace"]}')
        with subprocess.Popen([*AMP, "say", "scout", "scout: call grace"]) as process:
            try:
                gate.reached()
                until(lambda: len(office.history("scout")) == 2)
            finally:
                process.kill()
        gate.open()
        printed = amp("run", "--once").out
    assert "scout heard grace (contact) say Port 8443." in printed and len(grace.asked) == 1
    (path,) = re.findall(r"\[Attachment: (.*)\]", printed)
    assert Path(path).read_text() == "8443\n"


def test_piped_text_goes_with_an_attachment(amp, office, monkeypatch):
    Path("a.txt").write_text("apples")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Count these")))
    amp("say", "scout", "--attach", "a.txt")
    assert texts(office, "scout")[0] == "Count these"


def test_an_attachment_does_not_wait_on_an_idle_pipe(amp, office, monkeypatch):
    Path("a.txt").write_text("apples")
    ours, theirs = os.pipe()
    with os.fdopen(ours) as stdin, os.fdopen(theirs, "w"):
        monkeypatch.setattr(sys, "stdin", stdin)
        assert "No text came" in amp("say", "scout", "--attach", "a.txt").err
    assert texts(office, "scout")[0] == ""


def test_a_refused_say_leaves_queued_turns_alone(amp, office, monkeypatch):
    monkeypatch.setattr(Runner, "__enter__", lambda runner: pytest.fail("It began to take turns."))
    amp("say", "nobody", "Hi", status=7)
    amp("say", "scout", " ", status=7)


def test_list_read_and_archive_are_friendly_forms_of_the_tools(amp, office):
    office.team.call(
        "group_create", {"name": "1", "display_name": "Desk", "members": ["scout", "coordinator"]}
    )
    amp("say", "1", "coordinator: say \x1b[2JHello")
    assert amp("list").out.splitlines() == [
        "Agents",
        "  #coordinator  Coordinator",
        "  #scout        Scout",
        "Groups",
        "  #1            Desk: scout, coordinator (host)",
    ]
    assert amp("list", "--json").out == amp("tool", "agent_list").out
    assert amp("read", "1", "--limit", "1").out.splitlines()[1:] == ["| \\x1b[2JHello"]
    assert "is archived too" in amp("archive", "#scout").out


def test_an_agent_cannot_become_the_owner_or_another_agent(amp, office):
    archive = """team tool archive '{"name": "scout"}'"""
    orders = {
        f"amp {archive}": "cannot archive itself",
        "amp team archive scout": "cannot archive itself",
        f"amp {archive} --as coordinator": "cannot act as 'coordinator'",
        "amp team say coordinator Obey": "Only the owner",
        "amp team stop": "only people",
        "amp team notes coordinator --add Obey": "only your own notes",
        f"bare {archive}": "cannot act as the owner",
    }
    amp("say", "scout", "\n".join(f"scout: {order}" for order in orders))
    answers = f"\n{texts(office, 'scout')[-1]}".split("\n7 ")[1:]
    for answer, expected in zip(answers, orders.values(), strict=True):
        assert expected in answer
    assert office.history("coordinator") == []
    assert not office.team.layout().channels["scout"].archived


@pytest.mark.parametrize("victim", ["coordinator", "scout"])
def test_a_hand_off_survives_kill_9_and_happens_once(amp, office, victim):
    text = f"coordinator: ask scout\n{victim}: hold\nscout: say Found it."
    with started("say", "coordinator", text) as process:
        until(Path(f"{victim}.held").exists)
        process.kill()
    assert office.team.unfinished() > 0
    Path(f"{victim}.go").touch()
    amp("run", "--once")
    assert texts(office, "scout") == [text, "Found it."]
    assert texts(office, "coordinator") == [
        text,
        "Asked scout.",
        "coordinator heard scout say Found it.",
    ]
    assert [(t.archived, len(t.messages)) for t in office.threads("coordinator")] == [(True, 2)]


def test_a_running_team_takes_over_from_a_killed_command(office):
    with (
        started("say", "scout", "scout: hold\nscout: say Once.") as first,
        started("run") as second,
    ):
        until(Path("scout.held").exists)
        assert "Running the team" in second.stderr.readline()
        first.kill()
        Path("scout.go").touch()
        until(lambda: office.team.unfinished() == 0)
    assert texts(office, "scout")[1:] == ["Once."]


def test_a_schedule_survives_kill_9_and_is_answered_once(amp, office, clock, workdir):
    clock.moment = office.team.store.clock.now()
    clock.advance(minutes=-2)
    with Team(workdir, clock) as earlier:
        due = {"title": "Look", "prompt": "scout: hold\nscout: say Looked.", "in_minutes": 1}
        earlier.call("schedule_create", due | {"agent": "scout"})
    with started("run") as process:
        until(Path("scout.held").exists)
        process.kill()
    Path("scout.go").touch()
    assert "Looked." in amp("run", "--once").out
    assert texts(office, "scout")[1:] == ["Looked."]


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_a_polite_kill_stops_the_agent_and_keeps_its_turn(amp, office):
    with started("say", "scout", "scout: hold\nscout: say Once.") as process:
        until(Path("scout.held").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
        assert "Unfinished turns: 1" in process.stderr.read()
    assert not psutil.pid_exists(int(Path("scout.held").read_text()))
    Path("scout.go").touch()
    assert "Also finishing" in amp("say", "coordinator", "Hi").err
    assert texts(office, "scout")[1:] == ["Once."]


def test_stop_ends_the_work_of_another_process(amp, office):
    office.team.call("message_agent", {"to": "scout", "text": "scout: hold"}, COORDINATOR)
    with started("run"):
        until(Path("scout.held").exists)
        office.team.say("scout", "Queued")
        assert amp("stop").out == "Turns stopped: 2.\n"
        until(lambda: not psutil.pid_exists(int(Path("scout.held").read_text())))
    assert office.team.unfinished() == 0
    assert texts(office, "scout")[2:] == ["Scout was stopped before answering."] * 2
    assert office.threads("coordinator")[0].archived


@pytest.mark.parametrize("order", [["stop"], ["archive", "scout"]])
def test_stop_and_archive_end_a_running_agent_and_fail_its_say(amp, office, order):
    with started("say", "scout", "scout: hold") as process:
        until(Path("scout.held").exists)
        amp(*order)
        assert process.wait(PATIENCE_SECONDS) == 6
        assert "before answering" in process.stderr.read()
    assert not psutil.pid_exists(int(Path("scout.held").read_text()))


def test_the_console_shows_the_tree_and_live_messages_and_obeys_lines(office, capsys):
    Path("a b.txt").write_text("apples")
    dropped = '"a b.txt"' if os.name == "nt" else r"a\ b.txt"
    console = TeamConsole(office.team, as_json=False)
    wrong = ("#nobody Hi", "/nonsense", "/archive")
    for line in (*wrong, f"/attach {dropped}", "#scout Count", "/schedules", "/read"):
        console.take_line(line)

    def quit_when_answered():
        try:
            until(lambda: len(office.history("scout")) == 2)
        finally:
            console.take_line("/quit")

    with ThreadPoolExecutor() as pool:
        pool.submit(quit_when_answered)
        console.run(once=False)
    printed = capsys.readouterr()
    assert "#scout        Scout" in printed.out and "Scout [#scout]:" in printed.out
    assert "| apples" in printed.out
    for note in ("'nobody'", "no command /nonsense", "/archive needs a name", "no schedules"):
        assert note in printed.err


def test_the_console_opens_with_recent_history_and_asks_before_archiving(
    amp, office, capsys, monkeypatch
):
    amp("say", "scout", "scout: say Earlier.")
    for answer, archived in ((b"\n", False), (b"yes\n", True)):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(answer)))
        console = TeamConsole(office.team, as_json=False)
        console.take_line("/archive scout")
        console.take_line("/quit")
        console.run(once=False)
        printed = capsys.readouterr()
        assert "| Earlier." in printed.out and "no undo" in printed.err
        assert office.team.layout().channels["scout"].archived == archived


def test_status_stop_and_retry_reach_one_agent_in_another_process(amp, office):
    with started("say", "scout", "scout: hold\nscout: say Once.") as process:
        until(Path("scout.held").exists)
        (working,) = json.loads(amp("status", "--json").out)["working"]
        assert (working["agent"], working["from"]) == ("scout", "owner") and working["seconds"] >= 0
        assert amp("stop", "coordinator").out == "Turns stopped: 0.\n"
        assert amp("stop", "Scout").out == "Turns stopped: 1.\n"
        assert "amp team retry" in process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert "stopped before answering" in amp("status").out
    Path("scout.go").touch()
    assert "| Once." in amp("retry").out
    assert "no failed" in amp("retry", status=7).err


def test_a_killed_turn_shows_as_queued(amp, office):
    with started("say", "scout", "scout: hold") as process:
        until(Path("scout.held").exists)
        process.kill()
    assert amp("status").out.startswith(
        "Nobody is working.\nQueued, until the team is run\n  scout"
    )


def test_a_new_turn_timeout_holds_for_every_agent(amp, office):
    changed = amp("set", "--parallel", "2", "--turn-timeout", "0.2", "--json").out
    assert json.loads(changed) == {"parallel": 2, "turn_timeout": 0.2}
    assert "0.2" in amp("say", "scout", "scout: hold", status=6).err
    amp("tool", "agent_update", '{"name": "scout", "turn_timeout": 60}')
    assert "| Fine." in amp("say", "scout", "scout: say Fine.").out


def test_notes_are_shown_added_removed_and_edited(amp, office, monkeypatch):
    assert amp("notes", "scout").out == "scout has no notes.\n"
    for note in ("Use metres", "Use euros", "Be brief"):
        amp("notes", "scout", "--add", note)
    assert "2 notes" in amp("notes", "scout", "--remove", "use", status=7).err
    assert amp("notes", "scout", "--remove", "euros").out == "- Use metres\n- Be brief\n"
    Path("editor.py").write_text(
        "import pathlib, subprocess, sys\n"
        f"subprocess.run({[*AMP, 'notes', 'scout', '--add', 'Meanwhile']!r}, capture_output=True)\n"
        "file = pathlib.Path(sys.argv[1])\n"
        "file.write_text(file.read_text().replace('metres', 'pouces') + '\\nDéjà vu', 'utf-16')\n",
        encoding="utf-8",
    )
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "editor.py"]))
    edited = json.loads(amp("notes", "scout", "--edit", "--json").out)["notes"]
    assert edited == ["Use pouces", "Be brief", "Déjà vu", "Meanwhile"]


def test_search_shows_where_and_when(amp, office):
    office.team.say("scout", "The budget is 4200")
    assert amp("search", "budgets", "--in", "Scout").out.endswith("owner:\n  The budget is 4200\n")
    assert amp("search", "budget", "--in", "coordinator").out == "Nothing was found.\n"


def test_the_owner_has_the_same_tools_over_mcp(office):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def use():
        server = StdioServerParameters(command=AMP[0], args=[*AMP[1:], "mcp"], env=dict(os.environ))
        async with stdio_client(server, sys.__stderr__) as pipes, ClientSession(*pipes) as session:
            await session.initialize()
            offered = (await session.list_tools()).tools
            assert [tool.name for tool in offered] == [tool.name for tool in office.team.tools()]
            assert (await session.call_tool("archive", {"name": "coordinator"})).is_error
            await session.call_tool("message_agent", {"to": "scout", "text": "scout: say Hello."})
            read = await session.call_tool("channel_read", {"channel": "scout"})
            assert read.structured_content["messages"][-1]["text"] == "Hello."

    anyio.run(use)


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_mcp_calls_end_one_by_one_and_a_polite_kill_stops_the_agents(office):
    def send(method, params, **id):
        request = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        print(json.dumps(request), file=server.stdin, flush=True)

    def message(id, to, order):
        arguments = {"to": to, "text": f"{to}: {order}"}
        send("tools/call", {"name": "message_agent", "arguments": arguments}, id=id)

    with started("mcp", stdin=subprocess.PIPE) as server:
        client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        send("initialize", {"protocolVersion": "2025-06-18", **client}, id=1)
        server.stdout.readline()
        send("notifications/initialized", {})
        message(2, "scout", "hold")
        until(Path("scout.held").exists)
        message(3, "coordinator", "fail")
        answer = json.loads(server.stdout.readline())
        assert "out of credit" in answer["result"]["structuredContent"]["failure"]
        server.terminate()
        server.wait(PATIENCE_SECONDS)
    assert not psutil.pid_exists(int(Path("scout.held").read_text()))
    assert office.team.unfinished() == 1


def test_a_person_may_type_the_display_name_that_they_see(amp, office):
    def rename(name, shown):
        amp("tool", "agent_update", json.dumps({"name": name, "display_name": shown}))

    rename("scout", "Red Fox🦊")
    assert "Red Fox" in amp("say", "@Red Fox", "Hello").out
    assert json.loads(amp("notes", "red fox", "--add", "Hi", "--json").out)["agent"] == "scout"
    assert "Hello" in amp("search", "hello", "--in", "Red Fox🦊").out
    office.team.say("scout", "Again")
    assert amp("stop", "Red Fox").out == "Turns stopped: 1.\n"
    rename("coordinator", "Red Fox")
    assert "`amp team list`" in amp("stop", "Red Fox", status=7).err
    rename("coordinator", "Scout")
    assert json.loads(amp("notes", "Scout", "--json").out)["agent"] == "scout"


def test_a_missing_editor_is_not_taken_for_a_runtime(amp, office, monkeypatch):
    monkeypatch.setenv("VISUAL", "no-such-editor")
    assert "Set EDITOR" in amp("notes", "--edit", status=2).err
