"""Dropping the connections that would use up the server's files or memory.

uvicorn waits for ever for a request to arrive, and for an answer to be read. So each of its
connections is wrapped in one that knows when the client is the side being waited for. Those are
dropped at a deadline or, when files or memory run short, longest wait first. So is a request that
is large while it waits for its answer.
"""

import asyncio
import math
import ssl
from contextvars import ContextVar
from time import monotonic
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from amp_cli.broker import limits

_USUAL_BYTES = 12 * 1024  # a request with a whole message
# The task that handles a request inherits this from the call that delivered its first bytes.
_current: ContextVar["_ClientConnection"] = ContextVar("connection")


class ClientConnections:
    """Stands in for the app and for uvicorn's `http` class. Use it only from the event loop."""

    def __init__(self, app: ASGIApp, most: int, tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self._app = app
        self._most = most
        self._open: set[_ClientConnection] = set()
        # Oldest first. The second has the bytes that each keeps in memory.
        self._deadlines: dict[_ClientConnection, float] = {}
        self._buffers: dict[_ClientConnection, int] = {}
        self._buffered_bytes = 0

    def protocol(self, **arguments: Any) -> asyncio.Protocol:
        """Make the protocol for a new connection."""
        return _ClientConnection(self, AutoHTTPProtocol(**arguments))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = _current.get()

        async def receive_body() -> Message:
            message = await receive()
            if message["type"] == "http.request":
                connection.body_arrived(len(message["body"]), more=message["more_body"])
            return message

        try:
            await self._app(scope, receive_body, send)
        finally:
            connection.answered()

    def add(self, connection: "_ClientConnection") -> None:
        """Count a new connection, and make room for it."""
        self._open.add(connection)
        self.expect(connection, limits.REQUEST_SECONDS)
        if len(self._open) > self._most:
            # Those that are idle between requests go last, as they belong to working clients.
            oldest = next(iter(self._buffers), connection)
            self.drop(next(iter(self._deadlines)) if oldest is connection else oldest)
        self.count_bytes(connection, 0)

    def expect(self, connection: "_ClientConnection", seconds: float | None) -> None:
        """Give the client this long to act, or with None note that the wait is the broker's."""
        self._deadlines.pop(connection, None)
        if seconds is not None and connection in self._open:
            self._deadlines[connection] = monotonic() + seconds

    def extend(self, connection: "_ClientConnection", seconds: float) -> None:
        """Give more time to a client that is getting on, but never more than a new one has."""
        left = self._deadlines.get(connection, math.inf) - monotonic()
        self.expect(connection, min(left + seconds, limits.REQUEST_SECONDS))

    def count_bytes(self, connection: "_ClientConnection", size_bytes: int | None) -> None:
        """Note the size of an unfinished request or unread answer. None if there is neither."""
        self._buffered_bytes -= self._buffers.pop(connection, 0)
        if size_bytes is not None and connection in self._open:
            self._buffers[connection] = size_bytes
            self._buffered_bytes += size_bytes
            while self._buffered_bytes > limits.MAX_BUFFERED_BYTES:
                self.drop(next(iter(self._buffers)))

    def drop_overdue(self) -> None:
        """Drop those that are past their deadline."""
        now = monotonic()
        for connection in [each for each, due in self._deadlines.items() if due < now]:
            self.drop(connection)

    def drop(self, connection: "_ClientConnection") -> None:
        """Hang up, and forget what was not sent."""
        self.remove(connection)
        connection.socket.abort()

    def remove(self, connection: "_ClientConnection") -> None:
        """Stop counting a connection."""
        self._open.discard(connection)
        self.expect(connection, None)
        self.count_bytes(connection, None)


class _ClientConnection(asyncio.Protocol):
    """Passes everything on to uvicorn's protocol, and tells `ClientConnections` who is waiting."""

    socket: asyncio.Transport

    def __init__(self, connections: ClientConnections, http: asyncio.Protocol) -> None:
        self._all = connections
        self._http = http
        self._transport: asyncio.Transport | None = None  # the socket, or TLS on top of it
        self._early = b""
        self._received_bytes = 0  # of a request that the app has yet to get in full
        self._kept_bytes = 0  # of an unusually large one, until it is answered
        self._idle = False
        self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)
        if self._all.tls:
            self.socket.pause_reading()
            self._handshake = asyncio.create_task(self._start_tls(self._all.tls))
        else:
            self._start_http(self.socket)
        self._all.add(self)

    async def _start_tls(self, tls: ssl.SSLContext) -> None:
        # Not left to uvicorn, or a connection would be out of reach until its handshake is done.
        loop, transport = asyncio.get_running_loop(), None
        try:
            if not self.socket.is_closing():
                transport = await loop.start_tls(self.socket, self, tls, server_side=True)
        except OSError:
            pass
        if transport is None or self.socket.is_closing():
            self._all.drop(self)
        else:
            self._start_http(transport)

    def _start_http(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        transport.set_write_buffer_limits(limits.PART_BYTES)
        self._http.connection_made(transport)
        early, self._early = self._early, b""
        if early:
            self.data_received(early)

    def data_received(self, data: bytes) -> None:
        if self._transport is None:
            self._early += data  # it came with the end of the handshake
            return
        if self._received_bytes > 4 * limits.MAX_REQUEST_BYTES:  # headers with no end
            self._all.drop(self)
            return
        if self._idle:
            self._idle = False
            self._all.expect(self, limits.REQUEST_SECONDS)
        self._received_bytes += len(data)
        self._count_bytes()
        _current.set(self)
        self._http.data_received(data)

    def body_arrived(self, size_bytes: int, *, more: bool) -> None:
        self._idle = False
        if more:
            self._received_bytes = min(self._received_bytes, limits.MAX_REQUEST_BYTES)
            self._all.extend(self, size_bytes / limits.SLOWEST_BYTES_PER_SECOND)
        else:
            self._kept_bytes = self._received_bytes if self._received_bytes > _USUAL_BYTES else 0
            self._received_bytes = 0
            self._wait_for_reader()

    def answered(self) -> None:
        self._kept_bytes = 0
        self._idle = True
        self._all.expect(self, limits.IDLE_SECONDS)
        self._count_bytes()

    def pause_writing(self) -> None:
        self._paused = True
        self._http.pause_writing()
        self._wait_for_reader()

    def resume_writing(self) -> None:
        self._paused = False
        self._http.resume_writing()
        self._wait_for_reader()

    def _wait_for_reader(self) -> None:
        self._all.expect(self, limits.IDLE_SECONDS if self._paused or self._idle else None)
        self._count_bytes()

    def _count_bytes(self) -> None:
        unsent = self._transport.get_write_buffer_size() if self._paused and self._transport else 0
        self._all.count_bytes(self, self._received_bytes + self._kept_bytes + unsent or None)

    def eof_received(self) -> bool | None:
        return self._http.eof_received() if self._transport else None

    def connection_lost(self, error: Exception | None) -> None:
        self._all.remove(self)
        if self._transport:
            self._http.connection_lost(error)
