"""What people hand a command besides flags: a text, an invite, a length of time."""

import re
import sys
from pathlib import Path

from amp_cli.cli.terminal import Terminal, decode_input, has_person
from amp_cli.errors import TooLarge, UsageError
from amp_cli.protocol.invite import MAX_PASTE_CHARS, holds_token
from amp_cli.workdir.textfile import MAX_FILE_BYTES, read_text

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def text(what: str, argument: str | None, file: Path | None = None) -> str:
    """Return the argument, the file's text, or all of stdin, exactly as it is."""
    if argument is not None and file is not None:
        raise UsageError(f"The {what} was given twice.", hint="Give the text or --file, not both.")
    if file is not None and str(file) != "-":
        return read_text(file)
    if argument not in (None, "-"):
        return str(argument)
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError(f"The {what} is missing.", hint="Give it in quotes, or pipe it in.")
    data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"The {what} is over {MAX_FILE_BYTES:,} bytes.", hint="Shorten it.")
    return decode_input(data)


def invite(words: list[str]) -> str:
    """Return the pasted invite, asking for it if a shell dropped an unquoted `#token`."""
    if words and words != ["-"]:
        return " ".join(words)
    if has_person():
        with Terminal() as terminal:
            return terminal.ask("Paste the token or link (a shell drops an unquoted #token):")
    data = b""
    if sys.stdin and not sys.stdin.isatty():
        # The writer may be a running `amp startchat`, which does not close the pipe.
        while chunk := sys.stdin.buffer.read1(MAX_PASTE_CHARS):  # type: ignore[union-attr]
            data += chunk
            line_ended = chunk.endswith(b"\n")
            if len(data) > MAX_PASTE_CHARS or (line_ended and holds_token(data.decode("latin-1"))):
                break
    if not data.strip():
        raise UsageError(
            "No token was given. A shell takes an unquoted #token for a comment, and drops it.",
            hint="Leave out the #, as in `amp joinchat TOKEN`, or put it in quotes.",
        )
    return decode_input(data)


def seconds(duration: str) -> int:
    """Read `90`, `90s`, `45m`, `2h` or `1d`."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(|s|m|min|h|d)", duration.strip().lower())
    total = round(float(found[1]) * _UNIT_SECONDS[found[2]]) if found else 0
    if total < 1:
        raise UsageError(f"{duration!r} is not a length of time.", hint="Write 90s, 45m or 2h.")
    return total
