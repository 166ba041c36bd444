"""Reading the text files that people write, however their editor saved them."""

import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from amp_cli.errors import ConfigError

MAX_FILE_BYTES = 4 * 1024 * 1024


class NotText(ConfigError):
    """A file holds NUL, which text never does and other files nearly always do."""


def decode(data: bytes, name: str, *, errors: str = "strict", encoding: str | None = None) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, or else `encoding`."""
    try:
        return data.decode(encoding or json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{name} is not valid {error.encoding} text (at byte {error.start}).",
            hint="Save it as UTF-8.",
        ) from error


def decode_file(data: bytes, name: str, *, errors: str = "strict") -> str:
    """Decode a file's content, and refuse one that is not text throughout."""
    if b"\0" not in data:
        return decode(data, name, errors=errors)
    # A line in UTF-8 that was added to UTF-16 would decode too, as other characters.
    ends_in_utf8 = data.endswith(b"\n") and not data.endswith(b"\0\n")
    with suppress(ConfigError):
        if not ends_in_utf8 and "\0" not in (text := decode(data, name, errors=errors)):
            return text
    if not data.startswith((b"\xff\xfe", b"\xfe\xff")) and (
        re.search(rb"[\1-\7]|\0{4}", data) or not re.search(rb"[ -~]\0[\t-~]\0", data)
    ):
        raise NotText(f"{name} is not text.", hint="Use a text file.")
    raise NotText(
        f"{name} is not text, or only part of it is UTF-16, as after PowerShell's `>>`.",
        hint="Use a text file, and save all of it as UTF-8.",
    )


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
    return decode_file(data, str(path), errors=errors)


def plain_newlines(text: str) -> str:
    """Return `text` with every line ending as a line feed."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str) -> Any:
    """Parse JSON that a person wrote. A ValueError says what is wrong with it, and where."""
    try:
        return json.loads(text, object_pairs_hook=without_repeats, parse_constant=_no_constant)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 1]
        what = f"line {error.lineno}, column {error.colno}"
        if not text.strip():
            what = "it is empty"
        elif not found.isascii():  # curly quotes and no-break spaces look right in an editor
            what += f" has a {unicodedata.name(found, 'stray character').lower()}"
        elif text.startswith(("//", "/*", "#", "```"), error.pos):
            what += " has a comment or a code fence"
        elif found in ("}", "]") and text[: error.pos].rstrip().endswith(","):
            what += " comes after a comma too many"
        else:
            what += f": {error.msg.removesuffix(' at')}"
        raise ValueError(what) from error


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make an object of its fields, and raise ValueError if one comes twice."""
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"one object has {name[:60]!r} twice")
        result[name] = value
    return result


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
