"""All that a guest over iroh may reach: its own seat, in a chat that was made direct."""

from collections import Counter
from threading import Lock

from amp_cli.broker import keys, limits
from amp_cli.broker.builtin import BuiltinBroker, SharedFileTransport
from amp_cli.broker.contacts import OVER_IROH
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.http import Response, refuse
from amp_cli.broker.routes import NO_SUCH_ROUTE, RoutedRequest
from amp_cli.direct.chats import is_direct
from amp_cli.protocol.wire import Code

# Each of these names a channel first. A route that is added to the broker stays shut here.
_SEAT_ROUTES = {
    "guest",
    "channel",
    "poll",
    "post",
    "close",
    "asking",
    "leave",
    "upload",
    "download",
}


class Gate(SharedFileTransport):
    """The built-in broker, as a guest sees it."""

    def __init__(self, broker: BuiltinBroker) -> None:
        super().__init__(broker.services, broker.path)
        broker.services.db.listeners.intersection_update(
            [self._pipes.wake]
        )  # one wake-up is enough
        self._services = broker.services
        self._running: Counter[str] = Counter()
        self._mutex = Lock()

    def answer(self, call: RoutedRequest) -> Response:
        call.request.client = OVER_IROH
        if call.route.name == "call":
            return super().answer(call)
        if call.route.name not in _SEAT_ROUTES:
            return NO_SUCH_ROUTE
        token, key = call.arguments[0], call.request.headers.get("x-api-key")
        if key is not None:
            holder = self._services.accounts.store.caller(keys.digest(key))
            if holder is None or holder.owner is not None:  # an owner's key acts for all its agents
                return refuse(RequestRefused(401, Code.BAD_KEY, "Unknown or revoked API key"))
        if not is_direct(self._services.db, token):
            return refuse(RequestRefused(404, Code.UNKNOWN_CHANNEL, "Channel not found"))
        with self._mutex:  # a held poll takes a thread, and other guests need those too
            if self._running[token] >= limits.MAX_HELD_POLLS_PER_CHANNEL:
                return refuse(RequestRefused(429, "too_fast", "Too many requests at once", 1))
            self._running[token] += 1
        try:
            return super().answer(call)
        finally:
            with self._mutex:
                self._running -= Counter([token])
