"""Plain output. Results go to stdout, progress and hints to stderr, and all of it is harmless."""

import io
import os
import sys
from collections.abc import Sequence
from typing import IO, Annotated, AnyStr, BinaryIO, TextIO

import typer

from amp_cli.errors import AmpError, Interrupted, StorageError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]

_as_json = False


def prepare_streams() -> None:
    """Make printing safe for any text. Pipes get UTF-8 unless the user chose an encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            chosen = is_terminal(stream) or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if chosen else "utf-8", errors="backslashreplace")


def is_terminal(stream: TextIO | None) -> bool:
    """Say whether a stream is a terminal. On Windows `isatty` says so of NUL too."""
    if not (stream and stream.isatty()):
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno())), ctypes.c_ulong()
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)))
    return True


def columns(stream: TextIO) -> int | None:
    """Return the width of the terminal that a stream goes to, if it goes to one."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except (OSError, ValueError):
        return None


def fitted(text: str, stream: TextIO, indent: str = "") -> str:
    """Return harmless text, broken between words if the stream goes to a terminal."""
    if not (width := columns(stream)):
        return _harmless(text)
    from amp_cli.cli.layout import wrap

    return wrap(_harmless(text), width, indent)


def use_json(as_json: bool) -> None:
    """Have `fail` print an error event too."""
    global _as_json
    _as_json = as_json


def out(text: str) -> None:
    """Print a result."""
    write(sys.stdout, _harmless(text) + "\n")


def note(text: str) -> None:
    """Print progress or a hint."""
    write(sys.stderr, fitted(text, sys.stderr) + "\n")


def emit(value: object) -> None:
    """Print one line of JSON."""
    write(sys.stdout, json_line(value))


def report(as_json: bool, event: object, sentence: str) -> None:
    """Print a result, for a program or for a person."""
    write(sys.stdout, json_line(event) if as_json else fitted(sentence, sys.stdout) + "\n")


def json_line(value: object) -> str:
    """Return JSON in ASCII, which is harmless and keeps the exact text through any pipe."""
    import json

    return json.dumps(value) + "\n"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out one-line cells in columns."""
    from amp_cli.cli import layout

    return layout.table((header, *rows), columns(sys.stdout))


def fail(error: AmpError) -> int:
    """Report an error and return its exit status."""
    try:
        hint = error.terminal_hint
        note(f"amp: {error.message}" + (f"\n{hint}" if hint else ""))
        if _as_json:
            event = {"event": "error", "code": error.code, "message": error.message, "hint": hint}
            emit(event | {"fate": error.fate} if error.fate else event)
    except AmpError:
        pass  # nobody is left to tell
    return error.exit_status


def copy(source: BinaryIO) -> None:
    """Print bytes as they are, to a pipe or a file."""
    while block := source.read(1 << 20):
        write(sys.stdout.buffer, block)


def write(stream: IO[AnyStr], text: AnyStr) -> None:
    """Write text that is already harmless, and flush it."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        # Python flushes once more on the way out, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if isinstance(error, BrokenPipeError):
            raise Interrupted("The reader of amp's output went away.") from error
        raise StorageError(
            f"Cannot write the output: {error.strerror}.", hint="Send it somewhere else."
        ) from error


def _harmless(text: str) -> str:
    from amp_cli.protocol.text import harmless

    return harmless(text)
