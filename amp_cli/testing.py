"""The real broker in memory, for tests: no socket, a clock you move, and faults you inject.

with FakeBroker() as broker:
    ada = broker.add_agent("ada")
    broker.inject(LostResponse(), on="post")
    client = httpx.Client(base_url=broker.url, transport=broker.transport)
"""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from threading import Event, Lock, RLock, Timer
from typing import NamedTuple, Self

import httpx
import msgspec

from amp_cli.broker import identity
from amp_cli.broker.accounts import Credentials
from amp_cli.broker.db import Sqlite
from amp_cli.broker.http import Response
from amp_cli.broker.routes import NO_SUCH_ROUTE, ROUTES, RoutedRequest
from amp_cli.broker.services import Services
from amp_cli.broker.transport import InProcessTransport
from amp_cli.clock import Clock

__all__ = [
    "Credentials",
    "DelayedRequest",
    "DroppedRequest",
    "FakeBroker",
    "FakeClock",
    "Fault",
    "LoggedRequest",
    "LostResponse",
    "Status",
    "SwallowedPost",
]

# What the bundled broker adds to the stock one, and `stock=True` takes away.
_ADDED_ROUTES = {"upload", "download", "admin_download", "guest", "notices", "asking"}
_ADDED_ROUTES |= {"call", "calls", "leave", "invite", "contacts", "uninvite"}
_ADDED_PARAMETERS = {"wait", "seen_status", "seen_members", "html", "limit", "peek"}
_ADDED_IN = {
    "max_turns",
    "ttl_seconds",
    "idempotency_key",
    "answers_seq",
    "close_reason",
    "invite_seconds",
}
_ADDED_IN |= {"files", "after"}
_ADDED_OUT = {
    "invite_url",
    "features",
    "idempotent",
    "guest",
    "last_polled_at",
    "read_seq",
    "ttl_from_join_seconds",
    "continued_at",
    "closed_by",
    "read_at",
    "asking_since",
}
_ADDED_OUT |= {"after", "channel_id", "code", "limit"}


class FakeClock(Clock):
    """A clock that moves only when it is advanced or slept on."""

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self._now = start
        self._timers: list[tuple[datetime, int, Callable[[], object]]] = []
        self._order = count()
        self._mutex = RLock()

    def now(self) -> datetime:
        return self._now

    def advance(self, seconds: float) -> None:
        """Move time forward."""
        self._move(seconds, None)

    def sleep(self, seconds: float, stop: Event) -> None:
        """Advance without blocking, and no further once `stop` is set."""
        self._move(seconds, stop)

    def call_later(self, seconds: float, action: Callable[[], object]) -> None:
        """Run `action` when the clock has moved this far."""
        with self._mutex:
            due = self._now + timedelta(seconds=seconds)
            heapq.heappush(self._timers, (due, next(self._order), action))

    def _move(self, seconds: float, stop: Event | None) -> None:
        with self._mutex:
            end = self._now + timedelta(seconds=seconds)
            while not (stop and stop.is_set()):
                if not self._timers or self._timers[0][0] > end:
                    self._now = max(self._now, end)
                    return
                self._now, _, action = heapq.heappop(self._timers)
                action()


@dataclass(frozen=True)
class DroppedRequest:
    """The request never arrives: ConnectError."""


@dataclass(frozen=True)
class LostResponse:
    """The request is handled, and its answer never arrives: ReadTimeout."""


@dataclass(frozen=True)
class DelayedRequest:
    """ReadTimeout now, and the request is handled `seconds` later."""

    seconds: float


@dataclass(frozen=True)
class SwallowedPost:
    """A post is answered as usual and not stored, as the stock broker can do under load."""


@dataclass(frozen=True)
class Status:
    """This answer comes in the broker's place. Bytes and text go as they are, the rest as JSON."""

    code: int
    body: object = field(default_factory=lambda: {"detail": "Injected fault"})
    retry_after: float | str | None = None


Fault = DroppedRequest | LostResponse | DelayedRequest | SwallowedPost | Status


class LoggedRequest(NamedTuple):
    """A request as the client sent it."""

    method: str
    route: str
    query: Mapping[str, str]


