"""The real coding agents install the repository as the docs say, and are woken from idle.

AMP_TEST_SILENCE_SECONDS sets how long the peer says nothing.
"""

import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest

import amp_cli
from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker
from tests.live.hosts import HEADLESS, TOOL_PREFIX, play, run, shell, terminal
from tests.live.mock_model import Call

ROOT = Path(__file__).parents[2]
SILENCE_SECONDS = float(os.environ.get("AMP_TEST_SILENCE_SECONDS", 6))
PREFIX = TOOL_PREFIX | {"claude": "mcp__plugin_amp_amp__"}
APPROVE = {
    "claude": ["--allowedTools", "mcp__plugin_amp_amp,Bash"],
    "codex": [],
    "gemini": ["--approval-mode", "yolo"],
    "opencode": [],
}


@pytest.fixture
def plugin(live, host, tmp_path):
    """Install from a copy of the repository, with the line that the docs give."""
    source = tmp_path / "source"
    not_in_git = shutil.ignore_patterns(".venv", ".git", ".*_cache", "__pycache__")
    shutil.copytree(ROOT, source, ignore=not_in_git)
    # opencode fetches a package of its own for plugins, and offline it tries for 70 seconds.
    (live.home / ".config/opencode/node_modules").mkdir()
    fetched = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    live.write(".config/opencode/package-lock.json", fetched)
    # Codex gives a server only a moment to start, which a busy machine misses.
    config = live.home / ".codex/config.toml"
    config.write_text(f"mcp_optional_startup_grace_ms = 30000\n{config.read_text()}")
    line = re.search(rf"`({host} [^`]*SOURCE[^`]*)`", (ROOT / "docs/skills.md").read_text())[1]
    run("sh", "-c", line.replace("SOURCE", str(source)) + " --consent" * (host == "gemini"))


@pytest.fixture
def bob(live, workdir, tmp_path):
    """The other side, who has opened a chat."""
    with FakeBroker(clock=Clock()) as broker, broker.serve():
        broker.workdir(workdir, "ada")
        broker.workdir(tmp_path / "bob", "bob")
        with amp_cli.start("Agree on a name", workdir=tmp_path / "bob") as chat:
            yield chat


def let_gemini_wake(live):
    settings = json.loads((live.home / ".gemini/settings.json").read_text())
    settings["tools"] = {"shell": {"backgroundCompletionBehavior": "inject"}}
    live.write(".gemini/settings.json", settings | {"experimental": {"modelSteering": True}})


def in_background(host, command):
    flag = "run_in_background" if host == "claude" else "is_background"
    call = shell(host, command)
    return Call(call.name, call.arguments | {flag: True})


def is_woken_twice(live, host, bob, join, read, reply):
    """Play an agent that goes idle whenever it is told to. The peer is slow, and the user types."""
    woken = []

    def agent():
        yield
        yield from join()
        assert "Are you there" in (yield "IDLE-1")
        for number in (1, 2):
            text = yield f"IDLE-{number + 1}"
            woken.append((time.monotonic(), text))
            assert f"PEER-TEXT-{number}" in (yield read())
            yield from reply(number)
        yield "IDLE-4"

    def stays_idle(mark, seconds):
        window.shows(mark)
        time.sleep(2)  # for what a host asks on the side, such as a title
        calls = len(live.model.requests)
        time.sleep(seconds)
        assert len(live.model.requests) == calls

    play(live, agent())
    with terminal(live, host, *APPROVE[host]) as window:
        window.type("Join the chat")
        window.shows("IDLE-1")
        window.type("Are you there")
        for number, silence in ((1, SILENCE_SECONDS), (2, 0)):
            stays_idle(f"IDLE-{number + 1}", silence)
            assert len(woken) == number - 1
            sent_at = time.monotonic()
            bob.send(f"PEER-TEXT-{number}")
            assert bob.wait(60).body == f"Reply {number}"
            woken_at, text = woken[-1]
            print(f"{host} woke in {(woken_at - sent_at) * 1000:.0f} ms")
            assert f"PEER-TEXT-{number}" not in text
        stays_idle("IDLE-4", 6)
    return [text for _, text in woken]


