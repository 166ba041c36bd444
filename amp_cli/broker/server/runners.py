"""Where the server runs the broker's synchronous work, which depends on the database."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from amp_cli.broker.db import Sqlite
from amp_cli.broker.routes import Work
from amp_cli.errors import StorageError

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any]]

DATABASE_THREADS = 8
PASSWORD_THREADS = 2


class ThreadRunner:
    """Runs work in threads, for a database that is reached over a network."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(DATABASE_THREADS, "amp-database")
        # Apart from the rest, so that a flood of logins cannot hold up a chat.
        self._slow_threads = ThreadPoolExecutor(PASSWORD_THREADS, "amp-password")

    async def run(self, work: Work, action: Callable[[], T]) -> T:
        """Return the action's result. What a write did is durable by then."""
        threads = self._slow_threads if work is Work.SLOW else self._threads
        return await asyncio.get_running_loop().run_in_executor(threads, action)

    def close(self) -> None:
        """Wait for the work in progress."""
        self._threads.shutdown(cancel_futures=True)
        self._slow_threads.shutdown(cancel_futures=True)


class SqliteRunner(ThreadRunner):
    """Runs work on the event loop, because a SQLite query costs less than a hop to a thread.

    What arrives together runs together, on the loop's next pass, so nothing waits for company.
    The writes share one commit, and so one wait for the disk. The reads follow that commit, so
    they never see what is not yet durable, and back to back they take a quarter less time.
    """

    def __init__(self, db: Sqlite) -> None:
        super().__init__()
        self._db = db
        self._writes: list[_Job] = []
        self._reads: list[_Job] = []

    async def run(self, work: Work, action: Callable[[], T]) -> T:
        if work is Work.SLOW:
            return await super().run(work, action)
        loop = asyncio.get_running_loop()
        if not (self._writes or self._reads):
            loop.call_soon(self._run_batch)
        future: asyncio.Future[T] = loop.create_future()
        (self._writes if work is Work.WRITE else self._reads).append((action, future))
        return await future

    def _run_batch(self) -> None:
        writes, reads, self._writes, self._reads = self._writes, self._reads, [], []
        outcomes = self._commit(writes) if writes else []
        outcomes += [_outcome(action) for action, _ in reads]
        for (_, future), outcome in zip(writes + reads, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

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
