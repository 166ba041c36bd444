"""The one MCP server, for any set of blocking tools."""

import json
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from threading import Event
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from amp_cli import __version__
from amp_cli.errors import AmpError
from amp_cli.secrets import hide_tokens
from amp_cli.tools import ToolSpec

Handler = Callable[[str, Mapping[str, Any], Event], Mapping[str, Any]]
"""Runs the named tool in a worker thread. The event is set when the host cancels the call."""


def serve(name: str, instructions: str, tools: Sequence[ToolSpec], call: Handler) -> None:
    """Serve until the host closes stdin, or goes away."""
    listed = [
        types.Tool(name=tool.name, description=tool.description, input_schema={**tool.parameters})
        for tool in tools
    ]

    async def list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        stop = Event()
        try:
            return await anyio.to_thread.run_sync(
                _answer, call, request.name, request.arguments or {}, stop, abandon_on_cancel=True
            )
        except anyio.get_cancelled_exc_class():
            stop.set()
            raise

    server: Server[Any] = Server(
        name,
        version=__version__,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def main() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    try:
        anyio.run(main)
    except* BrokenPipeError:
        pass  # the host died with a call pending


def _answer(
    call: Handler, name: str, arguments: Mapping[str, Any], stop: Event
) -> types.CallToolResult:
    try:
        return _result(call(name, arguments, stop))
    except AmpError as error:
        problem = {"code": error.code, "message": error.message, "hint": error.hint}
    except Exception:
        print(hide_tokens(traceback.format_exc()), file=sys.stderr)
        problem = {"code": "error", "message": "amp hit a bug.", "hint": "See the server's log."}
    return _result({"error": problem}, is_error=True)


def _result(value: Mapping[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(value, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=value, is_error=is_error)
