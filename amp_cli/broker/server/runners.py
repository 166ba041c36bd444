"""Where the server runs the broker's synchronous work, which depends on the database."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from amp_cli.broker.db import Sqlite
from amp_cli.broker.routes import Work
from amp_cli.errors import StorageError

T = TypeVar("T")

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

    Writes that arrive together share one commit, and so one wait for the disk. Nothing waits for
    company: a lone write commits on the loop's next pass. A batch runs without yielding, so no
    read ever sees a write that is not yet durable.
    """

    def __init__(self, db: Sqlite) -> None:
        super().__init__()
        self._db = db
        self._batch: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []

    async def run(self, work: Work, action: Callable[[], T]) -> T:
        if work is Work.READ:
            return action()
        if work is Work.SLOW:
            return await super().run(work, action)
        loop = asyncio.get_running_loop()
        if not self._batch:
            loop.call_soon(self._commit_batch)
        future: asyncio.Future[T] = loop.create_future()
        self._batch.append((action, future))
        return await future

    def _commit_batch(self) -> None:
        batch, self._batch = self._batch, []
        try:
            with self._db.transaction():
                outcomes = [_outcome(action) for action, _ in batch]
        except Exception as error:
            outcomes = [error] * len(batch)
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)


def _outcome(action: Callable[[], object]) -> object:
    try:
        return action()
    except StorageError:
        raise  # SQLite may have rolled back the whole batch
    except Exception as error:
        return error  # a bug fails only its own request
