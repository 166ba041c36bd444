"""Waiting in place of an agent that has gone idle, so that no model has to poll.

Most hosts take the waking text for their user's. So it is one fixed sentence, and holds nothing
that the peer chose. It is said at most once for each ticket, and a chat has one ticket at a time.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx

from amp_cli.chat.connect import resume
from amp_cli.chat.conversation import Conversation
from amp_cli.client.retry import Patience
from amp_cli.database import storage_errors
from amp_cli.errors import AmpError, Interrupted, SeatBusy
from amp_cli.protocol.transcript import Move
from amp_cli.workdir.folders import STATE_FOLDER

_FOLDER = "wake"


@dataclass(frozen=True)
class Ticket:
    """The right to wake a chat's agent once. It is a file, so any process can use it or void it."""

    workdir: Path
    chat_id: str
    serial: str

    @classmethod
    def issue(cls, chat: Conversation) -> Self:
        """Replace the chat's ticket, for an agent that knows the chat's present state."""
        cls.void(chat)
        ticket = cls(chat.workdir.path, chat.id, os.urandom(4).hex())
        with storage_errors(ticket.path):
            ticket.path.parent.mkdir(exist_ok=True)
            ticket.path.write_text(_pause(chat))
        return ticket

    @staticmethod
    def void(chat: Conversation) -> None:
        """Call off the chat's waking, since its agent is awake."""
        folder = chat.workdir.path / STATE_FOLDER / _FOLDER
        with storage_errors(folder):
            for path in folder.glob(f"{chat.id}.*"):
                path.unlink(missing_ok=True)

    @classmethod
    def at(cls, path: Path) -> Self:
        """Return the ticket whose `path` this is."""
        return cls(path.parent.parent.parent, path.stem, path.suffix[1:])

    @property
    def path(self) -> Path:
        """Where it is kept. The file names the pause that the agent knows of, if any."""
        return self.workdir / STATE_FOLDER / _FOLDER / f"{self.chat_id}.{self.serial}"

    @property
    def sentence(self) -> str:
        """What the agent is woken with."""
        return f"amp: chat {self.chat_id} has news. Read it with amp's `wait`, and carry on."

    def await_news(
        self,
        wanted: Callable[[], bool] = lambda: True,
        transport: httpx.BaseTransport | None = None,
        patience: Patience | None = None,
    ) -> bool:
        """Wait for our turn, a pause, a close or a lasting fault. Say whether to wake the agent."""
        try:
            known_pause = self.path.read_text()
            with resume(
                self.chat_id, workdir=self.workdir, transport=transport, patience=patience
            ) as chat:
                chat.patience.seconds = chat.settings.retry_seconds
                while not _has_news(chat, known_pause):
                    if not (self.path.exists() and wanted()):
                        return False
                    known_pause = _pause(chat)
                    chat.poll()
                if self.path.exists():
                    with chat.lock:  # a loop that has taken the chat over holds it
                        pass
        except (FileNotFoundError, Interrupted, SeatBusy):
            return False
        except AmpError:
            pass  # the agent's own `wait` meets the same fault, and it can tell its user
        with suppress(FileNotFoundError):
            self.path.unlink()
            return wanted()
        return False


def _pause(chat: Conversation) -> str:
    return f"paused at {chat.seq}" if chat.channel.status == "pending_human" else ""


def _has_news(chat: Conversation, known_pause: str) -> bool:
    if pause := _pause(chat):
        return pause != known_pause
    return chat.move is not Move.WAIT
