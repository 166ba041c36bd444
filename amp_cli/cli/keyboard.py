"""The bottom of the terminal: a spinner with the status, and a line to type on.

It runs in a thread of its own, so that people can type while amp polls or a runtime composes.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from amp_cli.cli.markdown import fold
from amp_cli.protocol.text import harmless, one_line

FRAME_SECONDS = 1.0  # each redraw costs about 5 ms, and a chat waits for many minutes
DRAFT_SECONDS = 0.1  # a model sends its words more often than is worth drawing them
DRAFT_LINES = 12
_FRAMES = "|/-\\"


class Keyboard:
    """Takes typed lines. Each goes to whoever is in `ask`, or else to `on_line`."""

    def __init__(
        self, on_line: Callable[[str], None] | None, hint: str, in_foreground: Callable[[], bool]
    ) -> None:
        self._status: Callable[[], str] | None = None
        self.place = ""
        self._draft, self._draft_due = "", False
        self._on_line = on_line
        self._label: str | None = None
        self._answers: SimpleQueue[str] = SimpleQueue()
        keys = KeyBindings()
        keys.add("c-c")(_interrupt)
        keys.add("c-d")(lambda event: None if event.current_buffer.text else _interrupt(event))
        keys.add("escape", "enter")(lambda event: event.current_buffer.newline(copy_margin=False))
        keys.add("c-z")(lambda event: event.app.exit(result=""))
        output = create_output(sys.stderr)
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # a late answer to a cursor query would land in the shell
        self._session: PromptSession[str] = PromptSession(
            self._prompt,
            placeholder=lambda: [("ansibrightblack", "" if self._label else hint)],
            key_bindings=keys,
            erase_when_done=True,
            refresh_interval=FRAME_SECONDS,
            reserve_space_for_menu=0,
            output=output,
        )
        self._session.default_buffer.accept_handler = self._accept
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._closing = asyncio.Event()
        ready = threading.Event()
        self._running = asyncio.run_coroutine_threadsafe(
            self._serve(ready.set, in_foreground), self._loop
        )
        self._running.add_done_callback(lambda _: ready.set())
        ready.wait()

    async def _serve(self, ready: Callable[[], None], in_foreground: Callable[[], bool]) -> None:
        app = self._session.app
        while not self._closing.is_set():
            if not in_foreground():  # after `bg` the chat goes on, and the keys are the shell's
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), FRAME_SECONDS)
                continue
            await app.run_async(pre_run=ready, handle_sigint=False, set_exception_handler=False)
            if sys.platform != "win32" and not self._closing.is_set():
                os.kill(0, signal.SIGTSTP)  # it was Ctrl-Z, and the terminal is as we found it
                await asyncio.sleep(0.1)  # the signal takes a moment to stop this thread

    def close(self) -> None:
        """Give the terminal back."""

        def leave() -> None:
            self._closing.set()
            app = self._session.app
            if app.is_running and not app.is_done:
                app.exit(result="")

        self._loop.call_soon_threadsafe(leave)
        self._running.exception()  # it ends with one when the terminal goes away
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def above(self, write: Callable[[], None]) -> None:
        """Clear the bottom lines, call `write`, and draw them again."""

        async def cleared() -> None:
            async with in_terminal():
                write()

        def start() -> None:
            context = self._session.app.context
            task = self._loop.create_task(cleared(), context=context and context.copy())
            task.add_done_callback(lambda done: outcome.put(done.exception()))

        outcome: SimpleQueue[BaseException | None] = SimpleQueue()
        self._loop.call_soon_threadsafe(start)
        if threading.current_thread() is not self._thread and (error := outcome.get()):
            raise error

    def show_status(self, text: Callable[[], str] | None) -> None:
        """Change the status line now, rather than at the spinner's next frame."""
        self._status, self._draft = text, ""
        self._session.app.invalidate()

    def show_draft(self, text: str) -> None:
        """Show the end of a reply that is being written, until the status changes."""

        def draw() -> None:
            self._draft_due = False
            self._session.app.invalidate()

        self._draft = text
        if not self._draft_due:
            self._draft_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, DRAFT_SECONDS, draw)

    def ask(self, label: str, default: str, give_up: Callable[[], bool] = bool) -> str | None:
        """Wait for the next line, which starts out as `default`, or until `give_up` says so."""
        buffer = self._session.default_buffer
        self._label = label
        if default:
            self._loop.call_soon_threadsafe(buffer.set_document, Document(default))
        self._session.app.invalidate()
        try:
            while True:
                with suppress(Empty):  # Windows delivers Ctrl-C only between waits
                    return self._answers.get(timeout=0.2)
                if give_up():
                    self._label = None
                    return None if self._answers.empty() else self._answers.get()
        finally:
            self._label = None
            self._session.app.invalidate()

    def _prompt(self) -> StyleAndTextTuples:
        width = self._session.output.get_size().columns - 1  # all but the last line would be cut
        if label := self._label:
            return [("bold", f"\n{_folded(label, width)}\n"), ("", "> ")]
        if (status := self._status) is None:
            return [("", f"\n{self.place}> ")]
        frame = _FRAMES[int(time.monotonic() / FRAME_SECONDS) % len(_FRAMES)]
        if len(text := one_line(status())) > width - 2:
            text = "\n".join(text.rsplit(" - ", 1))  # the counts stay together
        text = _folded(text, width - 2).replace("\n", "\n  ")
        line = [("ansiyellow", f"\n{frame} "), ("", f"{text}\n{self.place}> ")]
        return [*self._draft_lines(width), *line]

    def _draft_lines(self, width: int) -> StyleAndTextTuples:
        if not (draft := self._draft.strip()):
            return []
        # What scrolls off the top could not be erased.
        rows = max(min(DRAFT_LINES, self._session.output.get_size().rows - 8), 1)
        end = "\n".join(harmless(draft[-10_000:]).split("\n")[-rows:])
        lines = _folded(end, width - 2).split("\n")[-rows:]
        return [("bold", "\nNot sent yet:\n"), ("italic", "".join(f"| {x}\n" for x in lines))]

    def _accept(self, buffer: Buffer) -> bool:
        if self._label:
            self._label = None
            self._answers.put(buffer.text)
        elif self._on_line is None:
            return True  # typed ahead of a question: it stays on the line
        elif buffer.text.strip():
            self._on_line(buffer.text)
        return False


def _folded(text: str, width: int) -> str:
    return "\n".join(part for line in text.split("\n") for part in fold(line, width))


def _interrupt(event: KeyPressEvent) -> None:
    # The terminal is raw, so Ctrl-C arrives as a key. Only a real signal ends a blocked read.
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
