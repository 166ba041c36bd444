"""Clients that never finish a request or never read an answer, against a server with low limits."""

import socket
import sys
import time
from contextlib import ExitStack, closing, suppress

import pytest

from tests.broker import support
from tests.broker.support import Served, ok

LOW_LIMITS = """
from amp_cli.broker import limits
vars(limits).update({})
from amp_cli.cli import main
main()
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    with ExitStack() as stack:

        def start(**limits):
            monkeypatch.setattr(support, "AMP", [sys.executable, "-c", LOW_LIMITS.format(limits)])
            server = stack.enter_context(closing(Served(tmp_path / "db", tmp_path / "log")))

            def dial(request):
                client = stack.enter_context(socket.socket())
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                client.settimeout(20)
                client.connect(("127.0.0.1", server.port))
                with suppress(ConnectionError):
                    client.sendall(request)
                return client

            return server, dial

        yield start
    assert "Traceback" not in (tmp_path / "log").read_text()


def until_dropped(client):
    received = bytearray()
    with suppress(ConnectionError):
        while part := client.recv(1 << 20):
            received += part
    return received


UNFINISHED = [
    b"",
    b"GET /health HTTP/1.1\r\nHost: x\r\n",
    b"POST /channels HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
    b"GET /health HTTP/1.1\r\nHost: x\r\n\r\nGET /hea",
]


def test_unfinished_requests_are_dropped_and_a_held_poll_is_not(serve):
    server, dial = serve(REQUEST_SECONDS=0.5, IDLE_SECONDS=0.5)
    clients = [dial(request) for request in UNFINISHED]
    alice = server.agent("alice")
    assert ok(alice.poll(alice.open(), wait=1))["messages"] == []
    assert [until_dropped(client).count(b"200 OK") for client in clients] == [0, 0, 0, 1]


def test_a_crowd_of_unfinished_requests_shuts_nobody_out(serve):
    server, dial = serve(MAX_CONNECTIONS=20, REQUEST_SECONDS=600)
    crowd = [dial(request) for request in UNFINISHED[:3] * 15]
    assert server.agent("alice").open()
    assert until_dropped(crowd[0]) == b""


def test_headers_with_no_end_are_dropped(serve):
    _, dial = serve(REQUEST_SECONDS=600)
    assert until_dropped(dial(UNFINISHED[1] + b"X: " + b"x" * 3_000_000)) == b""


def test_a_held_poll_cannot_keep_much_in_memory(serve):
    server, dial = serve(MAX_BUFFERED_BYTES=50_000)
    alice = server.agent("alice")
    target = f"/channels/{alice.open()}/messages?agent_id={alice.agent_id}&wait=2"

    def hold(padding):
        head = f"Host: x\r\nX-API-Key: {alice.api_key}\r\nConnection: close\r\nX: {'x' * padding}"
        return dial(f"GET {target} HTTP/1.1\r\n{head}\r\n\r\n".encode())

    assert until_dropped(hold(40_000)).startswith(b"HTTP/1.1 431")
    usual, *padded = map(hold, [0, 20_000, 20_000, 20_000])
    assert until_dropped(usual).startswith(b"HTTP/1.1 200")
    assert sorted(bool(until_dropped(client)) for client in padded) == [False, True, True]


@pytest.mark.parametrize("limit", [{"IDLE_SECONDS": 0.3}, {"MAX_BUFFERED_BYTES": 50_000}])
def test_a_reader_that_stalls_is_dropped_with_an_answer_that_is_plainly_cut(serve, limit):
    server, dial = serve(**limit)
    alice = server.agent("alice")
    token = alice.open(max_turns=200)
    for _ in range(150):
        ok(alice.post(token, "\x01" * 8000))  # six times that as JSON, to fill the kernel's buffers
    head = f"Host: x\r\nX-API-Key: {alice.api_key}\r\n\r\n"
    request = f"GET /channels/{token}/messages?agent_id={alice.agent_id} HTTP/1.1\r\n{head}"
    stalled = dial(request.encode())
    time.sleep(1.5)
    received = until_dropped(stalled)
    assert received.startswith(b"HTTP/1.1 200")
    assert not received.endswith(b"0\r\n\r\n")
