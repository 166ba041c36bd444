"""An MCP server with one tool, standing in for a toolbox or for a server of the user's own."""

import os
import sys

from amp_cli.runtimes import Toolbox
from amp_cli.tools import ToolSpec


def toolbox(name="shout"):
    tool = ToolSpec(
        name=name,
        description="Repeat some text in capitals.",
        parameters={"type": "object", "properties": {"text": {"type": "string"}}},
    )
    return Toolbox(
        tools=[tool],
        call=lambda _, arguments: {"heard": arguments["text"].upper() + "!"},
        mcp_command=[sys.executable, __file__, name],
        env={"AMP_TEAM_TURN": "!"},
    )


def _call(name, arguments, stop):
    return {"heard": arguments["text"].upper() + os.environ.get("AMP_TEAM_TURN", "")}


if __name__ == "__main__":
    from amp_cli.tools.server import serve

    serve("echo", "", toolbox(sys.argv[1]).tools, _call)
