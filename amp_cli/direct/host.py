"""The host process: it takes guests' requests from iroh to the gate, until no chat needs it.

Its one line on stdout is `ready`, or a message and a hint as JSON.
"""

import asyncio
import os
import sys
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import httpx
import iroh
import msgspec
from msgspec.structs import replace

from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.broker.limits import MAX_BUFFERED_BYTES
from amp_cli.client import direct
from amp_cli.direct.chats import any_needs_host
from amp_cli.direct.gate import Gate
from amp_cli.direct.process import PORT_VARIABLE, HostFolder, HostState
from amp_cli.errors import AmpError, ConfigError, StorageError
from amp_cli.protocol.urls import DIRECT_SCHEME

MAX_CONNECTIONS = 1000
MAX_STREAMS_PER_CONNECTION = 64
MAX_BODY_BYTES = 2 * 1024 * 1024  # a file comes in parts, which get smaller after a refusal
BODY_SECONDS = 120.0
MAX_THREADS = 512
RECEIVE_WINDOW_BYTES = 4 * 1024 * 1024
RELAY_WAIT_SECONDS = 8.0
LOOK_EVERY_SECONDS = 1.0
LINGER_SECONDS = 3.0  # after a start or a request: a new chat is saved only once its link is known

_HEADERS = ("x-api-key", "content-type", "range")
_FAILURES = (iroh.IrohError, TimeoutError, ValueError, httpx.InvalidURL)


class DirectHost:
    """Serves one endpoint."""

    def __init__(self, folder: HostFolder, state: HostState, endpoint: iroh.Endpoint) -> None:
        self._folder = folder
        self._state = state
        self._endpoint = endpoint
        self._broker = BuiltinBroker(folder.path.parent / "builtin.db")
        self._gate = Gate(self._broker)
        self._loop = asyncio.get_running_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        self.changing = folder.lock("changing")
        self._tasks: set[asyncio.Task[None]] = set()
        self._connections = 0
        self._buffered_bytes = 0

    def publish(self) -> None:
        """Save the address for new links, which changes as the machine moves between networks."""
        address = self._endpoint.addr()
        state = replace(
            self._state,
            pid=os.getpid(),
            url=f"{DIRECT_SCHEME}{iroh.EndpointTicket.from_addr(address)}",
            has_relay=address.relay_url() is not None,
        )
        if state != self._state:
            self._folder.write(state)
            self._state = state

    async def serve(self) -> None:
        """Return when nothing needs the host, with the lock `changing` held."""
        self._start(self._accept())
        idle_since, written = time.monotonic(), 0
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            if not self._folder.log.exists():
                return  # the data folder was deleted, and the chats with it
            with suppress(StorageError):
                if not self.changing.acquire():
                    continue
                self.publish()
                before, written = written, (self._folder.path / "host.json").stat().st_mtime_ns
                if before != written or self._is_needed():
                    idle_since = time.monotonic()
                elif time.monotonic() - idle_since >= LINGER_SECONDS:
                    return
            self.changing.release()

    def _is_needed(self) -> bool:
        return self._folder.has_listener() or any_needs_host(self._broker.services.db, time.time())

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self) -> None:
        while incoming := await self._endpoint.accept_next():
            if self._connections < MAX_CONNECTIONS:  # dropping one refuses it
                self._start(self._connection(incoming))

    async def _connection(self, incoming: iroh.Incoming) -> None:
        self._connections += 1
        with suppress(iroh.IrohError):
            connection = await (await incoming.accept()).connect()
            connection.set_max_concurrent_bi_streams(MAX_STREAMS_PER_CONNECTION)
            connection.set_max_concurrent_uni_streams(0)
            connection.set_receive_window(RECEIVE_WINDOW_BYTES)
            while True:
                self._start(self._exchange(await connection.accept_bi()))
        self._connections -= 1

    async def _exchange(self, streams: iroh.BiStream) -> None:
        out, whole = streams.send(), False
        try:
            with suppress(*_FAILURES):
                await self._answer(streams.recv(), out)
                whole = True
        finally:
            with suppress(iroh.IrohError):  # or half an answer would pass for a whole one
                await (out.finish() if whole else out.reset(1))

    async def _answer(self, stream: iroh.RecvStream, out: iroh.SendStream) -> None:
        head, first = await direct.read_head(stream, direct.RequestHead, direct.STALL_SECONDS)
        headers = {name: head.headers[name] for name in _HEADERS if name in head.headers}
        if (body := await self._body(first, stream)) is None:
            await direct.write_all(out, direct.framed(direct.ResponseHead(413, {}, 0)))
            return
        url = httpx.URL(self._broker.url).copy_with(raw_path=head.target.encode())
        request = httpx.Request(head.method, url, headers=headers, content=body)
        work = self._loop.run_in_executor(None, self._gate.handle_request, request)
        work.add_done_callback(lambda done: done.exception())  # seen, even if the guest has left
        while not (await asyncio.wait([work], timeout=direct.BEAT_SECONDS))[0]:
            await direct.write_all(out, b"\n")
        try:
            response = work.result()
        except StorageError as error:
            print(error.message, file=sys.stderr, flush=True)
            response = httpx.Response(503, json={"detail": "The host cannot use its database"})
        status, shown = response.status_code, dict(response.headers)
        if isinstance(response.stream, httpx.ByteStream):
            body = response.content
            await direct.write_all(
                out, direct.framed(direct.ResponseHead(status, shown, len(body)), body)
            )
            return
        await direct.write_all(out, direct.framed(direct.ResponseHead(status, shown)))
        parts = response.iter_raw(direct.CHUNK_BYTES)
        while part := await self._loop.run_in_executor(None, next, parts, b""):
            await direct.write_all(out, part)

    async def _body(self, first: bytes, stream: iroh.RecvStream) -> bytes | None:
        """Return a body, unless it is too long. Nobody has shown a key yet, so all is bounded."""
        body = bytearray(first)
        self._buffered_bytes += len(body)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while chunk := await direct.read_chunk(stream):
                    body += chunk
                    self._buffered_bytes += len(chunk)
                    if len(body) > MAX_BODY_BYTES or self._buffered_bytes > MAX_BUFFERED_BYTES:
                        return None
            return bytes(body)
        finally:
            self._buffered_bytes -= len(body)


