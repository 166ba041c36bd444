"""The file tools as a stdio MCP server, which an agent CLI starts for one turn.

Its one argument is a private JSON file with the folder and the secrets, since neither the
arguments nor the environment of a runtime may hold a secret.
"""

import asyncio
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from amp_cli.errors import AmpError
from amp_cli.runtimes.base import Tool
from amp_cli.runtimes.files import TOOLS, Files


async def serve(
    tools: Sequence[Tool], call: Callable[[str, Mapping[str, Any]], Mapping[str, Any]]
) -> None:
    """Offer `tools` on stdin and stdout until the client leaves."""

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=t.name, description=t.description, input_schema=dict(t.parameters))
                for t in tools
            ]
        )

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            result = call(params.name, params.arguments or {})
            text, failed = json.dumps(result, ensure_ascii=False), False
        except AmpError as error:
            text, failed = error.message, True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    server: Server[Any] = Server("amp", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


if __name__ == "__main__":
    view = json.loads(Path(sys.argv[1]).read_bytes())
    files = Files(Path(view["root"]), view["secrets"], [Path(path) for path in view["hidden"]])
    asyncio.run(serve(TOOLS, files.call))