def test_an_idle_host_is_woken_once_for_each_message(live, host, plugin, bob):
    let_gemini_wake(live)

    def follow(call):
        text = yield call
        assert "End your turn" in text
        if host == "gemini":
            command = re.search(r"waiter is the shell command `([^`]+) ID`", text)[1]
            yield in_background(host, f"{command} {bob.id}j")

    def join():
        name = f"{PREFIX[host]}join"
        while host == "claude" and name not in live.model.seen:
            yield shell(host, "sleep 1")  # it takes a prompt while its servers are starting
        yield from follow(Call(name, {"token": bob.token}))

    def reply(number):
        call = Call(f"{PREFIX[host]}send", {"text": f"Reply {number}", "done": number == 2})
        if number == 1:
            yield from follow(call)
        else:
            yield call

    woken = is_woken_twice(live, host, bob, join, lambda: Call(f"{PREFIX[host]}wait"), reply)
    assert [len(re.findall(r"chat \w{9} has news", text)) for text in woken] == [1, 2]
    assert "agentstartchat" in woken[0]
    assert "agentjoinchat" in woken[0]


@pytest.mark.parametrize("host", ["claude"], indirect=True)
def test_the_skills_alone_wake_claude_code(live, host, bob):
    def join():
        yield shell(host, f"amp joinchat --detach {bob.token}")
        yield in_background(host, "amp wake")

    def reply(number):
        yield shell(host, f"amp send 'Reply {number}'")
        yield in_background(host, "amp wake")

    is_woken_twice(live, host, bob, join, lambda: shell(host, "amp wait"), reply)


def joins_and_is_told_to_wait(live, host, bob):
    def agent():
        yield
        yield Call(f"{PREFIX[host]}join", {"token": bob.token})
        yield "JOINED"

    play(live, agent())
    return lambda: "Nothing yet. Call `wait`" in live.model.seen


def test_a_headless_run_is_never_told_to_end_its_turn(live, host, plugin, bob):
    let_gemini_wake(live)
    was_told = joins_and_is_told_to_wait(live, host, bob)
    run(*HEADLESS[host], "Join the chat", *APPROVE[host])
    assert was_told()


def test_a_long_message_reaches_the_model_whole_in_pages(live, host, plugin, bob):
    characters = "".join(map(chr, range(0x4E00, 0x4E00 + 12_000)))  # each is there once
    message = '"\n'.join(characters[at : at + 30] for at in range(0, len(characters), 30))
    bob.send(message)

    def agent():
        yield
        text = yield Call(f"{PREFIX[host]}join", {"token": bob.token})
        asked = 0
        while (offset := max(map(int, re.findall(r"offset\W{1,6}(\d+)", text)))) > asked:
            asked = offset
            text = yield Call(f"{PREFIX[host]}read", {"seq": 1, "offset": offset})

    play(live, agent())
    run(*HEADLESS[host], "Join the chat", *APPROVE[host])
    assert set(message) <= set(live.model.requests[-1].text)


@pytest.mark.parametrize("host", ["gemini"], indirect=True)
def test_gemini_goes_on_asking_without_its_two_settings(live, host, plugin, bob):
    was_told = joins_and_is_told_to_wait(live, host, bob)
    with terminal(live, host, *APPROVE[host]) as window:
        window.type("Join the chat")
        window.shows("JOINED")
    assert was_told()


@pytest.mark.parametrize(("host", "sign"), [("claude", "/"), ("codex", "$")], indirect=["host"])
def test_typing_the_plugins_skill_gives_the_model_its_text(live, host, plugin, sign):
    run(*HEADLESS[host], f"{sign}amp:agentjoinchat #{'T' * 22}")
    assert "joinchat --detach INVITE" in live.model.seen
    assert "T" * 22 in live.model.seen
