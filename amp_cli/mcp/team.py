"""The team's tools as an MCP server: for an agent during its turn, or for the owner."""

from collections.abc import Mapping
from contextlib import ExitStack
from threading import Event
from typing import Any

from amp_cli.mcp.server import serve
from amp_cli.team.core import Team
from amp_cli.team.runner import Runner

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

        def call(name: str, arguments: Mapping[str, Any], stop: Event) -> Mapping[str, Any]:
            outcome = team.call(name, arguments, caller)
            if runner and outcome.chain:
                runner.wait(outcome.chain, stop)
            return outcome.result

        serve("amp-team", _FOR_OWNER if runner else _FOR_AGENTS, team.tools(caller), call)
