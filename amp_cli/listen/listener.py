"""Answering many chats: which one is stepped next, and by which thread.

One held poll for each broker lists the calls. A call that has changed is handed to a worker, which
steps its loop and returns, so a waiting chat takes no thread. Nothing here is saved: after a crash
the list is still on the broker, and each chat's draft is on disk.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from os import PathLike
from pathlib import Path
from threading import Condition, Thread
from typing import TYPE_CHECKING, Self

import httpx

from amp_cli.chat import seats
from amp_cli.chat.store import Seat, Settings
from amp_cli.client import contacts as routes
from amp_cli.client.api import BrokerClient
from amp_cli.client.pace import Pace
from amp_cli.client.retry import Patience
from amp_cli.errors import AmpError, ConfigError, Interrupted, SeatBusy, UsageError
from amp_cli.listen import contacts
from amp_cli.listen.answering import Answering, CallLog, ListenTerms, check_unattended
from amp_cli.listen.connections import SharedConnections
from amp_cli.lock import FileLock
from amp_cli.protocol.contacts import Calls
from amp_cli.runtimes import Reply, Turn
from amp_cli.workdir.folders import state_folder
from amp_cli.workdir.identity import read_workdir

if TYPE_CHECKING:
    from amp_cli.broker.server.process import Listening

DEFAULT_MAX_CHATS = 4
DEFAULT_MAX_REPLIES = 100
MAX_KEPT_OPEN = 16  # waiting chats; each holds files, a connection and perhaps a process
HOLD_SECONDS = 25.0  # under a proxy's usual timeout
LOOK_EVERY_SECONDS = 1.0
RECONNECT_SECONDS = 5.0


class Listener:
    """Answers the calls of a workdir's contacts. Enter it to connect, and then `run` it.

    `runtime` composes each reply, on up to `max_chats` threads at once. Without it, the one in
    `settings` does. `max_replies` is for each contact, in any 24 hours. `a2a` is where to
    serve that protocol too.
    """

    def __init__(
        self,
        runtime: Callable[[Turn], str | Reply] | None = None,
        *,
        workdir: str | PathLike[str] = ".",
        settings: Settings | None = None,
        direct: bool = False,
        a2a: "Listening | None" = None,
        max_chats: int = DEFAULT_MAX_CHATS,
        max_replies: int = DEFAULT_MAX_REPLIES,
        log: CallLog | None = None,
        allow_secrets: bool = False,
        transport: httpx.BaseTransport | None = None,
        patience: Patience | None = None,
    ) -> None:
        if min(max_chats, max_replies) < 1:
            raise UsageError("A listener's limits must be at least 1.", hint="Raise them.")
        self.workdir = read_workdir(Path(workdir).resolve())
        self.broker_url: str | None = None  # the workdir's own broker, if calls are taken there
        self.host_pid: int | None = None
        self.a2a_url: str | None = None
        self._patience = patience or Patience()
        self._transport = transport
        self._direct = direct
        self._a2a = a2a
        self._needs_broker = not (direct or a2a)
        self._max_chats = max_chats
        self._terms = ListenTerms(
            workdir=self.workdir.path,
            settings=check_unattended(settings or Settings(), self.workdir, runtime),
            runtime=runtime,
            max_replies=max_replies,
            allow_secrets=allow_secrets,
            log=log or CallLog(),
            patience=self._patience,
        )
        self._changed = Condition()
        self._calls: dict[str, Answering] = {}
        self._busy: set[Answering] = set()
        self._served: dict[str, float] = {}  # when each contact last got a worker
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self._lock().release)
            self._shared = SharedConnections(self.workdir.path, self._transport)
            cleanup.callback(self._shared.close)
            if self._direct:
                from amp_cli.direct.process import taking_calls

                self.host_pid = cleanup.enter_context(taking_calls(self.workdir.settings)).pid
            # The built-in broker is always watched, since a contact can be invited there later.
            self._seats = [contacts.builtin_seat(self.workdir, create=True), self._account_seat()]
            if self._a2a and (seat := self._seats[0]):
                from amp_cli.a2a import require_sdk

                require_sdk()
                from amp_cli.a2a.server import serving

                broker = self._shared.broker
                server = serving(broker, seat.agent_id, self._a2a, self._terms.log.note)
                self.a2a_url = cleanup.enter_context(server)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._cleanup.close()

    def stop(self) -> None:
        """End `run`. Any thread may call this."""
        self._patience.stop.set()
        with self._changed:
            self._changed.notify()

    def run(self) -> None:
        """Answer until stopped. A reply that is cut short is composed at the next start."""
        for seat in filter(None, self._seats):
            Thread(target=self._watch, args=[seat], name="amp-calls", daemon=True).start()
        workers = ThreadPoolExecutor(self._max_chats, "amp-answer")
        check_host_at = 0.0
        try:
            while not self._patience.stop.is_set():
                with self._changed:
                    self._dispatch(workers)
                    self._changed.wait(LOOK_EVERY_SECONDS)
                if self._direct and time.monotonic() >= check_host_at:
                    self._keep_host()
                    check_host_at = time.monotonic() + RECONNECT_SECONDS
        finally:
            self._patience.stop.set()
            with self._changed:
                for call in self._busy:
                    call.stop.set()
            workers.shutdown()
            for call in list(self._calls.values()):
                call.put_down()
        if self._failure:
            raise self._failure

    def _lock(self) -> FileLock:
        lock = FileLock(state_folder(self.workdir.path) / "locks" / "listen")
        if not lock.acquire():
            raise SeatBusy(
                "Another amp is already listening in this workdir.", hint="Stop that one first."
            )
        return lock

    def _account_seat(self) -> Seat | None:
        if (seat := contacts.account_seat(self.workdir, self._terms.settings)) is None:
            return None
        client = self._client(seat)
        try:
            routes.calls(client)
        except AmpError as error:
            if self._needs_broker:
                raise
            if isinstance(error, routes.TakesNoCalls):
                return None
        finally:
            client.disconnect()
        self.broker_url = seat.broker_url
        return seat

    def _client(self, seat: Seat) -> BrokerClient:
        terms = self._terms
        patience = Patience(clock=terms.patience.clock, stop=terms.patience.stop)
        return seats.client_for(self.workdir, terms.settings, seat, self._transport, patience)

    def _keep_host(self) -> None:
        from amp_cli.direct.process import keep_host

        with suppress(ConfigError):  # its port may be taken for a moment
            keep_host()

    def _watch(self, seat: Seat) -> None:
        """Follow one broker's list, through any outage."""
        seen, trouble = "", ""
        try:
            client = self._client(seat)
            with closing(client.link):
                patience = client.link.patience
                pace = Pace(patience)
                while True:
                    try:
                        pace.await_poll(RECONNECT_SECONDS, None)
                        listed = routes.calls(client, seen, 0 if trouble else HOLD_SECONDS)
                    except AmpError as error:
                        patience.sleep(0)  # raises if asked to stop
                        if not trouble:
                            self._terms.log.note(f"{error.message} Trying again until it answers.")
                        trouble = error.message
                        continue
                    if trouble:
                        self._terms.log.note("Reconnected.")
                    if trouble or listed.version != seen:
                        pace.reset()
                        self._take(seat, listed)
                    seen, trouble = listed.version, ""
        except Interrupted:
            pass
        except BaseException as error:
            self._fail(error)

    def _take(self, seat: Seat, listed: Calls) -> None:
        with self._changed:
            for known in self._calls.values():
                if known.seat is seat:
                    known.is_listed = False
            for call in listed.calls:
                if call.join_token not in self._calls:
                    self._calls[call.join_token] = Answering(call, seat, self._terms, self._shared)
                known = self._calls[call.join_token]
                if call.status == "closed" != known.call.status:
                    known.stop.set()  # nobody would read the reply that is being composed
                known.call, known.is_listed = call, True
            self._changed.notify()

    def _dispatch(self, workers: ThreadPoolExecutor) -> None:
        """Give each free worker to the contact who has the fewest, and has waited longest."""
        now = self._patience.clock.now().timestamp()
        idle = [one for one in self._calls.values() if one not in self._busy]
        for one in idle:
            if not one.is_listed:
                one.put_down()
                del self._calls[one.call.join_token]
        kept = sorted((one for one in idle if one.is_open), key=lambda one: one.stepped_at)
        for one in kept[:-MAX_KEPT_OPEN]:
            one.put_down()
        due = [one for one in idle if one.is_listed and one.is_due(now)]
        while due and len(self._busy) < self._max_chats:
            has = Counter(one.call.contact for one in self._busy)
            chosen = min(
                due, key=lambda one: (has[one.call.contact], self._served.get(one.call.contact, 0))
            )
            due.remove(chosen)
            chosen.stop.clear()
            self._busy.add(chosen)
            self._served[chosen.call.contact] = now
            workers.submit(self._work, chosen)

    def _work(self, call: Answering) -> None:
        try:
            call.step()
        except BaseException as error:
            self._fail(error)
        with self._changed:
            self._busy.remove(call)
            self._changed.notify()

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()
