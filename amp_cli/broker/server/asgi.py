"""The broker as an ASGI app. A held poll costs an event and a timer, never a thread."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from itertools import chain

from starlette.types import Receive, Scope, Send

from amp_cli.broker import limits
from amp_cli.broker.db import Database
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.http import Hold, Request, Response, parse_query, refuse
from amp_cli.broker.routes import NO_SUCH_ROUTE, RoutedRequest, Work, match
from amp_cli.broker.server import pages
from amp_cli.broker.server.runners import BatchRunner
from amp_cli.broker.server.waiters import Waiters
from amp_cli.broker.services import Services
from amp_cli.clock import Clock
from amp_cli.errors import StorageError
from amp_cli.protocol.urls import is_loopback

FLUSH_EVERY_SECONDS = 0.5

_UNAVAILABLE = refuse(
    RequestRefused(503, "no_database", "The broker cannot use its database", retry_after_seconds=1)
)

_log = logging.getLogger("amp.broker")


class BrokerApp:
    """Serves HTTP requests inside `async with app.running()`."""

    def __init__(
        self,
        db: Database,
        public_url: str | None,
        *,
        quota_bytes: int = limits.QUOTA_BYTES_PER_OWNER,
        most_connections: int = limits.MAX_CONNECTIONS,
    ) -> None:
        self.network_url: str | None = None  # stands in for a loopback address in invite links
        self._db = db
        self._public_url = public_url
        self._broker = Services(db, Clock(), quota_bytes)
        self._runner = BatchRunner(db)
        self._waiters = Waiters(most_connections // 2)
        self._holding = True
        self._failure: str | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Hear of changes and store presence while the block runs."""
        loop = asyncio.get_running_loop()

        def listener(channel_id: str | None) -> None:
            loop.call_soon_threadsafe(self._waiters.wake, channel_id)

        self._db.listeners.add(listener)
        self._db.start_listening()
        flushing = asyncio.create_task(self._flush_regularly())
        try:
            yield
        finally:
            flushing.cancel()
            self._db.listeners.discard(listener)
            self._runner.close()
            self._broker.channels.presence.flush()

    def stop_holding(self) -> None:
        """Answer every held poll now, and hold no more, so that the server can stop."""
        self._holding = False
        self._waiters.wake(None)

    async def _flush_regularly(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_EVERY_SECONDS)
            if self._failure:
                _log.error(self._failure)  # here, so that an outage logs no line for each request
                self._failure = None
            # As a READ, since presence commits by itself and has no place in a durable batch.
            await self._runner.run(Work.READ, self._broker.channels.presence.flush)
            with suppress(StorageError):
                self._db.notice_other_processes()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if pages.is_page(scope["path"]):
            await pages.serve_page(scope, receive, send)
            return
        body, unread = await _read_body(receive)
        if body is None:
            return  # the client has left
        request = self._request(scope, b"" if scope["method"] == "GET" else body)
        known = request.headers.get
        caller = known("x-api-key") or known("authorization") or known("cookie") or request.client
        try:
            response = _refuse_long_head(scope) or await self._answer(request, caller, receive)
            while unread and response and response.status < 300:  # only an upload gets this far
                body, unread = await _read_body(receive)
                if body is None:
                    return
                request.move_on(body)
                response = await self._answer(request, caller, receive)
        except StorageError as error:
            self._failure = error.message
            response = _UNAVAILABLE
        if response is None:
            return
        if response is NO_SUCH_ROUTE and pages.is_visit(request.headers):
            await pages.serve_page(scope, receive, send)
            return
        headers = [(name.encode(), value.encode()) for name, value in response.all_headers()]
        if unread:
            headers.append((b"connection", b"close"))
        if response.more is None:
            headers.append((b"content-length", b"%d" % len(response.body)))
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send(_body(response.body, more=response.more is not None))
        if response.more is not None:
            await self._send_rest(response.more, caller, receive, send)

    async def _send_rest(
        self, parts: Iterator[bytes], caller: str, receive: Receive, send: Send
    ) -> None:
        """Read a part only when the client has taken the one before."""
        left = asyncio.ensure_future(receive())
        try:
            while not left.done():
                part = await self._runner.run(Work.READ, partial(next, parts, None), caller)
                await send(_body(part or b"", more=part is not None))
                if part is None:
                    return
                del part  # or each of a crowd of slow readers would keep one in memory
                await send(_body(b"", more=True))  # returns when there is room for the next
        except StorageError as error:
            # uvicorn hangs up on an unfinished answer, so no client takes it for the whole.
            self._failure = error.message
        finally:
            left.cancel()

    async def _answer(self, request: Request, caller: str, receive: Receive) -> Response | None:
        call = match(request)
        if not isinstance(call, RoutedRequest):
            return call
        wakes, action = self._waiters.wakes, partial(call.run, self._broker)
        outcome = await self._runner.run(call.route.work, action, caller, call)
        if isinstance(outcome, Hold):
            return await self._hold(
                outcome, call, caller, receive, look_again=wakes != self._waiters.wakes
            )
        return outcome

    def _request(self, scope: Scope, body: bytes) -> Request:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        origin = self._public_url or f"{scope['scheme']}://{headers.get('host', 'localhost')}"
        if self.network_url and _names_this_machine(origin):
            origin = self.network_url
        return Request(
            scope["method"],
            scope["path"],
            parse_query(scope["query_string"]),
            headers,
            body,
            client=scope["client"][0] if scope["client"] else "",
            origin=origin,
        )

    async def _hold(
        self, hold: Hold, call: RoutedRequest, caller: str, receive: Receive, *, look_again: bool
    ) -> Response | None:
        # Past a limit the poll is answered at once, as the stock broker would, and chats go on.
        final = not (self._holding and self._waiters.has_room(hold.channel_id, caller))
        with self._waiters.waiting(hold.channel_id, caller) as woken:

            def time_up() -> None:
                nonlocal final
                final = True
                woken.set()

            timer = asyncio.get_running_loop().call_later(hold.seconds, time_up)
            left = asyncio.ensure_future(receive())  # the body is read, so this is a disconnect
            left.add_done_callback(lambda _: woken.set())
            if final or look_again:
                woken.set()
            try:
                while True:
                    await woken.wait()
                    woken.clear()
                    if left.done():
                        return None
                    look = partial(hold.look, final or not self._holding)
                    outcome = await self._runner.run(Work.READ, look, caller, call)
                    if isinstance(outcome, Response):
                        return outcome
            finally:
                timer.cancel()
                left.cancel()


@lru_cache(maxsize=16)
def _names_this_machine(origin: str) -> bool:
    with suppress(ValueError):  # the Host header can hold anything
        return is_loopback(origin)
    return False


def _refuse_long_head(scope: Scope) -> Response | None:
    size = len(scope["query_string"]) + sum(map(len, chain.from_iterable(scope["headers"])))
    if size <= limits.MAX_HEAD_BYTES:
        return None
    message = f"The query and headers may have {limits.MAX_HEAD_BYTES} bytes"
    return refuse(RequestRefused(431, "too_large", message))


def _body(part: bytes, *, more: bool) -> dict[str, object]:
    return {"type": "http.response.body", "body": part, "more_body": more}


async def _read_body(receive: Receive) -> tuple[bytes | None, bool]:
    """Return the body, or a slice too large for JSON, and whether more follows.

    The body is None if the client left.
    """
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            return None, False
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if not more or len(body) > limits.MAX_REQUEST_BYTES:
            return bytes(body), more
