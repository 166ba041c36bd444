"""Both ends are the official SDK's, on loopback."""

import asyncio
import socket
from contextlib import ExitStack, contextmanager
from threading import Thread
from uuid import uuid4

import httpx
import pytest
import uvicorn
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.routing import Router

import amp_cli
from amp_cli.broker.server.process import Listening
from amp_cli.listen import contacts
from tests.cli.conftest import agent, amp, spawn  # noqa: F401
from tests.listen.conftest import until


def text(words):
    return [types.Part(text=words)]


async def echo(task, message):
    await task.requires_input(task.new_agent_message(list(message.parts)))


class Remote(AgentExecutor):
    """An A2A server. `script` plays its agent, and `meddle` stands in front of it."""

    def __init__(self, script=echo, *, binding="JSONRPC", version="1.0", named=None, tasks=True):
        self.script, self.makes_tasks = script, tasks
        self.meddle = None
        self.heard, self.canceled, self.tokens = [], [], set()
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        interface = {"protocol_binding": binding, "protocol_version": version}
        card = types.AgentCard(
            name="remote",
            capabilities={"streaming": True},
            supported_interfaces=[{"url": named or self.url, **interface}],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        self.router = Router(
            [
                *create_agent_card_routes(card),
                *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=version == "0.3"),
                *create_rest_routes(handler, enable_v0_3_compat=version == "0.3"),
            ]
        )

    async def execute(self, context, event_queue):
        self.heard.append(context.message)
        if not self.makes_tasks:
            parts = list(context.message.parts)
            reply = types.Message(message_id=uuid4().hex, role="ROLE_AGENT", parts=parts)
            reply.context_id = context.context_id
            return await event_queue.enqueue_event(reply)
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        return await self.script(task, context.message)

    async def cancel(self, context, event_queue):
        self.canceled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def __call__(self, scope, receive, send):
        self.tokens.add(dict(scope["headers"]).get(b"authorization"))
        meddle = scope["method"] == "POST" and self.meddle
        await (meddle or self.router)(scope, receive, send)

    @contextmanager
    def running(self):
        config = uvicorn.Config(self, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=[[self.socket]])
        thread.start()
        try:
            until(lambda: server.started)
            yield self
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def remote():
    """Start an A2A server."""
    with ExitStack() as cleanup:
        yield lambda *script, **how: cleanup.enter_context(Remote(*script, **how).running())


class Caller:
    """The official client, with a contact's token."""

    def __init__(self, desk, token, **config):
        self.desk, self.token, self.config = desk, token, config

    def call(self, method, request):
        async def calling():
            headers = {"Authorization": f"Bearer {self.token}"}
            async with httpx.AsyncClient(headers=headers) as http:
                config = ClientConfig(httpx_client=http, **self.config)
                answer = getattr(await create_client(self.desk.url, config), method)(request)
                return await answer if asyncio.iscoroutine(answer) else [e async for e in answer]

        return asyncio.run(calling())

    def events(self, words, *parts, **fields):
        fields = {"message_id": uuid4().hex, "role": "ROLE_USER", **fields}
        message = types.Message(parts=[*text(words), *parts], **fields)
        return self.call("send_message", types.SendMessageRequest(message=message))

    def say(self, words, *parts, **fields):
        """Send a message, and return its task as the last event leaves it."""
        first, *updates = self.events(words, *parts, **fields)
        for event in updates:
            if event.HasField("status_update"):
                first.task.status.CopyFrom(event.status_update.status)
            else:
                first.task.artifacts.append(event.artifact_update.artifact)
        return first.task

    def get(self, task_id):
        return self.call("get_task", types.GetTaskRequest(id=task_id))

    def list(self, **wanted):
        return self.call("list_tasks", types.ListTasksRequest(**wanted))

    def cancel(self, task_id):
        return self.call("cancel_task", types.CancelTaskRequest(id=task_id))


class Desk:
    """The workdir `owner`, which listens for A2A calls."""

    def __init__(self, folder):
        self.folder, self.url, self.cleanup = folder, None, ExitStack()
        folder.mkdir()

    def invite(self, name="ada", **config):
        return Caller(self, contacts.invite(self.folder, name, via="a2a").secret, **config)

    def listen(self, runtime, where=None, **options):
        self.cleanup.close()
        where = where or Listening(host="127.0.0.1", port=0)
        listener = amp_cli.Listener(runtime, workdir=self.folder, a2a=where, **options)
        thread = Thread(target=self.cleanup.enter_context(listener).run)
        thread.start()
        self.cleanup.callback(thread.join)
        self.cleanup.callback(listener.stop)
        self.url = listener.a2a_url


@pytest.fixture
def desk(workdir):
    desk = Desk(workdir / "owner")
    with desk.cleanup:
        yield desk
