"""A2A round trips, beside an echo server on the official SDK that keeps its tasks in memory.

Answering: the clock covers one `send_message` of the official client, to the echo server or to a
listener whose agent is an instant function. Calling: it covers a message and its reply from the
echo server, through amp's Python API. Each server is a process of its own.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock
from uuid import uuid4

import httpx
import uvicorn
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

import amp_cli
from amp_cli.broker.server.process import Listening
from amp_cli.listen import contacts
from benchmarks.harness import AMP, Options, Report, clean_env, free_port, median_ms, running


def run(report: Report, options: Options) -> None:
    runs, folder = 5 if options.quick else 40, options.scratch
    env = clean_env(folder / "home") | {"PYTHONPATH": str(Path(__file__).parents[1])}
    report.section("A2A round trips")
    with mock.patch.dict(os.environ, env, clear=True), ExitStack() as cleanup:
        token = contacts.invite(folder, "caller", via="a2a").secret
        echo, ours = (_start(kind, folder, cleanup) for kind in ("echo", "amp"))
        for what, size, same_task in [
            ("200 bytes, in a new task", 0, False),
            ("200 bytes, in the same task", 0, True),
            ("with a 5 MB file going in", 5_000_000, False),
        ]:
            times = _round_trips([echo, ours], token, size, same_task, runs // 4 if size else runs)
            theirs, mine = asyncio.run(times)
            report.row(f"Official client to the echo server, {what}", theirs, "ms")
            report.row(f"Official client to amp, {what}", mine, "ms")
        with amp_cli.start("Echo", to=echo, workdir=folder, max_turns=1000) as chat:
            took = median_ms(lambda: (chat.send(uuid4().hex.ljust(200, ".")), chat.wait()), runs)
        report.row("amp to the echo server, in the same task", took, "ms")
        command = [AMP, "-C", folder, "ask", "--to", echo, "Hello"]
        took = median_ms(lambda: subprocess.check_output(command), runs // 4)
        report.row("A whole `amp ask --to URL`", took, "ms")
        floor = [sys.executable, "-c", "import a2a.client"]
        report.row("Importing the SDK's client", median_ms(lambda: subprocess.run(floor), 5), "ms")


def _start(kind: str, folder: Path, cleanup: ExitStack) -> str:
    url = f"http://127.0.0.1:{(port := free_port())}"
    cleanup.enter_context(running([sys.executable, "-m", __name__, kind, port], cwd=folder))
    for _ in range(600):
        try:
            httpx.get(url)
            return url
        except httpx.TransportError:
            time.sleep(0.05)
    raise SystemExit(f"The {kind} server did not start.")


async def _round_trips(
    urls: list[str], token: str, size: int, same_task: bool, runs: int
) -> list[float]:
    """Return each server's median in milliseconds. They are called in turn."""
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        config = ClientConfig(httpx_client=http, streaming=False)
        clients = {url: await create_client(url, config) for url in urls}
        samples, task_ids = {url: [] for url in urls}, {}
        for _ in range(runs + 1):
            for url, client in clients.items():
                words = uuid4().hex.ljust(200, ".")
                parts = [{"text": words}, *([{"raw": os.urandom(size)}] if size else [])]
                message = types.Message(message_id=uuid4().hex, role="ROLE_USER", parts=parts)
                message.task_id = task_ids.get(url, "") if same_task else ""
                request = types.SendMessageRequest(
                    message=message, configuration={"history_length": 0}
                )
                began = time.perf_counter()
                [event] = [one async for one in client.send_message(request)]
                samples[url].append(time.perf_counter() - began)
                assert event.task.status.message.parts[0].text == words
                task_ids[url] = event.task.id
    return [statistics.median(samples[url][1:]) * 1000 for url in urls]


class _Echo(AgentExecutor):
    async def execute(self, context, event_queue) -> None:
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.requires_input(task.new_agent_message([context.message.parts[0]]))

    async def cancel(self, context, event_queue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def _serve(kind: str, port: int) -> None:
    if kind == "amp":
        where = Listening(host="127.0.0.1", port=port)
        with amp_cli.Listener(
            lambda turn: turn.messages[-1].body, a2a=where, max_replies=999
        ) as it:
            return it.run()
    way = {"url": f"http://127.0.0.1:{port}", "protocol_binding": "JSONRPC"}
    card = types.AgentCard(
        name="echo",
        description="Echoes.",
        version="1",
        capabilities={},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "echo", "name": "Echo", "description": "Echoes.", "tags": ["echo"]}],
        supported_interfaces=[{**way, "protocol_version": "1.0"}],
    )
    handler = DefaultRequestHandler(_Echo(), InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    return uvicorn.run(app, port=port, log_level="error")


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
