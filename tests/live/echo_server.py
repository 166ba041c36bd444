"""An MCP server with one tool, standing in for a toolbox or for a server of the user's own."""

import asyncio
import os
import sys

from amp_cli.runtimes import Tool, Toolbox


def toolbox(name="shout"):
    tool = Tool(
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


def _call(name, arguments):
    return {"heard": arguments["text"].upper() + os.environ.get("AMP_TEAM_TURN", "")}


if __name__ == "__main__":
    from amp_cli.runtimes.files_server import serve

    asyncio.run(serve(toolbox(sys.argv[1]).tools, _call))
