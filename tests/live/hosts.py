"""Driving the real coding agents as their users do: headless, or in a terminal."""

import shlex
import shutil
import subprocess
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.live.harness import CLIS, MODELS, PROVIDER_KEY
from tests.live.mock_model import Call

FAILED = "THE-SCRIPT-FAILED"

HEADLESS = {
    "claude": ["claude", "--model", MODELS["claude"], "-p"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "-c", "analytics.enabled=false"],
    "gemini": ["gemini", "-m", MODELS["gemini"], "-p"],
    "opencode": ["opencode", "run", "--title", "test", "-m", MODELS["opencode"]],
}
INTERACTIVE = {
    "claude": ["claude", "--model", MODELS["claude"]],
    "codex": ["codex"],
    "gemini": ["gemini", "-m", MODELS["gemini"]],
    "opencode": ["opencode", "-m", MODELS["opencode"]],
}
READY = {
    "claude": "for shortcuts",
    "codex": "Ask Codex",
    "gemini": "Type your",
    "opencode": "Ask any",
}
TOOL_PREFIX = {
    "claude": "mcp__amp__",
    "codex": "mcp__amp__",
    "gemini": "mcp_amp_",
    "opencode": "amp_",
}


def run(*command):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


def shell(host, command):
    if host == "codex":
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})
    name = {"claude": "Bash", "gemini": "run_shell_command", "opencode": "bash"}[host]
    return Call(name, {"command": command, "description": "Run amp"})


def write(host, name, text):
    path = str(Path(name).absolute())
    if host == "codex":
        added = "".join(f"+{line}\n" for line in text.splitlines())
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n{added}*** End Patch")
    if host == "opencode":
        return Call("write", {"filePath": path, "content": text})
    return Call("Write" if host == "claude" else "write_file", {"file_path": path, "content": text})


def play(live, agent):
    """Let a generator be the model: it yields a step, and is sent the next request's text."""
    next(agent)

    def respond(request):
        if not request.tools or "title" in request.headers.get("x-codex-turn-metadata", ""):
            return "A title"  # a host's request on the side
        try:
            return agent.send(request.text)
        except StopIteration:
            return "Finished."
        except Exception:
            traceback.print_exc()
            return FAILED

    live.model.respond = respond


@pytest.fixture(params=CLIS)
def host(request, live, monkeypatch):
    live.use(request.param)
    monkeypatch.setenv("GEMINI_CLI_TRUST_WORKSPACE", "true")
    return request.param


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Window:
    """A terminal of its own."""

    def __init__(self, socket):
        self._tmux = ["tmux", "-S", str(socket)]

    def tmux(self, *words):
        return subprocess.run([*self._tmux, *words], capture_output=True, text=True).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, text):
        until(lambda: text in self.screen or FAILED in self.screen)
        assert FAILED not in self.screen

    def type(self, text):
        self.tmux("send-keys", "-l", text)
        self.shows(text)
        time.sleep(0.5)  # an Enter that follows at once is taken for part of a paste
        self.tmux("send-keys", "Enter")


@contextmanager
def terminal(live, host, *options):
    """Start a host as a user who has used it in this folder before."""
    if not shutil.which("tmux"):
        pytest.skip("tmux is not on PATH")
    folder = str(Path.cwd())
    seen_before = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [PROVIDER_KEY[-20:]]},
        "projects": {folder: {"hasTrustDialogAccepted": True}},
    }
    live.write(".claude.json", seen_before)
    with (live.home / ".codex/config.toml").open("a") as config:
        config.write(f'[projects."{folder}"]\ntrust_level = "trusted"\n')
        config.write("[analytics]\nenabled = false\n")
    window = Window(live.home / "tmux")
    window.tmux("new", "-d", "-x", "120", "-y", "50", shlex.join([*INTERACTIVE[host], *options]))
    try:
        window.shows(READY[host])
        yield window
    finally:
        print(window.screen)
        started = []
        if pid := window.tmux("display", "-p", "#{pid}").strip():
            started = psutil.Process(int(pid)).children(recursive=True)
        window.tmux("kill-server")
        if host == "codex":
            run("codex", "app-server", "daemon", "stop")
        for process in psutil.wait_procs(started, 5)[1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
