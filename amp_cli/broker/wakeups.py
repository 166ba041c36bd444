"""Waking another process at once, with no daemon and no socket.

A process that waits for a channel keeps a named pipe in a shared folder, and one that changes the
channel writes a byte to it. A wake-up is only a hint to look at the database, so a waiter also
looks now and then, and looks often where there are no named pipes, as on Windows.
"""

import errno
import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from amp_cli.broker.transport import Pause

LOOK_EVERY_SECONDS = 0.5
LOOK_WITHOUT_PIPES_SECONDS = 0.03


class WakeupPipes:
    """The pipes in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def wake(self, channel_id: str | None) -> None:
        """End the pause of whoever waits for this channel."""
        if sys.platform == "win32" or channel_id is None:
            return
        with suppress(OSError):
            for pipe in self._folder.iterdir():
                # Opening every pipe, not only this channel's, clears those of killed processes.
                if pipe.suffix == ".pipe":
                    _write(pipe, b"!" if pipe.name.startswith(channel_id) else b"")

    @contextmanager
    def waiting(self, channel_id: str) -> Iterator[Pause]:
        """Yield a pause that a wake-up ends early, even one from before it began."""
        with ExitStack() as cleanup:
            pause: Pause = _pause_without_pipe
            with suppress(OSError):  # some file systems have no named pipes
                pause = self._pause_on_pipe(channel_id, cleanup)
            yield pause

    def _pause_on_pipe(self, channel_id: str, cleanup: ExitStack) -> Pause:
        if sys.platform == "win32":
            return _pause_without_pipe
        new = self._folder / f"{channel_id}-{os.urandom(8).hex()}"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        os.mkfifo(new, 0o600)
        reader = os.open(new, os.O_RDWR | os.O_NONBLOCK)
        cleanup.callback(os.close, reader)
        # Named only now that it has a reader, or a writer would take it for a dead one's.
        cleanup.callback(new.rename(new.with_suffix(".pipe")).unlink, missing_ok=True)
        poller = select.poll()
        poller.register(reader, select.POLLIN)

        def pause(seconds: float) -> None:
            if poller.poll(1000 * min(seconds, LOOK_EVERY_SECONDS)):
                os.read(reader, 4096)

        return pause


def _pause_without_pipe(seconds: float) -> None:
    time.sleep(min(seconds, LOOK_WITHOUT_PIPES_SECONDS))


def _write(pipe: Path, signal: bytes) -> None:
    try:
        with os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as writer:
            writer.write(signal)
    except OSError as error:
        if error.errno == errno.ENXIO:  # nobody reads it
            pipe.unlink(missing_ok=True)
