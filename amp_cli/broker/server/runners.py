"""Where and when the server runs the broker's synchronous work.

What arrives together runs together, on the event loop's next pass, so nothing waits for company.
Callers take turns: however many connections one opens, it gets one caller's share of a pass.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from time import perf_counter, thread_time
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from amp_cli.broker.db import Database, Sqlite
from amp_cli.broker.routes import RoutedRequest, Work
from amp_cli.errors import StorageError

T = TypeVar("T")
B = TypeVar("B")

THREADS_PER_CALLER = 4
PASSWORD_THREADS = 2
UPLOAD_THREADS = 2
SCAN_THREADS = 2
# Only for PostgreSQL.
READ_BATCHES = 3
WRITE_BATCHES = 2
LONE_WRITE_THREADS = 5

_JOBS_PER_TURN = 32
_LONG_TURN_SECONDS = 0.002  # after one of these, the caller's reads wait twice as long as it took
_WRITES_PER_COMMIT = 60  # PostgreSQL slows down past 64 savepoints


class _Job(NamedTuple):
    action: Callable[[], Any]
    call: RoutedRequest | None
    future: asyncio.Future[Any]


_Jobs = dict[str, list[_Job]]
"""By caller, oldest first."""

_Turns = dict[str, tuple[list[object], float]]
"""By caller, the outcomes of its first jobs and the seconds of CPU time that they took."""


class BatchRunner:
    """Runs reads and writes in batches. Use it only from the event loop.

    The writes of a batch share one commit, and so one wait for the disk. On SQLite batches run on
    the loop, because a query costs less than a hop to a thread. On PostgreSQL a batch shares one
    hop, and one round trip for its first queries.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._is_local = isinstance(db, Sqlite)
        self._read_seconds_per_turn = 0.0004 if self._is_local else 0.0015
        # Apart from the rest, so that a flood of logins, uploads or searches cannot hold up a chat.
        self._own_threads = {
            Work.SLOW: ThreadPoolExecutor(PASSWORD_THREADS, "amp-password"),
            Work.UPLOAD: ThreadPoolExecutor(UPLOAD_THREADS, "amp-upload"),
            Work.SCAN: ThreadPoolExecutor(SCAN_THREADS, "amp-scan"),
        }
        self._batch_threads = ThreadPoolExecutor(READ_BATCHES + WRITE_BATCHES, "amp-batch")
        self._write_threads = ThreadPoolExecutor(LONE_WRITE_THREADS, "amp-write")
        self._room = {Work.READ: READ_BATCHES, Work.WRITE: WRITE_BATCHES}
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._writes: _Jobs = {}
        self._reads: _Jobs = {}
        self._later_reads: _Jobs = {}  # of callers whose last turn is not over
        self._scheduled = self._closed = False

    async def run(
        self,
        work: Work,
        action: Callable[[], T],
        caller: str = "",
        call: RoutedRequest | None = None,
    ) -> T:
        """Return the result of an action, which answers `call`. A write is durable by then."""
        if threads := self._own_threads.get(work):
            return await self._in_thread(threads, action, caller)
        if work is Work.READ:
            queues = self._later_reads if caller in self._later_reads else self._reads
        elif self._is_local or (call and call.only_lock()):
            queues = self._writes
        else:
            return await self._in_thread(self._write_threads, action, caller)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        queues.setdefault(caller, []).append(_Job(action, call, future))
        self._schedule()
        return await future

    def close(self) -> None:
        """Wait for the work in progress."""
        self._closed = True
        for threads in (self._batch_threads, self._write_threads, *self._own_threads.values()):
            threads.shutdown(cancel_futures=True)

    async def _in_thread(self, threads: Executor, action: Callable[[], T], caller: str) -> T:
        share = self._shares.get(caller)
        if share is None:
            share = self._shares[caller] = asyncio.Semaphore(THREADS_PER_CALLER)
        async with share:
            return await asyncio.get_running_loop().run_in_executor(threads, action)

    def _schedule(self) -> None:
        if not self._scheduled and (self._writes or self._reads):
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._run_pass)

    def _run_pass(self) -> None:
        self._scheduled = False
        if self._closed:
            return
        if self._writes and self._room[Work.WRITE]:
            self._start(Work.WRITE, self._next_writes(), self._commit, _settle)
        if self._reads and self._room[Work.READ]:
            reads, self._reads = self._reads, {}
            self._later_reads |= {caller: jobs[_JOBS_PER_TURN:] for caller, jobs in reads.items()}
            reads = {caller: jobs[:_JOBS_PER_TURN] for caller, jobs in reads.items()}
            self._start(Work.READ, reads, self._read, self._end_reads)

    def _start(
        self, work: Work, batch: B, run: Callable[[B], T], end: Callable[[B, T], None]
    ) -> None:
        def finish(outcomes: T) -> None:
            self._room[work] += 1
            end(batch, outcomes)
            self._schedule()

        def returned(thread: asyncio.Future[T]) -> None:
            if not thread.cancelled():
                finish(thread.result())

        self._room[work] -= 1
        if self._is_local:
            finish(run(batch))
        else:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(self._batch_threads, run, batch).add_done_callback(returned)

    def _next_writes(self) -> list[_Job]:
        writes: list[_Job] = []
        while self._writes and len(writes) < _WRITES_PER_COMMIT:
            jobs = self._writes.pop(caller := next(iter(self._writes)))
            writes.append(jobs.pop(0))
            if jobs:
                self._writes[caller] = jobs  # at the back
        return writes

    def _commit(self, writes: list[_Job]) -> list[object]:
        calls, outcomes = [job.call for job in writes if job.call], []
        queries = (query for call in calls for query in call.first_queries())
        locks = (name for call in calls if (name := call.only_lock()))
        try:
            with self._db.transaction(), self._db.prefetched(queries, locks):
                for job in writes:
                    outcomes.append(outcome := _outcome(job.action))
                    if isinstance(outcome, StorageError):
                        raise outcome  # the database may have rolled back the others too
        except Exception as error:
            return [error] * len(writes)
        return outcomes

    def _read(self, reads: _Jobs) -> _Turns:
        calls = (job.call for jobs in reads.values() for job in jobs if job.call)
        try:
            with self._db.prefetched(query for call in calls for query in call.first_queries()):
                return {caller: self._take_turn(jobs) for caller, jobs in reads.items()}
        except Exception as error:
            return {caller: ([error] * len(jobs), 0) for caller, jobs in reads.items()}

    def _take_turn(self, jobs: list[_Job]) -> tuple[list[object], float]:
        outcomes, began, cpu_began = [], perf_counter(), thread_time()
        for job in jobs:
            outcomes.append(_outcome(job.action))
            if perf_counter() - began > self._read_seconds_per_turn:
                break
        # The first also counts waiting, and on Windows the second is coarse.
        return outcomes, min(perf_counter() - began, thread_time() - cpu_began)

    def _end_reads(self, reads: _Jobs, turns: _Turns) -> None:
        for caller, (outcomes, seconds) in turns.items():
            _settle(reads[caller], outcomes)
            self._later_reads[caller][:0] = reads[caller][len(outcomes) :]
            if seconds > _LONG_TURN_SECONDS:
                asyncio.get_running_loop().call_later(2 * seconds, self._end_turn, caller)
            else:
                self._end_turn(caller)

    def _end_turn(self, caller: str) -> None:
        if jobs := self._later_reads.pop(caller):
            self._reads[caller] = jobs
            self._schedule()


def _outcome(action: Callable[[], object]) -> object:
    try:
        return action()
    except Exception as error:
        return error


def _settle(jobs: list[_Job], outcomes: list[object]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=False):
        if job.future.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
