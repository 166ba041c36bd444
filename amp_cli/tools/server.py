"""The one MCP server, for any set of blocking tools."""

import json
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import count
from threading import Event
from typing import IO, Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from amp_cli import __version__
from amp_cli.errors import AmpError
from amp_cli.secrets import hide_tokens
from amp_cli.tools import ToolSpec

PROGRESS_SECONDS = 10

Handler = Callable[[str, Mapping[str, Any], Event], Mapping[str, Any]]
"""Runs the named tool in a worker thread. The event is set when the host cancels the call."""

call_meta: ContextVar[Mapping[str, Any]] = ContextVar("call_meta")
"""Inside a handler, the `_meta` of its call: what the host says of itself."""


def serve(
    name: str,
    instructions: str,
    tools: Sequence[ToolSpec],
    call: Handler,
    streams: tuple[IO[str], IO[str]] | None = None,
) -> None:
    """Serve on `streams`, or else on stdin and stdout, until the host closes them or goes away."""
    listed = [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema={**tool.parameters},
            # A host that cannot ask its user, such as `codex exec`, goes by these. amp's tools
            # reach the one broker or team that they are set up with, and delete nothing.
            annotations=types.ToolAnnotations(
                read_only_hint=tool.read_only, destructive_hint=False, open_world_hint=False
            ),
        )
        for tool in tools
    ]

    async def list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        stop = Event()
        call_meta.set((context.params or {}).get("_meta") or {})
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_report_progress, context)
                work = partial(_answer, call, request.name, request.arguments or {}, stop)
                result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
                group.cancel_scope.cancel()
            return result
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
        async with stdio_server(*map(anyio.wrap_file, streams or ())) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    try:
        anyio.run(main)
    except* ConnectionError:
        pass  # the host died with a call pending


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    """Keep a long call alive: opencode ends one that is silent for 60 seconds."""
    for seconds in count(PROGRESS_SECONDS, PROGRESS_SECONDS):
        await anyio.sleep(PROGRESS_SECONDS)
        await context.session.report_progress(seconds)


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
