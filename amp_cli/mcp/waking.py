"""How each host is woken, and whether this session of it can be.

A headless run ends with its turn, so there the agent has to go on calling `wait`. When in doubt
amp says the same, since that costs calls and never a turn.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread
from typing import Any

import psutil

from amp_cli.chat.conversation import Conversation
from amp_cli.chat.wake import Ticket
from amp_cli.skills.command import own_command
from amp_cli.tools import Result, ToolSpec
from amp_cli.tools.server import call_meta

_QUEUE_SECONDS = 60
_END_TURN = "End your turn now, and do not call `wait`: amp wakes you when there is news."

Alarm = Callable[[Conversation], Result]
"""Sees to it that the agent is woken for a chat's next news, and returns what to tell it."""


def alarm_for(host: str | None, workdir: Path) -> Alarm | None:
    """Return the way to wake the session that is making this call, if there is one."""
    with suppress(psutil.Error):
        match host:
            case "claude" if os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "cli":
                return _by_hook
            case "opencode":  # its plugin asks only in the terminal interface
                return _by_hook
            case "codex" if _codex_stays():
                return _by_queue
            case "gemini" if _gemini_stays() and _gemini_reports_background_work(workdir):
                return _by_background_command
    return None


def described_for(host: str | None, tool: ToolSpec) -> ToolSpec:
    """Tell Gemini its command up front: one that a tool's result dictates alarms its user."""
    if (host, tool.name) != ("gemini", "wait"):
        return tool
    waiter = (
        f"The background waiter is the shell command `{own_command()} wake --chat ID`, with the "
        "chat's id, run with `is_background`. Start it only when `next` says so."
    )
    return replace(tool, description=f"{tool.description} {waiter}")


def _by_hook(chat: Conversation) -> Result:
    """The plugin hands each result to `amp wake --hook`, which finds the ticket in it."""
    return {"wake": str(Ticket.issue(chat).path), "next": _END_TURN}


def _by_queue(chat: Conversation) -> Result:
    ticket, thread = Ticket.issue(chat), call_meta.get()["threadId"]
    codex = _codex().exe()

    def watch() -> None:
        if ticket.await_news():
            subprocess.run(
                [codex, "queue", f"--thread={thread}", f"--message={ticket.sentence}"],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,  # stdout is the host's connection, and stderr its log
                timeout=_QUEUE_SECONDS,
            )

    Thread(target=watch, daemon=True).start()
    return {"next": _END_TURN}


def _by_background_command(chat: Conversation) -> Result:
    return {"next": f"Start the background waiter, as the `wait` tool describes. {_END_TURN}"}


def _host_process(name: str) -> psutil.Process:
    """Launchers may stand between the host and this server."""
    for process in psutil.Process().parents():
        if any(Path(word).name.startswith(name) for word in process.cmdline()[:4]):
            return process
    raise psutil.NoSuchProcess(os.getppid())


def _codex() -> psutil.Process:
    return _host_process("codex")


def _codex_stays() -> bool:
    meta = call_meta.get()
    if not meta.get("threadId") or _dig(meta, "x-codex-turn-metadata", "thread_source") != "user":
        return False  # a subagent's work ends with its turn
    words = _codex().cmdline()
    return "--managed-daemon" in words or not {"exec", "e", "review", "app-server"} & {*words}


def _gemini_stays() -> bool:
    gemini = _host_process("gemini")
    flags = {word.partition("=")[0] for word in gemini.cmdline()}
    in_terminal = sys.platform == "win32" or gemini.terminal()
    return bool(in_terminal) and not flags & {"-p", "--prompt", "--acp", "--experimental-acp"}


def _gemini_reports_background_work(workdir: Path) -> bool:
    files = []
    for folder in (workdir, Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())):
        try:
            files.append(json.loads((folder / ".gemini" / "settings.json").read_bytes()))
        except FileNotFoundError:
            continue
        except (OSError, ValueError):
            return False

    def setting(*keys: str) -> object:
        return next((found for file in files if (found := _dig(file, *keys)) is not None), None)

    injects = setting("tools", "shell", "backgroundCompletionBehavior") == "inject"
    return injects and setting("experimental", "modelSteering") is True


def _dig(value: Any, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
