"""What each step of a chat costs through the Python API and MCP, on `amp broker serve`."""

import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

import amp_cli
from benchmarks.harness import AMP, Options, Report, account, clean_env, served_broker

BODIES = {f"{size:,} bytes": "word " * (size // 5) for size in (800, 8000)}


def run(report: Report, options: Options) -> None:
    report.section("Each step, through Python and MCP")
    runs, samples = 2 if options.quick else 21, defaultdict(list)

    @contextmanager
    def timed(name: str):
        began = time.perf_counter()
        yield
        samples[name].append((time.perf_counter() - began) * 1000)

    with served_broker(options.scratch) as (url, _):
        folders = [account(options.scratch, url, name) for name in ("one", "two")]
        for _ in range(runs):
            _python(folders, timed)
        anyio.run(_mcp, folders, timed, runs)
    for name, times in samples.items():
        report.row(name, statistics.median(times), "ms")


def _python(folders: list[Path], timed) -> None:
    with timed("Python start"):
        speaker = amp_cli.start("Go.", workdir=folders[0])
    with timed("Python join"):
        listener = amp_cli.join(speaker.token, workdir=folders[1])
    with speaker, listener:
        for size, body in BODIES.items():
            with timed(f"Python send, {size}"):
                speaker.send(body)
            with timed(f"Python wait, {size}"):
                assert listener.wait().body == body
            speaker, listener = listener, speaker
        with timed("Python close"):
            speaker.close()
        listener.refresh()


async def _mcp(folders: list[Path], timed, runs: int) -> None:
    async def call(client: Client, tool: str, label: str = "", **arguments: object) -> dict:
        with timed(f"MCP {tool}{label}"):
            result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async with AsyncExitStack() as stack:
        clients = []
        for folder in folders:
            env = clean_env(folder.parent)
            server = StdioServerParameters(command=AMP, args=["mcp"], env=env, cwd=folder)
            with timed("MCP server start"):
                clients.append(await stack.enter_async_context(Client(server)))
        for _ in range(runs):
            speaker, listener = clients
            await call(
                listener, "join", token=(await call(speaker, "start", prompt="Go."))["token"]
            )
            for size, body in BODIES.items():
                await call(speaker, "send", f", {size}", text=body, wait_seconds=0)
                assert (await call(listener, "wait", f", {size}"))["messages"][0]["body"] == body
                speaker, listener = listener, speaker
            await call(speaker, "close")
            await call(listener, "status")
