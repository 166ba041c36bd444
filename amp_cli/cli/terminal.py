"""A live transcript: rendered in a terminal, plain lines in a pipe. Chats and teams share it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self, TextIO

from amp_cli.cli import output
from amp_cli.errors import UsageError
from amp_cli.protocol.text import harmless, one_line

if TYPE_CHECKING:
    from amp_cli.cli.keyboard import Keyboard


def has_person() -> bool:
    """Say whether someone can type to this process. A background job must leave the keys alone."""
    if not (output.is_terminal(sys.stdin) and output.is_terminal(sys.stderr)):
        return False
    if sys.platform == "win32":
        return True
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False


def regain_keyboard() -> None:
    """Read from the terminal from now on, if there is one, since a pipe has taken its place."""
    if output.is_terminal(sys.stderr) and not output.is_terminal(sys.stdin):
        os.dup(0)  # kept open, or a writer that is still running would fail
        os.dup2(os.open("CONIN$" if sys.platform == "win32" else os.ttyname(2), os.O_RDWR), 0)


class Terminal:
    """Shows messages and notes. Inside `with`, it also keeps a status line and takes typed lines.

    Any thread may print. `on_line` gets each line typed while nobody is in `ask`.
    """

    def __init__(self, *, on_line: Callable[[str], None] | None = None, hint: str = "") -> None:
        self._on_line = on_line
        self._hint = hint
        self._keyboard: Keyboard | None = None

    def __enter__(self) -> Self:
        if has_person():
            from amp_cli.cli.keyboard import Keyboard

            self._keyboard = Keyboard(self._on_line, self._hint, has_person)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._keyboard:
            self._keyboard.close()
            self._keyboard = None

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Give the keys back for a while, to a prompt that reads them by itself."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def message(self, author: str, body: str, *, mine: bool = False, detail: str = "") -> None:
        """Show one Markdown message. Every body line is marked, so none can pose as a speaker."""
        author, body = one_line(author), harmless(body)
        if output.is_terminal(sys.stdout):
            from amp_cli.cli.markdown import render

            self._print(sys.stdout, render(author, body, mine=mine, detail=detail))
        else:
            quoted = "".join(f"| {line}\n" for line in body.removesuffix("\n").split("\n") if body)
            self._print(sys.stdout, f"{author}{f' [{detail}]' if detail else ''}:\n{quoted}")

    def result(self, text: str) -> None:
        """Show a line on stdout."""
        self._print(sys.stdout, harmless(text) + "\n")

    def emit(self, value: object) -> None:
        """Show one line of JSON on stdout."""
        self._print(sys.stdout, output.json_line(value))

    def note(self, text: str) -> None:
        """Show progress or a hint on stderr."""
        self._print(sys.stderr, output.fitted(text, sys.stderr) + "\n")

    def quote(self, heading: str, text: str) -> None:
        """Show text on stderr unrendered, so that every character of it is seen."""
        lines = harmless(text).split("\n")
        if width := output.columns(sys.stderr):
            from amp_cli.cli.markdown import fold

            lines = [part for line in lines for part in fold(line, width - 2)]
        self.note(f"\n{heading}")
        self._print(sys.stderr, "".join(f"| {line}\n" for line in lines))

    def ring(self) -> None:
        """Call the person, who may be in another window."""
        if self._keyboard:
            self._print(sys.stderr, "\a")

    def offer(self, label: str, give_up: Callable[[], bool]) -> str | None:
        """Wait for the person's answer, or return None once `give_up` says that none is needed."""
        if not self._keyboard:  # amp began as a background job
            self.__enter__()
        return self._keyboard.ask(label, "", give_up) if self._keyboard else None

    def status(self, text: Callable[[], str] | None) -> None:
        """Set the line beside the spinner. It is a function, so that it can count down."""
        if self._keyboard:
            self._keyboard.show_status(text)

    def draft(self, text: str) -> None:
        """Show the end of a reply that is being written, until the status changes."""
        if self._keyboard:
            self._keyboard.show_draft(text)

    def progress(self, text: str) -> None:
        """Show how far a transfer is, on a line that is written over. An empty text ends it."""
        if self._keyboard:
            self.status(lambda: text)
        elif width := output.columns(sys.stderr):
            output.write(sys.stderr, f"\r{text[: width // 2 + 10]}\x1b[K")

    def place(self, text: str) -> None:
        """Say, in front of the cursor, where a typed line goes."""
        if self._keyboard:
            self._keyboard.place = one_line(text)

    def ask(self, label: str, default: str = "") -> str:
        """Wait for one answer from the person, or take the next line of piped input."""
        if self._keyboard:
            return self._keyboard.ask(label, default) or ""
        self.note(label)
        line = sys.stdin.buffer.readline() if sys.stdin else b""
        if not line:
            raise UsageError(
                "amp needs a person to type here, and its input has ended.",
                hint="Run it in a terminal.",
            )
        return decode_input(line).rstrip("\r\n")

    def _print(self, stream: TextIO, text: str) -> None:
        if self._keyboard:
            self._keyboard.above(lambda: output.write(stream, text))
        else:
            output.write(stream, text)


def decode_input(data: bytes) -> str:
    """Turn bytes from stdin into text: Unicode, or the encoding that the user gave the pipe."""
    from amp_cli.workdir.textfile import decode

    declared = os.environ.get("PYTHONIOENCODING", "").partition(":")[0]
    return decode(data, "The input", encoding=declared or None).removeprefix("\ufeff")
