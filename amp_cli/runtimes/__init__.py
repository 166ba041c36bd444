"""Runtimes compose replies: choosing one, and loading it.

A runtime is a module here with `connect(spec, host) -> Runtime`, imported only when chosen.
Callers reach it through `load`, so that every runtime gets the same guard.
"""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import cast, get_args

from amp_cli.errors import ConfigError, UsageError
from amp_cli.protocol.usage import Usage
from amp_cli.runtimes.base import (
    DEFAULT_TIMEOUT_SECONDS,
    Function,
    Host,
    Image,
    Reply,
    Runtime,
    RuntimeSpec,
    ToolMode,
    Turn,
)
from amp_cli.runtimes.guard import Guarded
from amp_cli.runtimes.programs import command_line, find_program
from amp_cli.tools import Toolbox
from amp_cli.trust.settings import for_runtime
from amp_cli.which import which

__all__ = [
    "AGENT_CLIS",
    "DEFAULT_TIMEOUT_SECONDS",
    "NAMES",
    "Host",
    "Image",
    "Reply",
    "Runtime",
    "RuntimeSpec",
    "ToolMode",
    "Toolbox",
    "Turn",
    "Usage",
    "choose",
    "close_idle",
    "from_function",
    "load",
]

AGENT_CLIS = ("claude", "codex", "gemini", "opencode")
NAMES = (*AGENT_CLIS, "openai", "human")


def choose(
    name: str | None,
    command: str | None,
    *,
    model: str | None = None,
    tools: str = "none",
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    settings: Mapping[str, str],
    interactive: bool,
    workdir: Path = Path(),
) -> RuntimeSpec:
    """Settle which runtime to use, and refuse now whatever would fail at the first turn."""
    if name is not None and command is not None:
        raise UsageError(
            "A runtime and a command both say who replies.",
            hint="Give only one.",
            cli_hint="Give only one of --runtime and --exec.",
        )
    if tools not in get_args(ToolMode):
        raise UsageError(f"There is no tool mode {tools!r}.", hint="Use none, read or full.")
    if not 0 < timeout_seconds < math.inf:
        raise UsageError("A turn's timeout must be above 0.", hint="Give it in seconds.")

    if command is not None:
        name = "exec"
    else:
        configured = settings.get("AMP_RUNTIME", "").strip().lower()
        name = (name or configured or _first_available(interactive)).strip().lower()
        if name not in NAMES:
            raise ConfigError(
                f"There is no runtime {name!r}.",
                hint=f"Use one of {', '.join(NAMES)}.",
                cli_hint=f"Set --runtime or AMP_RUNTIME to one of {', '.join(NAMES)}; "
                "or run your own program with --exec CMD.",
            )
        if configured in ("", name):  # one runtime's model means nothing to another
            model = model or settings.get("AMP_MODEL") or None

    spec = RuntimeSpec(
        name=name,
        command=command,
        model=model,
        tools=cast(ToolMode, tools),
        timeout_seconds=timeout_seconds,
    )
    _check(spec, for_runtime(settings, name, tools), workdir)
    return spec


def load(spec: RuntimeSpec, host: Host) -> Runtime:
    """Return the runtime that `spec` describes. A saved spec is checked again, as things move."""
    host = replace(host, settings=for_runtime(host.settings, spec.name, spec.tools))
    _check(spec, host.settings, host.workdir)
    module = import_module(f"{__name__}.{spec.name}")
    return Guarded(module.connect(spec, host), host, spec.command or spec.name)


def from_function(fn: Callable[[Turn], str | Reply], host: Host) -> Runtime:
    """Make a runtime of a Python function. Its own exceptions reach the caller unchanged."""
    return Guarded(Function(fn), host, getattr(fn, "__name__", "The function"))


def close_idle() -> None:
    """Stop every agent CLI that is waiting for a turn. amp's exit does so too."""
    if pool := sys.modules.get(f"{__name__}.pool"):
        pool.POOL.clear()


def _first_available(interactive: bool) -> str:
    if found := next(filter(which, AGENT_CLIS), None):
        return found
    if interactive:
        return "human"
    raise ConfigError(
        f"Nothing can compose replies: none of {', '.join(AGENT_CLIS)} is on PATH.",
        hint="Install one, or name another runtime.",
        cli_hint="Install one, or pass --runtime openai --model NAME, or --exec CMD.",
    )


def _check(spec: RuntimeSpec, settings: Mapping[str, str], workdir: Path) -> None:
    if spec.name == "exec":
        command_line(spec.command or "", workdir)
        if spec.tools == "read":
            raise UsageError(
                "amp cannot confine your own program to reading: it runs with your rights.",
                hint="Leave out the tool mode.",
                cli_hint="Leave out --tools.",
            )
    elif spec.name in AGENT_CLIS:
        find_program(spec.name, workdir)
    elif spec.name == "openai":
        from amp_cli.runtimes.openai import check

        check(spec, settings)
    elif spec.name not in NAMES:
        raise ConfigError(f"There is no runtime {spec.name!r}.", hint="Choose another.")
