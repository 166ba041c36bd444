"""One speaker per seat. The system frees the lock when its process dies, however it dies."""

from pathlib import Path
from typing import TYPE_CHECKING

from amp_cli.database import storage_errors
from amp_cli.errors import SeatBusy
from amp_cli.workdir.folders import STATE_FOLDER

if TYPE_CHECKING:
    from filelock import BaseFileLock


class SeatLock:
    """Held by a loop for its whole run, and by a single send. Its holder may enter it again."""

    def __init__(self, workdir: Path, chat_id: str) -> None:
        self._chat_id = chat_id
        self._path = workdir / STATE_FOLDER / "locks" / chat_id
        self._lock: BaseFileLock | None = None

    def __enter__(self) -> None:
        from filelock import FileLock, Timeout  # commands that only read never need it

        self._lock = self._lock or FileLock(self._path, blocking=False, thread_local=False)
        with storage_errors(self._path):
            try:
                self._lock.acquire()
            except Timeout as error:
                raise SeatBusy(
                    f"Another amp is already speaking in chat {self._chat_id}.",
                    hint="Stop that one first.",
                    cli_hint=f"Stop that one first, or look with "
                    f"`amp status --chat {self._chat_id}`.",
                ) from error

    def __exit__(self, *exception: object) -> None:
        assert self._lock
        self._lock.release()
