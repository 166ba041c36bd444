"""HTTP over iroh, which dials a machine by its public key and encrypts from end to end.

Each request has a QUIC stream of its own. Both ways, the stream holds a line of JSON and then the
body, up to its end. While the host works on a request it sends an empty line every two seconds,
since QUIC would take half a minute to notice a killed one.

iroh is asynchronous, so a caller's requests run on one loop, in a thread of its own.
"""

import asyncio
import atexit
import sys
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import suppress
from functools import cache
from threading import Lock, Thread
from typing import Any, TypeVar

import httpx
import iroh
import msgspec

from amp_cli.client.iroh_binding import copy_in_bulk, relay_choice
from amp_cli.client.retry import Trouble
from amp_cli.errors import UsageError
from amp_cli.protocol.urls import DIRECT_SCHEME

T = TypeVar("T")

ALPN = b"amp/1"
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 3 * BEAT_SECONDS + 1
CONNECT_SECONDS = 4.0  # twice that where a relay must be found first
STALL_SECONDS = 20.0
CHUNK_BYTES = 1024 * 1024
MAX_HEAD_BYTES = 16 * 1024

copy_in_bulk()


class RequestHead(msgspec.Struct, frozen=True):
    """The first line of a request."""

    method: str
    target: str
    headers: dict[str, str]


class ResponseHead(msgspec.Struct, frozen=True):
    """The first line of an answer. `size` is the body's, if that was known."""

    status: int
    headers: dict[str, str]
    size: int | None = None


def framed(head: RequestHead | ResponseHead, body: bytes = b"") -> bytes:
    """Return how a stream begins."""
    return msgspec.json.encode(head) + b"\n" + body


async def read_head(stream: iroh.RecvStream, shape: type[T], seconds: float) -> tuple[T, bytes]:
    """Return a stream's head, and what came with it. Raises ValueError if it has none."""
    data = b""
    while b"\n" not in data:
        if len(data) > MAX_HEAD_BYTES or not (more := await read_chunk(stream, seconds)):
            raise ValueError("the stream has no head")
        data = (data + more).lstrip(b"\n")
    line, _, rest = data.partition(b"\n")
    return msgspec.json.decode(line[:MAX_HEAD_BYTES], type=shape), rest


async def read_chunk(stream: iroh.RecvStream, seconds: float = STALL_SECONDS) -> bytes:
    """Return the next bytes, or none at the end."""
    async with asyncio.timeout(seconds):
        return await stream.read(CHUNK_BYTES)


async def write_all(stream: iroh.SendStream, data: bytes) -> None:
    """Write for as long as the other end keeps reading."""
    for start in range(0, len(data), CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        while chunk:
            async with asyncio.timeout(STALL_SECONDS):
                chunk = chunk[await stream.write(chunk) :]


def endpoint_builder(relay: str | None) -> iroh.EndpointBuilder:
    """Begin an endpoint. Only None, for iroh's public relays, brings in its discovery service."""
    builder = iroh.EndpointBuilder()  # type: ignore[no-untyped-call]
    if relay is None:
        builder.apply_n0()
    else:
        builder.apply_minimal()
        modes = iroh.RelayMode
        builder.relay_mode(modes.disabled() if relay == "off" else modes.custom_from_urls([relay]))
    return builder


class DirectTransport(httpx.BaseTransport):
    """Carries requests to the host that an `amp://` URL names."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        try:
            ticket = iroh.EndpointTicket.from_string(url.removeprefix(DIRECT_SCHEME))
        except iroh.IrohError as error:
            raise UsageError(
                "This amp:// link is damaged.", hint="Copy the whole link again, on one line."
            ) from error
        self._url, self._address = url, ticket.endpoint_addr()
        self._relay = relay_choice(settings)
        if self._address.relay_url() is None:  # its host is on no relay, so none could help
            self._relay = "off"

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with _starting:
            dialer = _dialer()
        head, first, stream = dialer.run(self._exchange(dialer, request))
        whole = len(first) == head.size
        content = first if whole else _rest(dialer, first, stream)
        return httpx.Response(head.status, headers=head.headers, content=content)

    async def _exchange(
        self, dialer: "_Dialer", request: httpx.Request
    ) -> tuple[ResponseHead, bytes, iroh.RecvStream]:
        connection = None
        try:
            async with asyncio.timeout(CONNECT_SECONDS * (1 if self._relay == "off" else 2)):
                connection = await dialer.connection(self._url, self._address, self._relay)
                streams = await connection.open_bi()
            await _send(streams.send(), request)
            stream = streams.recv()
            async with asyncio.timeout(request.extensions.get("timeout", {}).get("read")):
                return *await read_head(stream, ResponseHead, SILENCE_SECONDS), stream
        except (iroh.IrohError, TimeoutError, ValueError) as error:
            if connection:
                connection.close(0, b"")
            raise _unreachable(self._relay, may_have_landed=connection is not None) from error


async def _send(stream: iroh.SendStream, request: httpx.Request) -> None:
    data = framed(RequestHead(request.method, request.url.raw_path.decode(), dict(request.headers)))
    assert isinstance(request.stream, httpx.SyncByteStream)
    with suppress(iroh.IrohError):  # a host that stops reading says why in its answer
        for chunk in request.stream:
            await write_all(stream, data + chunk)
            data = b""
        await write_all(stream, data)
        await stream.finish()


def _rest(dialer: "_Dialer", first: bytes, stream: iroh.RecvStream) -> Iterator[bytes]:
    yield first
    try:
        while chunk := dialer.run(read_chunk(stream)):
            yield chunk
    except (iroh.IrohError, TimeoutError) as error:
        raise _unreachable(None, may_have_landed=True) from error


def _unreachable(relay: str | None, *, may_have_landed: bool) -> Trouble:
    hint = "Its machine must be on, with amp running there."
    if relay == "off":
        hint += " With no relay it must also be on a network that you can reach, over UDP."
    return Trouble("The direct host does not answer.", hint=hint, may_have_landed=may_have_landed)


class _Dialer:
    """This process's loop, endpoints and connections. Its chats share them."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._endpoints: dict[str | None, iroh.Endpoint] = {}
        self._connections: dict[str, iroh.Connection] = {}
        self._dialing: dict[str, asyncio.Lock] = {}
        Thread(target=self._loop.run_forever, name="amp-direct", daemon=True).start()
        atexit.register(lambda: self.run(self._close()))

    def run(self, step: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(step, self._loop)
        try:
            while sys.platform == "win32" and not future.done():
                with suppress(TimeoutError):  # there, Ctrl-C does not end a wait
                    future.exception(0.2)
            return future.result()
        finally:
            future.cancel()

    async def connection(
        self, url: str, address: iroh.EndpointAddr, relay: str | None
    ) -> iroh.Connection:
        async with self._dialing.setdefault(url, asyncio.Lock()):
            known = self._connections.get(url)
            if known is None or known.close_reason() is not None:
                if relay not in self._endpoints:
                    self._endpoints.setdefault(relay, await endpoint_builder(relay).bind())
                known = self._connections[url] = await self._endpoints[relay].connect(address, ALPN)
            return known

    async def _close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                for endpoint in self._endpoints.values():
                    await endpoint.close()


_dialer, _starting = cache(_Dialer), Lock()
