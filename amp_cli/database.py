"""Opening amp's SQLite files: private, durable, migrated, and with errors a person can act on."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from amp_cli.errors import StorageError
from amp_cli.home import data_folder

BUSY_TIMEOUT_SECONDS = 10.0

Migrations = Sequence[Sequence[str]]
"""Each migration is a list of statements. The format version counts those applied."""

_NOT_WRITABLE = "Make it and its folder writable, or let amp out of its sandbox, then try again."
_HINTS = {
    sqlite3.SQLITE_FULL: "Free some disk space, then try again.",
    sqlite3.SQLITE_IOERR: "Check that the disk has free space, then try again.",
    sqlite3.SQLITE_READONLY: _NOT_WRITABLE,
    sqlite3.SQLITE_CANTOPEN: _NOT_WRITABLE,
    sqlite3.SQLITE_BUSY: "Another process is holding it. Try again when that one has finished.",
    sqlite3.SQLITE_CORRUPT: "The file is damaged. Restore it from a backup or move it aside.",
    sqlite3.SQLITE_NOTADB: "The file is damaged. Restore it from a backup or move it aside.",
}


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    """Turn trouble with the disk or the file into a StorageError. Faulty SQL stays a bug."""
    try:
        yield
    except OSError as error:
        full = error.errno == errno.ENOSPC
        raise StorageError(
            f"Cannot write {path}: {error.strerror}.",
            hint=_hint(sqlite3.SQLITE_FULL if full else sqlite3.SQLITE_READONLY, path),
        ) from error
    except sqlite3.DatabaseError as error:
        hint = _hint(getattr(error, "sqlite_errorcode", 0) & 0xFF, path)
        if hint is None:
            raise
        raise StorageError(f"Cannot use {path}: {error}.", hint=hint) from error


def _hint(code: int, path: Path) -> str | None:
    hint = _HINTS.get(code)
    if hint == _NOT_WRITABLE and path.is_relative_to(data_folder()):
        return "Set AMP_HOME to a writable folder, or let amp out of its sandbox, then try again."
    return hint


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock first, so that what the block reads stays true until it commits."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def connect(path: Path, migrations: Migrations) -> sqlite3.Connection:
    """Open or create a database in autocommit mode, and bring it up to date.

    Any thread may use the connection, one at a time.
    """
    with storage_errors(path):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        db = sqlite3.connect(
            path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")  # on macOS, fsync stops at the disk's own cache
            if _version(db) != len(migrations):
                _use_wal(db)
                _migrate(db, path, migrations)
        except BaseException:
            db.close()
            raise
    return db


class SqliteFile:
    """One connection, which any thread may use. A subclass has the queries."""

    def __init__(self, path: Path, migrations: Migrations) -> None:
        self.path = path
        self._db = connect(path, migrations)
        self._lock = RLock()

    def close(self) -> None:
        """Let go of the file."""
        with self._lock:
            self._db.close()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock, storage_errors(self.path):
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self, *, durable: bool) -> Iterator[sqlite3.Connection]:
        """Commit the block. Unless `durable`, a power cut may undo that."""
        with self._lock, storage_errors(self.path):
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with transaction(self._db):
                yield self._db


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _use_wal(db: sqlite3.Connection) -> None:
    # SQLite skips its busy handler when two processes switch a new file's journal mode at once.
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _migrate(db: sqlite3.Connection, path: Path, migrations: Migrations) -> None:
    with transaction(db):
        version = _version(db)
        if version > len(migrations):
            raise StorageError(
                f"{path} has format {version}, and this amp reads up to {len(migrations)}.",
                hint="Upgrade amp.",
            )
        for migration in migrations[version:]:
            for statement in migration:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def sync_folder(folder: Path) -> None:
    """Make a new name in a folder outlast a power cut, where the system has a way to."""
    with suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
