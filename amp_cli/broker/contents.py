"""Where the bytes of files are kept: in a folder beside a SQLite file, or else in a table.

SQLite writes a large value twice, under its one write lock, so every chat would wait for every
upload. PostgreSQL's processes may share no disk, and the fake has none.
"""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from amp_cli.broker.db import Database, Sqlite
from amp_cli.database import storage_errors, sync_folder

BLOCK_BYTES = 256 * 1024
_SMALL_ROW_BYTES = 16 * 1024


class Contents(ABC):
    """The bytes of each upload, by its id."""

    @abstractmethod
    def append(self, file_id: str, offset: int, data: bytes) -> None:
        """Add bytes after the first `offset`. Call it in the transaction that counts them."""

    @abstractmethod
    def read(self, file_id: str, offset: int) -> bytes:
        """Return up to a block from this offset, and nothing if the bytes are not there."""

    @abstractmethod
    def erase(self, file_id: str) -> None:
        """Delete whatever there is."""

    def sync(self, file_id: str) -> None:  # noqa: B027
        """Put the bytes on disk, if the next durable commit would not."""


def contents_of(db: Database) -> Contents:
    """Return the place that goes with this database."""
    if isinstance(db, Sqlite) and db.path:
        # As with SQLite's own log, every link to the file must lead to the same place.
        return _InFolder(Path(f"{db.path.resolve()}-files"))
    return _InTable(db)


class _InFolder(Contents):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def append(self, file_id: str, offset: int, data: bytes) -> None:
        with storage_errors(self._folder):
            if not offset:
                self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(self._folder / file_id, "r+b", opener=_creating) as file:
                file.seek(offset)
                file.write(data)

    def read(self, file_id: str, offset: int) -> bytes:
        with storage_errors(self._folder):
            try:
                with (self._folder / file_id).open("rb", buffering=0) as file:
                    file.seek(offset)
                    return file.read(BLOCK_BYTES)
            except FileNotFoundError:
                return b""

    def erase(self, file_id: str) -> None:
        with storage_errors(self._folder):
            (self._folder / file_id).unlink(missing_ok=True)

    def sync(self, file_id: str) -> None:
        with storage_errors(self._folder):
            with (self._folder / file_id).open("r+b") as file:
                os.fsync(file.fileno())  # on macOS, the next commit empties the disk's cache
            sync_folder(self._folder)
            sync_folder(self._folder.parent)


def _creating(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_CREAT, 0o600)


class _InTable(Contents):
    def __init__(self, db: Database) -> None:
        self._run = db.run

    def append(self, file_id: str, offset: int, data: bytes) -> None:
        # Or an upload in tiny parts would take far more room than it is charged for.
        for start, before in self._run(
            """DELETE FROM file_blocks WHERE file_id = ? AND start > ? AND length(data) < ?
               RETURNING start, data""",
            file_id,
            offset - _SMALL_ROW_BYTES,
            _SMALL_ROW_BYTES,
        ):
            offset, data = start, before + data
        for at in range(0, len(data), BLOCK_BYTES):
            sql = "INSERT INTO file_blocks (file_id, start, data) VALUES (?, ?, ?)"
            self._run(sql, file_id, offset + at, data[at : at + BLOCK_BYTES])

    def read(self, file_id: str, offset: int) -> bytes:
        rows = self._run(
            """SELECT start, data FROM file_blocks WHERE file_id = ? AND start <= ?
               ORDER BY start DESC LIMIT 1""",
            file_id,
            offset,
        )
        return rows[0][1][offset - rows[0][0] :] if rows else b""

    def erase(self, file_id: str) -> None:
        self._run("DELETE FROM file_blocks WHERE file_id = ?", file_id)
