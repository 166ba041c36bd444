"""Where and when the server runs the broker's synchronous work.

Callers take turns. However many connections one opens, it gets a caller's share of the time.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter, thread_time
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from amp_cli.broker.db import Sqlite
from amp_cli.broker.routes import Work
from amp_cli.errors import StorageError

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any]]

DATABASE_THREADS = 8
THREADS_PER_CALLER = 4
PASSWORD_THREADS = 2
UPLOAD_THREADS = 2

# What one caller may have of each pass of the event loop.
_WRITES_PER_PASS = 64
_READ_SECONDS_PER_PASS = 0.0003
_LONG_READ_SECONDS = 0.002  # after one of these, the caller's reads wait twice as long as it took


class ThreadRunner:
    """Runs work in threads, for a database that is reached over a network."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(DATABASE_THREADS, "amp-database")
        # Apart from the rest, so that a flood of logins or uploads cannot hold up a chat.
        self._own_threads = {
            Work.SLOW: ThreadPoolExecutor(PASSWORD_THREADS, "amp-password"),
            Work.UPLOAD: ThreadPoolExecutor(UPLOAD_THREADS, "amp-upload"),
        }
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, work: Work, action: Callable[[], T], caller: str = "") -> T:
        """Return the action's result. What a write did is durable by then."""
        threads = self._own_threads.get(work, self._threads)
        share = self._shares.get(caller)
        if share is None:
            share = self._shares[caller] = asyncio.Semaphore(THREADS_PER_CALLER)
        async with share:
            return await asyncio.get_running_loop().run_in_executor(threads, action)

    def close(self) -> None:
        """Wait for the work in progress."""
        for threads in (self._threads, *self._own_threads.values()):
            threads.shutdown(cancel_futures=True)


class SqliteRunner(ThreadRunner):
    """Runs work on the event loop, because a SQLite query costs less than a hop to a thread.

    What arrives together runs together, on the loop's next pass, so nothing waits for company.
    The writes share one commit, and so one wait for the disk. The reads follow that commit, so
    they never see what is not yet durable, and back to back they take a quarter less time.
    """

    def __init__(self, db: Sqlite) -> None:
        super().__init__()
        self._db = db
        self._writes: dict[str, deque[_Job]] = {}
        self._reads: dict[str, deque[_Job]] = {}
        self._resting: dict[str, deque[_Job]] = {}
        self._scheduled = False

    async def run(self, work: Work, action: Callable[[], T], caller: str = "") -> T:
        if work in self._own_threads:
            return await super().run(work, action, caller)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        reads = self._resting if caller in self._resting else self._reads
        queues = self._writes if work is Work.WRITE else reads
        queues.setdefault(caller, deque()).append((action, future))
        self._schedule()
        return await future

    def _schedule(self) -> None:
        if not self._scheduled and (self._writes or self._reads):
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._run_pass)

    def _run_pass(self) -> None:
        self._scheduled = False
        if self._writes:
            self._run_writes()
        for caller in tuple(self._reads):
            self._run_reads(caller)
        self._schedule()

    def _run_writes(self) -> None:
        writes: list[_Job] = []
        for caller, jobs in tuple(self._writes.items()):
            writes += (jobs.popleft() for _ in range(min(len(jobs), _WRITES_PER_PASS)))
            if not jobs:
                del self._writes[caller]
        for (_, future), outcome in zip(writes, self._commit(writes), strict=True):
            _settle(future, outcome)

    def _run_reads(self, caller: str) -> None:
        jobs, began, cpu_began = self._reads.pop(caller), perf_counter(), thread_time()
        while jobs and perf_counter() - began < _READ_SECONDS_PER_PASS:
            action, future = jobs.popleft()
            _settle(future, _outcome(action))
        # The first also counts other programs' time, and on Windows the second is coarse.
        took = min(perf_counter() - began, thread_time() - cpu_began)
        if took > _LONG_READ_SECONDS:
            self._resting[caller] = jobs
            asyncio.get_running_loop().call_later(2 * took, self._end_rest, caller)
        elif jobs:
            self._reads[caller] = jobs

    def _end_rest(self, caller: str) -> None:
        if jobs := self._resting.pop(caller):
            self._reads[caller] = jobs
            self._schedule()

    def _commit(self, writes: list[_Job]) -> list[object]:
        outcomes = []
        try:
            with self._db.transaction():
                for action, _ in writes:
                    outcomes.append(outcome := _outcome(action))
                    if isinstance(outcome, StorageError):
                        raise outcome  # SQLite may have rolled back the others too
        except Exception as error:
            return [error] * len(writes)
        return outcomes


def _outcome(action: Callable[[], object]) -> object:
    try:
        return action()
    except Exception as error:
        return error


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
