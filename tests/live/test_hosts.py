"""The real coding agents find the installed skills, and hold a chat by them and by `amp mcp`."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import amp_cli
from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker
from tests.live.hosts import HEADLESS, TOOL_PREFIX, play, run, shell, write
from tests.live.mock_model import Call

DOCS = Path(__file__).parents[2] / "docs" / "skills.md"
AWKWARD = "Is $(touch pwned) `safe`?\nEOF\n'yes' \"100%\" 你好\n"

# These stand in for the user who says yes when the host asks.
APPROVE_TOOLS = {
    "claude": ["--allowedTools", "mcp__amp"],
    "codex": [
        *("-c", 'mcp_servers.amp.default_tools_approval_mode="approve"'),
        *("-c", "mcp_servers.amp.required=true"),  # or the mock answers before the server is up
    ],
    "gemini": ["--approval-mode", "yolo"],
    "opencode": [],
}
APPROVE_SHELL = {
    **APPROVE_TOOLS,
    "claude": ["--allowedTools", "Bash,Write"],
    "codex": ["-s", "workspace-write", "-c", "sandbox_workspace_write.network_access=true"],
}


def answer_once(token, folder):
    with amp_cli.join(token, workdir=folder) as chat:
        chat.wait(60)
        chat.send("PEER-ANSWER")
        chat.wait(60)
        return [line.body for line in chat.messages()], chat.channel.status


@pytest.fixture
def peer(live, workdir, tmp_path):
    """Give the workdir an identity, and return a function that lets the other side join."""
    with FakeBroker(clock=Clock()) as broker, broker.serve(), ThreadPoolExecutor() as pool:
        broker.workdir(workdir, "ada")
        broker.workdir(tmp_path / "bob", "bob")

        def join(text):
            token = re.search(r"joinchat (\w{22})", text)[1]
            return pool.submit(answer_once, token, tmp_path / "bob")

        yield join


@pytest.mark.parametrize("scope", [[], ["--user"]], ids=["project", "user"])
def test_host_finds_the_installed_skills(live, host, scope):
    run("amp", "skills", "install", *scope)
    run(*HEADLESS[host], "Hello.")
    assert "agentstartchat" in live.model.seen
    assert "agentjoinchat" in live.model.seen


@pytest.mark.parametrize(("host", "sign"), [("claude", "/"), ("codex", "$")], indirect=["host"])
def test_typing_a_skill_gives_the_model_its_text_and_the_token(live, host, sign):
    run("amp", "skills", "install")
    run(*HEADLESS[host], f"{sign}agentjoinchat #{'T' * 22}")
    assert "joinchat --detach INVITE" in live.model.seen
    assert "T" * 22 in live.model.seen


def test_host_holds_a_chat_through_mcp_set_up_as_the_docs_say(live, host, peer):
    run(*shlex.split(re.search(rf"`({host} mcp add [^`]+)`", DOCS.read_text())[1]))
    prefix, other = TOOL_PREFIX[host], []

    def agent():
        yield
        other.append(peer((yield Call(f"{prefix}start", {"prompt": "Agree on a name"}))))
        if "PEER-ANSWER" in (yield Call(f"{prefix}send", {"text": AWKWARD})):
            yield Call(f"{prefix}send", {"text": "Agreed.", "done": True})

    play(live, agent())
    run(*HEADLESS[host], "Talk to the other agent.", *APPROVE_TOOLS[host])
    assert other[0].result() == ([AWKWARD, "PEER-ANSWER", "Agreed."], "closed")


def test_host_holds_a_chat_with_the_commands_of_the_skill(live, host, peer, workdir):
    run("amp", "skills", "install")
    skill = (workdir / ".agents/skills/agentstartchat/SKILL.md").read_text()
    other = []

    def shown(ending, chat=""):
        line = next(line for line in skill.splitlines() if line.endswith(ending))
        return shell(host, line.strip().replace("ID", chat))

    def agent():
        yield
        yield write(host, ".amp/goal.md", "Agree on a name\n")
        text = yield shown("goal.md")
        other.append(peer(text))
        chat = re.search(r"--chat ([0-9a-f]{8})", text)[1]
        yield write(host, f".amp/reply-{chat}.md", AWKWARD)
        if "PEER-ANSWER" in (yield shown("--wait", chat)):
            yield write(host, f".amp/reply-{chat}.md", "Agreed.\n")
            yield shown("--done", chat)

    play(live, agent())
    run(*HEADLESS[host], "Talk to the other agent.", *APPROVE_SHELL[host])
    assert other[0].result() == ([AWKWARD, "PEER-ANSWER", "Agreed.\n"], "closed")
    assert not (workdir / "pwned").exists()


def start_in_codex(live, *options):
    """Return the skill's text, and what Codex showed the model after a `startchat`."""
    live.use("codex")
    run("amp", "skills", "install")
    skill = Path(".agents/skills/agentstartchat/SKILL.md").read_text()
    program = re.search(r"(\S+) startchat", skill)[1]
    live.model.script(shell("codex", f"{program} startchat --detach Hello"))
    run(*HEADLESS["codex"], "-s", "workspace-write", *options, "Start a chat.")
    return skill, live.model.seen


def test_skill_names_what_the_codex_sandbox_does_to_the_network(live, peer):
    skill, seen = start_in_codex(live)
    assert re.search("Cannot reach the broker.*Operation not permitted", seen)
    assert "Operation not permitted" in skill


# The home folder of a test is under /tmp, which the sandbox would let it write to.
OUTSIDE_TMP = ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"]


def test_skill_names_what_the_codex_sandbox_does_to_the_built_in_broker(live):
    skill, seen = start_in_codex(live, *OUTSIDE_TMP)
    assert re.search("Cannot write.*Read-only file system", seen)
    assert "Read-only file system" in skill


def test_built_in_broker_works_in_the_codex_sandbox_once_its_folder_is_added(live):
    (live.home / "amp").mkdir()
    _, seen = start_in_codex(live, *OUTSIDE_TMP, "--add-dir", str(live.home / "amp"))
    assert "Your turn (1/10)" in seen
