"""What the broker needs from a database, and the SQLite one."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from threading import RLock
from typing import Any

from amp_cli.broker.schema import MIGRATIONS
from amp_cli.database import connect, storage_errors
from amp_cli.errors import ConfigError

Row = tuple[Any, ...]
Statement = tuple[str, tuple[object, ...]]

ChangeListener = Callable[[str | None], None]
"""Told the id of a channel that changed, or None when any may have. Called from any thread."""

CACHE_KIB = 32 * 1024  # SQLite's own 2 MiB cannot hold the busy part of a large database
_QUICK_REWRITE_BYTES = 200 * 10**6


class Database(ABC):
    """A migrated database that any thread may use. Trouble with it is a StorageError."""

    def __init__(self) -> None:
        self.listeners: set[ChangeListener] = set()

    @abstractmethod
    def run(self, sql: str, *values: object) -> Sequence[Row]:
        """Run one statement with `?` placeholders and return its rows."""

    @abstractmethod
    def transaction(self, *, durable: bool = True) -> AbstractContextManager[None]:
        """Commit the block, or none of it. Unless `durable`, a power cut may undo the commit."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Keep out every other transaction that locks this name, until this one ends."""

    @abstractmethod
    def announce(self, channel_id: str) -> None:
        """Tell the listeners about this channel once the transaction has committed."""

    @abstractmethod
    def close(self) -> None:
        """Release the connections."""

    def prefetched(
        self, queries: Iterable[Statement], locks: Iterable[str] = ()
    ) -> AbstractContextManager[None]:
        """Say what a block will lock and then ask, in case doing it all at once is quicker."""
        return nullcontext()

    def compact(self) -> None:  # noqa: B027
        """Let go of what was deleted, if the database does not do that by itself."""

    def start_listening(self) -> None:  # noqa: B027
        """Have other processes' announcements reach the listeners, if the database sends them."""

    def notice_other_processes(self) -> None:  # noqa: B027
        """Look for other processes' changes, if the database does not send them."""

    def tell_listeners(self, channel_id: str | None) -> None:
        """Call every listener now."""
        for listener in tuple(self.listeners):
            listener(channel_id)


class Sqlite(Database):
    """One connection to a file or, without a path, to memory. Transactions nest."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.path = path
        self._db = connect(path, MIGRATIONS) if path else _in_memory()
        self._mutex = RLock()
        self._announced: list[str] = []
        self._data_version = self.run("PRAGMA data_version")
        self.run(f"PRAGMA cache_size = -{CACHE_KIB}")
        self.run("PRAGMA secure_delete = ON")  # or an erased chat could be read from the free pages

    def run(self, sql: str, *values: object) -> Sequence[Row]:
        with self._mutex:
            try:
                return self._db.execute(sql, values).fetchall()
            except sqlite3.DatabaseError:
                with storage_errors(self.path or Path(":memory:")):
                    raise

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        with self._mutex:
            if self._db.in_transaction:
                yield from self._block("SAVEPOINT p", "RELEASE p", "ROLLBACK TO p", "RELEASE p")
                return
            if not durable:
                self.run("PRAGMA synchronous = NORMAL")
            try:
                yield from self._block("BEGIN IMMEDIATE", "COMMIT", "ROLLBACK")
            finally:
                announced, self._announced = self._announced, []
                if not durable:
                    self.run("PRAGMA synchronous = FULL")
        for channel_id in announced:
            self.tell_listeners(channel_id)

    def _block(self, begin: str, commit: str, *rollback: str) -> Iterator[None]:
        self.run(begin)
        try:
            yield
            self.run(commit)
        except BaseException:
            # After some failures, such as a full disk, SQLite has already rolled back.
            if self._db.in_transaction:
                for statement in rollback:
                    self.run(statement)
            raise

    def lock(self, name: str) -> None:
        """Do nothing: a transaction already holds SQLite's one write lock."""

    def announce(self, channel_id: str) -> None:
        self._announced.append(channel_id)

    def compact(self) -> None:
        """Shrink the file, unless rewriting it would hold up a running broker for long."""
        page_bytes, pages, free = (
            self.run(f"PRAGMA {name}")[0][0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        if free and (pages - free) * page_bytes < _QUICK_REWRITE_BYTES:
            self.run("VACUUM")
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def notice_other_processes(self) -> None:
        """Tell the listeners if another process has written to the file since the last call."""
        with self._mutex:
            before, self._data_version = self._data_version, self.run("PRAGMA data_version")
            if before != self._data_version:
                self.tell_listeners(None)

    def close(self) -> None:
        with self._mutex:
            self._db.close()


def refuse_foreign_file(path: Path) -> None:
    """Keep migrations from adding our tables to, say, the stock broker's database."""
    with storage_errors(path):
        if not path.exists():
            return
        with closing(sqlite3.connect(path)) as db:
            names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if names and "open_channels" not in names:
        raise ConfigError(
            f"{path} is not the database of an amp broker.", hint="Give --db a new file's path."
        )


def _in_memory() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    for migration in MIGRATIONS:
        for statement in migration:
            db.execute(statement)
    return db
