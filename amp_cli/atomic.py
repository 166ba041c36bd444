"""Writing a file so that a reader, or a crash, finds all of the old content or all of the new."""

import os
from pathlib import Path
from typing import BinaryIO


def privately(name: str, flags: int) -> int:
    """An `opener` for `open`, with which a new file is this user's alone."""
    return os.open(name, flags, 0o600)


def write_file(path: Path, data: bytes | BinaryIO, *, private: bool = False) -> None:
    """Put `data` at `path`, keeping its permissions. A link there is replaced, not followed."""
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}")
    try:
        with open(partial, "xb", opener=privately if private else None) as file:
            if not private and path.is_file():
                partial.chmod(path.stat().st_mode)
            if isinstance(data, bytes):
                file.write(data)
            else:
                file.writelines(iter(lambda: data.read(1 << 20), b""))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
