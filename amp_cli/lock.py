"""A lock between processes, which the system frees when its holder ends, however it ends.

It is SQLite's write lock on an empty file. That works wherever amp's databases do, and costs no
import, where filelock would add a tenth to the time of `amp send`.
"""

import sqlite3
from pathlib import Path

from amp_cli.database import storage_errors


class FileLock:
    """One holder's hold on a path. It may take the lock again, and must release it as often."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._depth = 0

    def __enter__(self) -> None:
        while not self.acquire(wait_seconds=0.2):  # SQLite's own wait is deaf to Ctrl-C
            pass

    def __exit__(self, *exception: object) -> None:
        self.release()

    def acquire(self, wait_seconds: float = 0) -> bool:
        """Take the lock, and say whether that worked."""
        with storage_errors(self.path):
            if self._db is None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                db = sqlite3.connect(self.path, timeout=wait_seconds, check_same_thread=False)
                try:
                    db.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
                except sqlite3.Error as error:
                    db.close()
                    if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                        return False
                    raise
                self._db = db
        self._depth += 1
        return True

    def release(self) -> None:
        """Give up one hold."""
        self._depth = max(self._depth - 1, 0)
        if self._db and not self._depth:
            self._db.close()
            self._db = None
