"""Local copies of the files in messages, for chats and teams.

A copy is named by its hash and a tamed form of its name, so no sender chooses where it lands. Nor
can it become a file that some tool would act on by name, such as AGENTS.md or conftest.py.
"""

import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from amp_cli.atomic import privately
from amp_cli.database import storage_errors
from amp_cli.errors import StorageError, TooLarge, UsageError
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.protocol.wire import MAX_FILE_BYTES

MAX_NAME_BYTES = 120  # twenty such names must fit in one post
_BLOCK_BYTES = 1 << 20
# Windows has no executable bit: there a file's ending makes it a program.
_RUNS_ON_WINDOWS = (
    r"(?i)\.(exe|com|bat|cmd|scr|pif|lnk|url|msi|ms[cp]|hta|cpl|reg|vb[se]|jse?|ws[fh])$"
)


class Attachments:
    """One folder of copies, which is made when the first is added."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def placed(self, file: Attachment) -> Attachment:
        """Return a file with the path that its copy has here."""
        tame = re.sub(r"[^\w.-]", "_", shortened(re.split(r"[/\\]", file.name)[-1])).rstrip(".")
        if os.name == "nt" and re.search(_RUNS_ON_WINDOWS, tame):
            tame += ".data"
        return replace(file, path=str(self.folder / f"{file.sha256[:12]}-{tame or 'file'}"))

    def has(self, file: Attachment) -> bool:
        """Say whether the copy is here, and whole."""
        return is_intact(self.placed(file))

    def add_file(self, path: Path, name: str | None = None) -> Attachment:
        """Copy a file, so that what is checked, shown and sent cannot change in between."""
        check_source(path)
        with path.open("rb") as source:
            return self._add(shortened(name or path.name), source)

    def add_bytes(self, name: str, data: bytes) -> Attachment:
        """Keep bytes as a file."""
        return self._add(name, io.BytesIO(data))

    def take(self, file: Attachment, other: "Attachments") -> bool:
        """Move a copy here from another folder, and say whether that had it."""
        with storage_errors(self.folder):
            try:
                Path(other.placed(file).path).replace(self.placed(file).path)
            except FileNotFoundError:
                return False
        return True

    def make_folder(self) -> None:
        """Make the folder, for this user alone."""
        with storage_errors(self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def total_bytes(self) -> int:
        """Return the size of all the copies."""
        return sum(path.stat().st_size for path in self.folder.glob("[0-9a-f]*-*"))

    def keep_only(self, files: Iterable[Attachment]) -> None:
        """Delete every other copy."""
        wanted = {Path(self.placed(file).path) for file in files}
        if not wanted:
            shutil.rmtree(self.folder, ignore_errors=True)
        with storage_errors(self.folder):
            for path in set(self.folder.glob("*")) - wanted:
                path.unlink(missing_ok=True)

    def _add(self, name: str, source: BinaryIO) -> Attachment:
        self.make_folder()
        partial, digest, size = self.folder / f".{os.urandom(8).hex()}", hashlib.sha256(), 0
        with storage_errors(self.folder):
            try:
                with open(partial, "xb", opener=privately) as copy:
                    while block := source.read(_BLOCK_BYTES):
                        _check_size(name, size := size + len(block))  # a pipe has no size up front
                        digest.update(block)
                        copy.write(block)
                    copy.flush()
                    os.fsync(copy.fileno())
                file = self.placed(Attachment(name, size, digest.hexdigest()))
                partial.replace(file.path)
            finally:
                partial.unlink(missing_ok=True)
        return file


def check_source(path: Path) -> None:
    """Refuse a file that cannot be read, or is too large to be sent."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder.", hint="Pack it into one file, and send that.")
    if not os.access(path, os.R_OK):
        why = "permission denied" if os.path.exists(path) else "there is no such file"  # noqa: PTH110
        raise UsageError(f"Cannot read {path}: {why}.", hint="Check the path and its permissions.")
    _check_size(path.name, path.stat().st_size)


def is_intact(file: Attachment) -> bool:
    """Say whether a file's copy is there, with the bytes that it should have."""
    try:
        with Path(file.path).open("rb") as copy:
            return hashlib.file_digest(copy, "sha256").hexdigest() == file.sha256
    except OSError:
        return False


def intact_path(file: Attachment) -> Path:
    """Return the path of a file's copy, after checking its bytes."""
    if not is_intact(file):
        raise StorageError(
            f"The copy of {one_line(file.name)} in {file.path} has been changed or deleted.",
            hint="Put it back as it was, or have it sent again.",
        )
    return Path(file.path)


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLarge(
            f"{one_line(name)} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file.",
            hint="Compress it, or split it.",
        )


def shortened(name: str) -> str:
    """Return a name that is valid Unicode and short enough, keeping its ending."""
    data = re.sub(r'[\x00-\x1f"\\]', "_", name).encode(errors="replace")
    if len(data) > MAX_NAME_BYTES:
        data = data[: MAX_NAME_BYTES - 20] + data[-20:]
    return data.decode(errors="ignore")
