"""Reading the text files that people write, however their editor saved them."""

import json
from pathlib import Path

from amp_cli.errors import ConfigError

MAX_FILE_BYTES = 4 * 1024 * 1024


def decode(data: bytes, name: str, *, errors: str = "strict", encoding: str | None = None) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or else `encoding`."""
    try:
        return data.decode(encoding or json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{name} is not valid {error.encoding} text (at byte {error.start}).",
            hint="Save it as UTF-8.",
        ) from error


def read_text(path: Path, *, errors: str = "strict") -> str:
    """Return a file's text with its line endings as they are."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path}: {error.strerror}.", hint="Check the path and its permissions."
        ) from error
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(
            f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB.", hint="Use a smaller file."
        )
    return decode(data, str(path), errors=errors)
