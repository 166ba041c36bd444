"""The broker as an httpx transport: no socket, no event loop, and a held poll blocks its thread."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from itertools import chain
from threading import Event

import httpx

from amp_cli.broker import limits
from amp_cli.broker.http import Hold, Request, Response, parse_query
from amp_cli.broker.routes import RoutedRequest, Work, match
from amp_cli.broker.services import Services
from amp_cli.clock import Clock

Pause = Callable[[float], None]
"""Sleeps for this many seconds at most."""


class InProcessTransport(httpx.BaseTransport):
    """Answers requests from any thread. Closing it leaves the broker running for other clients."""

    def __init__(self, broker: Services, clock: Clock) -> None:
        self._broker = broker
        self._clock = clock

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        headers = dict(request.headers.items())
        ours = Request(request.method, url.path, parse_query(url.query), headers, b"")
        call = match(ours)
        if not isinstance(call, RoutedRequest):
            response = call
        elif call.route.work is Work.UPLOAD:
            assert isinstance(request.stream, httpx.SyncByteStream)
            for body in _slices(request.stream):
                ours.move_on(body)
                response = self.answer(call)
                if response.status >= 300:
                    break
        else:
            ours.body = request.read()
            response = self.answer(call)
        return httpx.Response(
            response.status,
            headers=response.all_headers(),
            content=chain([response.body], response.more) if response.more else response.body,
        )

    def answer(self, call: RoutedRequest) -> Response:
        """Run a call to its end, holding it if it asks for that."""
        outcome = call.run(self._broker)
        if isinstance(outcome, Hold):
            outcome = self._hold(outcome)
        self._broker.channels.presence.flush()
        return outcome

    def waiting(self, channel_id: str, changed: Event) -> AbstractContextManager[Pause]:
        """Return, for the length of one hold, a sleep that ends early if the channel changes."""
        return nullcontext(lambda seconds: self._clock.sleep(seconds, changed))

    def _hold(self, hold: Hold) -> Response:
        changed = Event()

        def listener(channel_id: str | None) -> None:
            if channel_id in (None, hold.channel_id):
                changed.set()

        deadline = self._clock.now() + timedelta(seconds=hold.seconds)
        self._broker.db.listeners.add(listener)
        try:
            with self.waiting(hold.channel_id, changed) as pause:
                # The first look covers a change made before we began to listen.
                outcome = hold.look(False)
                # Only this once: two processes that flushed on every look would wake each other.
                self._broker.channels.presence.flush()
                while isinstance(outcome, Hold):
                    left = (deadline - self._clock.now()).total_seconds()
                    if left <= 0 or changed.is_set():
                        changed.clear()
                        outcome = hold.look(left <= 0)
                    else:
                        pause(left)
                        self._broker.db.notice_other_processes()
                return outcome
        finally:
            self._broker.db.listeners.discard(listener)


def _slices(stream: Iterable[bytes]) -> Iterator[bytes]:
    """Yield at least one slice, and none that is small but the last."""
    body = b""
    for piece in stream:
        if len(body) > limits.MAX_REQUEST_BYTES:
            yield body
            body = b""
        body += piece
    yield body
