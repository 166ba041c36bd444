import asyncio
from threading import Event

from mcp import ClientSession, StdioServerParameters, stdio_client

from amp_cli.tools import Toolbox, ToolSpec
from amp_cli.tools.port import ToolPort


def test_a_long_call_reports_progress_so_that_no_host_gives_up(monkeypatch):
    monkeypatch.setattr("amp_cli.tools.server.PROGRESS_SECONDS", 0.01)
    tools, heard = [ToolSpec(name="slow", description="", parameters={"type": "object"})], Event()
    port = ToolPort(tools)
    port.toolbox = Toolbox(tools=tools, call=lambda *_: {"heard": heard.wait(20)})
    server = StdioServerParameters(command=port.command[0], args=port.command[1:], env=port.env)

    async def progress(*_):
        heard.set()

    async def call():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return await session.call_tool("slow", {}, progress_callback=progress)

    assert asyncio.run(call()).structured_content == {"heard": True}
    port.close()