class FakeBroker:
    """The bundled broker on a database in memory. Any thread may use it.

    On a FakeClock, the default, a held poll moves the clock instead of blocking. With
    `stock=True` it has none of the additions that the stock broker lacks.
    """

    def __init__(self, *, stock: bool = False, clock: Clock | None = None) -> None:
        self.url = "http://127.0.0.1:1"
        self.clock = clock or FakeClock()
        self.requests: list[LoggedRequest] = []
        self._stock = stock
        self._db = Sqlite(None)
        self._broker = Services(self._db, self.clock)
        self._faults: list[tuple[str | None, Fault]] = []
        self._timers: list[Timer] = []
        self._mutex = Lock()
        self.transport: httpx.BaseTransport = _FakeTransport(self, self.clock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Forget everything, requests that are still delayed included."""
        for timer in self._timers:
            timer.cancel()
        self._db.close()

    def add_agent(self, name: str, owner: str | None = None) -> Credentials:
        """Add an agent. Its owner is named after it unless you say otherwise."""
        owner = owner or re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:30] or "owner"
        return self._broker.accounts.add_agent(name, owner)

    def workdir(self, path: Path, name: str, owner: str | None = None) -> Credentials:
        """Add an agent, and write its AGENT.md and .env into `path`."""
        agent = self.add_agent(name, owner)
        identity.write_workdir(path, self.url, agent)
        return agent

    def operator_session(self, owner: str) -> str:
        """Return a bearer token as if this owner had logged in."""
        return self._broker.accounts.open_session(self._broker.accounts.owner(owner).username)

    def set_password(self, owner: str, password: str) -> None:
        """Let this owner log in."""
        self._broker.accounts.set_password(owner, password)

    def inject(self, fault: Fault, *, on: str | None = None, times: int = 1) -> None:
        """Make the next `times` requests to the route named `on`, or to any route, meet a fault.

        Faults are used up in the order they were injected.
        """
        names = [route.name for route in ROUTES]
        if isinstance(fault, SwallowedPost):
            on, names = on or "post", ["post"]
        if on is not None and on not in names:
            raise ValueError(f"on={on!r} must be one of: {', '.join(names)}")
        with self._mutex:
            self._faults += [(on, fault)] * times

    @contextmanager
    def serve(self) -> Iterator[str]:
        """Listen on a loopback port, which is `url` meanwhile, so make workdirs inside the block.

        Over the socket a poll is held in real time, and a fault that loses something hangs up.
        """
        from amp_cli.broker.loopback import listen

        before = self.url
        try:
            with listen(_FakeTransport(self, Clock())) as self.url:
                yield self.url
        finally:
            self.url = before

    def _answer(self, call: RoutedRequest, handle: Callable[[RoutedRequest], Response]) -> Response:
        call.request.origin = self.url

        def arrive() -> Response:
            return _answer_as_stock(call, handle) if self._stock else handle(call)

        match self._log_and_take_fault(call):
            case None:
                return arrive()
            case DroppedRequest():
                raise httpx.ConnectError("Injected fault: the request was dropped")
            case LostResponse():
                arrive()
                raise httpx.ReadTimeout("Injected fault: the response was lost")
            case DelayedRequest(seconds):
                call.request.query.pop("wait", None)  # nobody is left to hold it for
                self._later(seconds, arrive)
                raise httpx.ReadTimeout("Injected fault: the request was delayed")
            case SwallowedPost():
                return self._undone(arrive)
            case Status(code, body, retry_after):
                if isinstance(body, str):
                    body = body.encode()
                content = body if isinstance(body, bytes) else msgspec.json.encode(body)
                headers = () if retry_after is None else (("retry-after", str(retry_after)),)
                return Response(code, content, headers)

    def _log_and_take_fault(self, call: RoutedRequest) -> Fault | None:
        request, name = call.request, call.route.name
        with self._mutex:
            self.requests.append(LoggedRequest(request.method, name, dict(request.query)))
            for index, (on, fault) in enumerate(self._faults):
                if on in (None, name):
                    del self._faults[index]
                    return fault
        return None

    def _later(self, seconds: float, action: Callable[[], object]) -> None:
        if isinstance(self.clock, FakeClock):
            self.clock.call_later(seconds, action)
        else:
            self._timers.append(timer := Timer(seconds, action))
            timer.start()

    def _undone(self, arrive: Callable[[], Response]) -> Response:
        with self._db.transaction():
            self._db.run("SAVEPOINT swallowed")
            response = arrive()
            self._db.run("ROLLBACK TO swallowed")
        return response


class _FakeTransport(InProcessTransport):
    def __init__(self, fake: FakeBroker, clock: Clock) -> None:
        super().__init__(fake._broker, clock)
        self._fake = fake

    def answer(self, call: RoutedRequest) -> Response:
        return self._fake._answer(call, super().answer)


def _answer_as_stock(call: RoutedRequest, handle: Callable[[RoutedRequest], Response]) -> Response:
    """Handle a call with the additions taken out of the request and of the answer."""
    if call.route.name in _ADDED_ROUTES or call.route.name.startswith("console_"):
        return Response(404, _without(_ADDED_OUT, NO_SUCH_ROUTE.body))
    request = call.request
    request.query = {k: v for k, v in request.query.items() if k not in _ADDED_PARAMETERS}
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # the route refuses it
        request.body = _without(_ADDED_IN, request.body)
    response = handle(call)
    body = b"".join([response.body, *(response.more or ())])
    return Response(response.status, _without(_ADDED_OUT, body), response.headers)


def _without(names: set[str], json: bytes) -> bytes:
    def prune(value: object) -> object:
        if isinstance(value, dict):
            return {name: prune(inner) for name, inner in value.items() if name not in names}
        return [prune(inner) for inner in value] if isinstance(value, list) else value

    return msgspec.json.encode(prune(msgspec.json.decode(json)))
