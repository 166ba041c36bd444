import os
import sys
from contextlib import ExitStack
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

import amp_cli
from amp_cli.clock import Clock
from amp_cli.testing import FakeBroker

COMMAND = [sys.executable, "-m", "amp_cli", "mcp"]


class Host:
    """The official client, connected to a real `amp mcp` process, for blocking tests."""

    def __init__(self, portal, client, log):
        self.portal, self.client, self.log = portal, client, log

    def begin(self, name, **arguments):
        return self.portal.start_task_soon(partial(self.client.call_tool, name, arguments))

    def call(self, name, **arguments):
        result = self.begin(name, **arguments).result(30)
        assert not result.is_error, result.content
        return result.structured_content

    def refusal(self, name, **arguments):
        result = self.begin(name, **arguments).result(30)
        assert result.is_error, result.content
        return result.structured_content["error"]


@pytest.fixture
def broker(workdir, tmp_path):
    with FakeBroker(clock=Clock()) as broker, broker.serve():
        broker.workdir(workdir, "ada")
        broker.workdir(tmp_path / "bob", "bob")
        yield broker


@pytest.fixture
def bob(broker, tmp_path):
    """Call amp_cli.start or amp_cli.join as the other side."""
    with ExitStack() as chats:
        yield lambda how, text, **options: chats.enter_context(
            getattr(amp_cli, how)(text, workdir=tmp_path / "bob", **options)
        )


@pytest.fixture
def serve(broker, tmp_path):
    """Start `amp mcp` with more arguments and variables."""
    log = tmp_path / "stderr.txt"
    with log.open("w") as stderr, start_blocking_portal() as portal, ExitStack() as clients:

        def start(*arguments, **variables):
            server = StdioServerParameters(
                command=COMMAND[0], args=[*COMMAND[1:], *arguments], env={**os.environ, **variables}
            )
            client = portal.wrap_async_context_manager(Client(stdio_client(server, stderr)))
            return Host(portal, clients.enter_context(client), log)

        yield start
    assert log.read_text() == ""  # so no token, key or traceback reaches the host's log


@pytest.fixture
def host(serve):
    return serve()