async def _bind(state: HostState) -> iroh.Endpoint:
    for addresses in (("0.0.0.0", "[::]"), ("0.0.0.0",)):  # a machine may have no IPv6
        builder = direct.endpoint_builder(state.relay)
        builder.secret_key(state.secret_key)
        builder.alpns([direct.ALPN])
        for address in addresses:
            builder.bind_addr(f"{address}:{state.port}")
        try:
            return await builder.bind()
        except iroh.IrohError as error:
            why = error.message()
    raise ConfigError(
        f"The direct host cannot open UDP port {state.port}: {why}.",
        hint=f"If a sandbox forbids it, give amp network access. Or set {PORT_VARIABLE} to "
        "another port, which ends the links that have no relay.",
    )


async def _run() -> None:
    folder = HostFolder()
    state = folder.read()
    assert state
    with folder.lock("running"):
        endpoint = await _bind(state)
        if state.relay != "off":
            with suppress(TimeoutError):  # then a link holds only this machine's own addresses
                await asyncio.wait_for(endpoint.online(), RELAY_WAIT_SECONDS)
        host = DirectHost(folder, state, endpoint)
        host.publish()
        print("ready", flush=True)
        await host.serve()
        with suppress(TimeoutError):
            await asyncio.wait_for(endpoint.close(), 2)
        os._exit(0)  # frees the port and both locks together, and waits for no held poll


if __name__ == "__main__":
    try:
        asyncio.run(_run())
    except AmpError as error:
        print(msgspec.json.encode([error.message, error.hint]).decode(), flush=True)
        sys.exit(error.exit_status)
