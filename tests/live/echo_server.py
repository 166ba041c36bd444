"""An MCP server with one tool, standing in for a toolbox or for a server of the user's own."""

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
    )


def command(name):
    return [sys.executable, __file__, name]


def _call(name, arguments, stop):
    return {"heard": arguments["text"].upper()}


if __name__ == "__main__":
    from amp_cli.tools.server import serve

    serve("echo", "", toolbox(sys.argv[1]).tools, _call)
