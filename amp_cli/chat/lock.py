"""One speaker per seat. The system frees the lock when its process dies, however it dies."""

from pathlib import Path

from amp_cli.errors import SeatBusy
from amp_cli.lock import FileLock
from amp_cli.workdir.folders import STATE_FOLDER


class SeatLock:
    """Held by a loop for its whole run, and by a single send. Its holder may enter it again."""

    def __init__(self, workdir: Path, chat_id: str) -> None:
        self._chat_id = chat_id
        self._lock = FileLock(workdir / STATE_FOLDER / "locks" / chat_id)

    def __enter__(self) -> None:
        if not self._lock.acquire():
            raise SeatBusy(
                f"Another amp is already speaking in chat {self._chat_id}.",
                hint="Stop that one first.",
                cli_hint=f"Stop that one first, or look with `amp status --chat {self._chat_id}`.",
            )

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
