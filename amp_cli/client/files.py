"""Moving a file to and from a broker, in bounded memory and from wherever the last try stopped.

Only a stall uses up the client's patience: each step that moves bytes starts it again.
"""

import hashlib
import os
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

from amp_cli.client.api import BrokerClient
from amp_cli.client.errors import FileUnavailable, HttpRefusal, NoRoom, WrongHash
from amp_cli.client.retry import Trouble
from amp_cli.database import storage_errors, sync_folder
from amp_cli.errors import BrokerError, Refused, TooLarge
from amp_cli.protocol.wire import Uploaded

__all__ = ["FileUnavailable", "Progress", "download", "upload"]

Progress = Callable[[int], None]
"""Told how many bytes have been moved so far."""

# A part should take a few seconds at most, however slow the link: that is how long a stop waits,
# and how much a dropped connection wastes.
_SMALLEST_PART_BYTES = 4 * 1024
_FIRST_PART_BYTES = 64 * 1024
_LARGEST_PART_BYTES = 1024 * 1024  # what nginx lets through by default
_QUICK_PART_SECONDS = 0.75
_SLOW_PART_SECONDS = 4.0
_MOST_SETBACKS = 3  # after a power cut, a broker may have less than it said


def upload(client: BrokerClient, token: str, sha256: str, path: Path, progress: Progress) -> None:
    """Return once the broker has the file on disk, and has checked it against the hash."""
    try:
        with path.open("rb") as file:
            # A second try, as the broker may have held damaged parts from before a power cut.
            for _ in range(2):
                if _Upload(client, token, sha256, file).run(progress):
                    return
                file.seek(0)
                if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                    raise Refused(
                        f"{path} has changed since it was attached.", hint="Attach it again."
                    )
    except NoRoom as error:
        raise TooLarge(error.message, hint="Send a smaller file, or go on without it.") from error
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.", hint="Attach it again.") from error
    raise BrokerError(
        f"{path.name} arrived damaged at {client.link.url}, twice.",
        hint="Check for a proxy that changes uploads, or tell whoever runs the broker.",
    )


class _Upload:
    def __init__(self, client: BrokerClient, token: str, sha256: str, file: BufferedIOBase) -> None:
        self._client, self._token, self._sha256, self._file = client, token, sha256, file
        self._size = os.fstat(file.fileno()).st_size
        self._offset = self._setbacks = 0
        self._part_bytes, self._largest_bytes = _FIRST_PART_BYTES, _LARGEST_PART_BYTES

    def run(self, progress: Progress) -> bool:
        """Send what the broker lacks. Return whether the hash matched."""
        patience = self._client.link.patience
        while True:
            try:
                answer = patience.persist(self._send_part)
            except WrongHash:
                return False
            except HttpRefusal as refusal:
                if refusal.status != 413 or self._part_bytes == _SMALLEST_PART_BYTES:
                    raise
                self._largest_bytes = self._part_bytes // 2  # a proxy wants smaller parts
                self._resize(1)
                continue
            if answer is None:
                return False
            progress(answer.stored)
            if answer.complete:
                return True

    def _send_part(self) -> Uploaded | None:
        """Send one part, or return None if the file has shrunk."""
        self._client.link.patience.sleep(0)
        self._file.seek(self._offset)
        wanted = min(self._part_bytes, self._size - self._offset)
        data = self._file.read(wanted)
        if len(data) < wanted:
            return None
        began = time.monotonic()
        try:
            answer = self._client.put_part(
                self._token, self._sha256, self._size, self._offset, data
            )
        except Trouble:
            self._resize(1 / 4)
            raise
        seconds = time.monotonic() - began
        if seconds < _QUICK_PART_SECONDS:
            self._resize(4)
        elif seconds > _SLOW_PART_SECONDS:
            self._resize(1 / 2)
        before, self._offset = self._offset, max(0, min(answer.stored, self._size))
        if self._offset <= before and not answer.complete:
            self._setbacks += 1
            if self._setbacks > _MOST_SETBACKS:
                raise BrokerError(
                    f"The broker at {self._client.link.url} does not keep the parts of an upload.",
                    hint="Try again. If it lasts, tell whoever runs the broker.",
                )
        return answer

    def _resize(self, factor: float) -> None:
        wanted = int(self._part_bytes * factor)
        self._part_bytes = max(_SMALLEST_PART_BYTES, min(wanted, self._largest_bytes))


def download(
    client: BrokerClient, token: str, sha256: str, size: int, path: Path, progress: Progress
) -> None:
    """Put the checked file at `path`. The caller has made its folder, and keeps others out."""
    partial = path.with_name(f".{sha256}.part")
    try:
        with storage_errors(path):
            with open(partial, "a+b", opener=_private) as file:
                resumed = file.tell() > 0
                while _fill(client, token, sha256, size, file, progress) != sha256:
                    if not resumed:
                        raise _not_as_named()
                    resumed = False  # a crash may have damaged what was already there
                    file.truncate(0)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            sync_folder(path.parent)
    except FileUnavailable:
        partial.unlink(missing_ok=True)
        raise


def _private(name: str, flags: int) -> int:
    return os.open(name, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


def _fill(
    client: BrokerClient,
    token: str,
    sha256: str,
    size: int,
    file: BufferedIOBase,
    progress: Progress,
) -> str | None:
    """Add what the partial file lacks. Return its hash, or None if it was too long already."""
    patience = client.link.patience
    file.seek(0)
    found = hashlib.file_digest(file, "sha256")
    have = file.tell()

    def connect() -> tuple[bytes, Generator[bytes, None, None]]:
        patience.sleep(0)
        rest = client.read_file(token, sha256, have)
        try:
            return next(rest, b""), rest
        except HttpRefusal as refusal:
            if refusal.status in (404, 416):  # a broker with no files, or a shorter file
                raise _not_as_named() from refusal
            raise

    while have < size:
        first, rest = patience.persist(connect)
        with suppress(Trouble), closing(rest):
            for piece in chain([first], rest):
                if not piece or have + len(piece) > size:
                    raise _not_as_named()
                found.update(piece)
                have += file.write(piece)
                progress(have)
    progress(min(have, size))
    return found.hexdigest() if have == size else None


def _not_as_named() -> FileUnavailable:
    return FileUnavailable("The broker has no file with the size and hash that were named.")
