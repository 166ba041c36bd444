"""What people hand a command besides flags: a text or a length of time."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from threading import Thread

from amp_cli.cli import output
from amp_cli.cli.terminal import decode_input
from amp_cli.errors import TooLarge, UsageError
from amp_cli.trust import check_link
from amp_cli.workdir.textfile import MAX_FILE_BYTES, NotText, read_text

PIPE_SECONDS = 1.0
SECONDS = {
    spelling: seconds
    for unit, seconds in (
        ("second", 1),
        ("minute", 60),
        ("hour", 3600),
        ("day", 86_400),
        ("week", 604_800),
    )
    for spelling in (unit[0], unit[:3], unit, f"{unit}s")
}


def text(
    what: str, argument: str | None, file: Path | None = None, *, optional: bool = False
) -> str:
    """Return the argument, the file's text, or all of stdin, exactly as it is."""
    if argument is not None and file is not None:
        raise UsageError(f"The {what} was given twice.", hint="Give the text or --file, not both.")
    if file is not None and str(file) != "-":
        check_link(Path.cwd(), file)
        try:
            return read_text(file)
        except NotText as error:
            if what in ("message", "prompt"):
                error.add_hint("", "To send it as a file, give --attach in place of --file.")
            raise
    if argument not in (None, "-"):
        return str(argument)
    at_hand = sys.stdin is not None and not output.is_terminal(sys.stdin)
    first = b""
    if optional and not (argument or file) and not (first := _first_bytes() if at_hand else b""):
        return ""
    if not at_hand:
        raise UsageError(f"The {what} is missing.", hint="Give it in quotes, or pipe it in.")
    data = first + sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"The {what} is over {MAX_FILE_BYTES:,} bytes.", hint="Shorten it.")
    return decode_input(data)


def _first_bytes() -> bytes:
    """Return what stdin brings soon. A caller with no text to give may leave its pipe open."""
    source, got = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), list[bytes]()
    # Unbuffered, as Python cannot exit while a thread holds the buffer's lock.
    reader = Thread(target=lambda: got.append(source.read(1)), daemon=True)
    reader.start()
    reader.join(PIPE_SECONDS)
    if not got:
        output.note("No text came on stdin, so there is none. To wait for it, give - as the text.")
    return b"".join(got)


def amount(text: str, units: Mapping[str, int], flag: str, examples: str) -> float:
    """Read a number and one of these units, such as `45m` or `1.5 GB`."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if found and (found[2] in units or found[0] == "0"):
        return float(found[1]) * units.get(found[2], 0)
    raise UsageError(f"{flag} needs a number and a unit.", hint=f"Write it like {examples}.")


def ttl_seconds(text: str) -> int:
    """Read a chat's time limit, where a bare number is seconds."""
    if seconds := round(amount(text, SECONDS | {"": 1}, "--ttl", "90s, 45m or 2h")):
        return seconds
    raise UsageError("--ttl is under a second.", hint="Write it like 90s, 45m or 2h.")
