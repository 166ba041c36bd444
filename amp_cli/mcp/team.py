"""The team's tools as an MCP server: for an agent during its turn, or for the owner."""

import signal
from collections.abc import Mapping
from contextlib import ExitStack
from threading import Event
from typing import Any

from amp_cli.team.core import Team
from amp_cli.team.runner import Runner
from amp_cli.tools.server import serve

_FOR_AGENTS = "Tools for working with the other agents of your team."
_FOR_OWNER = (
    "Tools for your user's team of agents. A call returns when all the work that it caused has "
    "ended; channel_read then shows what the agents said."
)


def serve_team(team: Team) -> None:
    """Serve on stdio until the host leaves."""
    caller = team.process_caller()
    with ExitStack() as stack:
        # What an agent starts is left to the runner that is taking its turn.
        runner = stack.enter_context(Runner(team)) if caller.token is None else None
        if runner:
            _close_on_signal(stack)

        def call(name: str, arguments: Mapping[str, Any], stop: Event) -> Mapping[str, Any]:
            outcome = team.call(name, arguments, caller)
            if runner and outcome.chain:
                runner.wait(outcome.chain, stop, others=False)
                if error := team.error(outcome.chain):
                    return outcome.result | {"failure": error}
            return outcome.result

        serve("amp-team", _FOR_OWNER if runner else _FOR_AGENTS, team.tools(caller), call)


def _close_on_signal(stack: ExitStack) -> None:
    """Stop the agents' processes before dying. Raising would not do: the server awaits stdin."""

    def close(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stack.close()
        signal.raise_signal(number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, close)
