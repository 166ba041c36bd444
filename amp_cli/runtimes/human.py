"""`human`: the person at the terminal writes each message."""

from functools import partial

from amp_cli.errors import ConfigError
from amp_cli.runtimes.base import Function, Host, RuntimeSpec, Turn


def connect(spec: RuntimeSpec, host: Host) -> Function:
    """Open a session."""
    return Function(partial(_compose, spec, host))


def _compose(spec: RuntimeSpec, host: Host, turn: Turn) -> str:
    """Ask for one message. The host has already shown the conversation."""
    if host.ask is None:
        raise ConfigError(
            "The human runtime needs a terminal to ask at.",
            hint="Choose another runtime.",
            cli_hint="Choose another with --runtime or --exec, or use `amp send` and `amp wait`.",
        )
    return host.ask()
