"""Which runners are alive. Each holds a file lock, which the system frees however it ends."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from amp_cli.database import storage_errors
from amp_cli.lock import FileLock

if TYPE_CHECKING:
    from amp_cli.team.store import TeamStore

_NEW_SECONDS = 60


def _lock(team_file: Path, runner: str) -> FileLock:
    return FileLock(team_file.with_name("team-runners") / f"{runner}.lock")


def _remove(lock: FileLock) -> None:
    lock.release()
    with suppress(OSError):  # on Windows, another process may be looking at it
        lock.path.unlink()


class RunnerLock:
    """The proof that one runner is alive."""

    def __init__(self, team_file: Path) -> None:
        self.runner = f"{os.getpid()}-{os.urandom(6).hex()}"
        self._lock = _lock(team_file, self.runner)
        with storage_errors(team_file.parent):
            self._lock.acquire()
            for path in self._lock.path.parent.glob("*.lock"):
                # Clear up after killed runners. A new file may be about to be locked.
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _NEW_SECONDS:
                        is_alive(team_file, path.stem)

    def end(self) -> None:
        """Let other runners take over."""
        _remove(self._lock)


def is_alive(team_file: Path, runner: str) -> bool:
    """Say whether this runner is still there, and clear up after it if it is not."""
    lock = _lock(team_file, runner)
    if not lock.acquire():
        return True
    _remove(lock)
    return False


def started_this_process(team_file: Path, runner: str) -> bool:
    """Say whether this process descends from the runner's."""
    import psutil

    ancestors = {str(parent.pid) for parent in psutil.Process().parents()}
    return runner.partition("-")[0] in ancestors and is_alive(team_file, runner)


def schedulers(store: "TeamStore") -> list[str]:
    """Return the living runners that fire schedules."""
    return [one for one in store.setting("schedulers") or () if is_alive(store.path, one)]
