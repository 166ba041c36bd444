"""The broker as an httpx transport: no socket, no event loop, and a held poll blocks its thread."""

from datetime import timedelta
from threading import Event

import httpx

from amp_cli.broker.app import Call, match
from amp_cli.broker.db import Sqlite
from amp_cli.broker.exchange import Hold, Request, Response, parse_query
from amp_cli.broker.services import Services
from amp_cli.clock import Clock

# Another process's commit can only be found by looking. This keeps the delay near 15 ms, and the
# cost of waiting well under a hundredth of a core.
LOOK_EVERY_SECONDS = 0.025


class InProcessTransport(httpx.BaseTransport):
    """Answers requests from any thread. Closing it leaves the broker running for other clients."""

    def __init__(self, broker: Services, db: Sqlite, clock: Clock) -> None:
        self._broker = broker
        self._db = db
        self._clock = clock

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        headers = dict(request.headers.items())
        ours = Request(request.method, url.path, parse_query(url.query), headers, request.read())
        call = match(ours)
        response = self.answer(call) if isinstance(call, Call) else call
        return httpx.Response(
            response.status,
            headers=[("content-type", "application/json"), *response.headers],
            content=response.body,
        )

    def answer(self, call: Call) -> Response:
        """Run a call to its end, holding it if it asks for that."""
        outcome = call.run(self._broker)
        if isinstance(outcome, Hold):
            outcome = self._hold(outcome)
        self._broker.channels.presence.flush()
        return outcome

    def _hold(self, hold: Hold) -> Response:
        changed = Event()

        def listener(channel_id: str | None) -> None:
            if channel_id in (None, hold.channel_id):
                changed.set()

        deadline = self._clock.now() + timedelta(seconds=hold.seconds)
        self._db.listeners.add(listener)
        try:
            # The first look covers a change made before the listener was in place.
            outcome = hold.look(False)
            # Only this once: two processes that flushed on every look would wake each other.
            self._broker.channels.presence.flush()
            while isinstance(outcome, Hold):
                left = (deadline - self._clock.now()).total_seconds()
                if left <= 0 or changed.is_set():
                    changed.clear()
                    outcome = hold.look(left <= 0)
                elif self._db.path is None:
                    self._clock.sleep(left, changed)
                else:
                    self._clock.sleep(min(left, LOOK_EVERY_SECONDS), changed)
                    self._db.notice_other_processes()
            return outcome
        finally:
            self._db.listeners.discard(listener)
