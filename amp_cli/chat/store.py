"""Saved chats: one SQLite file in the workdir, shared by every amp process that works there.

A draft or a note is on disk before its method returns. What the broker said is only a copy, which
a poll can fetch again, so it is saved without waiting for the disk.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from amp_cli.database import SqliteFile
from amp_cli.errors import StorageError
from amp_cli.protocol.transcript import SEATS, Attachment, Carriage, Message, Role
from amp_cli.protocol.usage import Usage
from amp_cli.protocol.wire import Channel, Member
from amp_cli.workdir.attachments import Attachments
from amp_cli.workdir.folders import STATE_FOLDER, state_folder

FILE_NAME = "chats.db"

MIGRATIONS = [
    [
        """CREATE TABLE chats (
            id TEXT NOT NULL UNIQUE, token TEXT NOT NULL, closed INTEGER NOT NULL,
            seat TEXT NOT NULL, settings TEXT NOT NULL, channel TEXT NOT NULL,
            draft TEXT NOT NULL, notes TEXT NOT NULL, shown_seq INTEGER NOT NULL,
            posted_at TEXT NOT NULL, result_written_to TEXT NOT NULL)""",
        "CREATE INDEX chats_by_token ON chats (token)",
        "CREATE INDEX chats_by_closed ON chats (closed)",
        """CREATE TABLE messages (
            chat TEXT NOT NULL, seq INTEGER NOT NULL, author TEXT NOT NULL,
            mine INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (chat, seq))""",
        "CREATE TABLE seed (value TEXT NOT NULL)",
        "INSERT INTO seed VALUES (hex(randomblob(32)))",
    ],
    [
        "ALTER TABLE chats ADD first_files TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE chats ADD question TEXT NOT NULL DEFAULT 'null'",
        "ALTER TABLE chats ADD usage TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE messages ADD time TEXT",
        "ALTER TABLE messages ADD attachments TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE messages ADD carriage TEXT NOT NULL DEFAULT '{}'",
    ],
]


class Seat(msgspec.Struct, frozen=True, kw_only=True):
    """Who we are in a channel. An account's key stays in the workdir's files, and is not copied."""

    kind: Literal["account", "guest", "builtin"]
    broker_url: str
    agent_id: str
    role: Role
    address: str = ""  # as the broker's member list has it
    key: str | None = None  # made for this seat alone
    contact: str | None = None  # in a call, the other side's name; empty if it was only a link
    after: str | None = None  # the saved chat that this one carries on from

    @property
    def number(self) -> int:
        """Our seat, as the transcript counts them."""
        return SEATS.index(self.role)

    def number_of(self, mine: bool) -> int:
        """Return the seat of a message that is ours, or is not."""
        return self.number if mine else 1 - self.number


class Settings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the user chose for a chat. It is saved, so a resumed chat goes on the same way."""

    broker_url: str | None = None  # these two overrule the workdir's identity
    agent_id: str | None = None
    allow_http: bool = False
    poll_seconds: float = 5.0
    retry_seconds: float = 300.0
    runtime: str | None = None
    command: str | None = None
    model: str | None = None
    tools: str = "none"
    turn_seconds: float = 600.0
    brief: str | None = None
    context: tuple[str, ...] = ()
    playbook: str | None = None
    review: bool = False
    stay: bool = False
    result_file: str | None = None
    schema: dict[str, Any] | bool | None = None
    for_team: bool = False  # a team's agent asks, and not the user


class Draft(msgspec.Struct, frozen=True, kw_only=True):
    """A finished reply that is not yet known to be stored."""

    body: str
    answers_seq: int
    done: bool = False
    attachments: tuple[Attachment, ...] = ()  # their copies are in the chat's outbox
    # How the posts so far ended: "failed" may have been stored, and "lost" may yet be.
    tries: Literal["none", "failed", "lost"] = "none"
    in_doubt_until: datetime | None = None  # a post went out, and could land until then


@dataclass(kw_only=True, eq=False)
class SavedChat:
    """One seat in one channel. Each field is a column, so processes do not undo each other."""

    id: str
    seat: Seat
    settings: Settings
    channel: Channel  # as the last poll saw it
    draft: Draft | None = None
    shown_seq: int = 0  # the caller has been given every message up to here
    posted_at: datetime | None = None
    result_written_to: str | None = None
    first_files: tuple[Attachment, ...] = ()  # they go with our first message
    question: str | None = None  # our agent waits for its owner's answer to this
    usage: Usage = field(default_factory=Usage)  # of all that our runtime composed, sent or not

    @property
    def peer(self) -> Member | None:
        """The other member, once there is one."""
        others = self.channel.members[1:] if self.seat.role == "creator" else self.channel.members
        return others[0] if others else None


_FIELDS = [one.name for one in fields(SavedChat)]


def chat_folder(workdir: Path, chat_id: str) -> Path:
    """Return where a chat's files are kept."""
    return workdir.resolve() / STATE_FOLDER / "files" / chat_id


class ChatStore(SqliteFile):
    """The saved chats of one workdir. Any thread may use it.

    Only a Conversation calls the methods that write. Each changes the disk, and then the chat.
    """

    def __init__(self, workdir: Path) -> None:
        super().__init__(state_folder(workdir) / FILE_NAME, MIGRATIONS)
        self._workdir = workdir

    @staticmethod
    def exists(workdir: Path) -> bool:
        """Say whether the workdir has saved chats, without creating anything."""
        return (workdir / STATE_FOLDER / FILE_NAME).exists()

    def seed(self) -> str:
        """Return this workdir's own random secret."""
        return str(self._rows("SELECT value FROM seed")[0][0])

    def add(self, chat: SavedChat) -> None:
        """Save a new chat."""
        values = {name: _encode(getattr(chat, name)) for name in _FIELDS}
        values |= {"id": chat.id, "token": chat.channel.join_token, "notes": "[]"}
        values["closed"] = str(int(chat.channel.status == "closed"))
        with self._writing(durable=True) as db:
            db.execute(
                f"INSERT OR IGNORE INTO chats ({', '.join(values)}) "
                f"VALUES ({', '.join('?' * len(values))})",
                tuple(values.values()),
            )

    def save_settings(self, chat: SavedChat, settings: Settings) -> None:
        """Replace a chat's settings."""
        self._set(chat, "settings", settings, durable=True)

    def save_draft(self, chat: SavedChat, draft: Draft | None, *, durable: bool = True) -> None:
        """Keep a draft, or with None drop it."""
        self._set(chat, "draft", draft, durable=durable)

    def save_first_files(self, chat: SavedChat, files: tuple[Attachment, ...]) -> None:
        """Keep the files that go with our first message."""
        self._set(chat, "first_files", files, durable=True)

    def save_usage(self, chat: SavedChat, usage: Usage) -> None:
        """Replace the total of what our runtime has used."""
        self._set(chat, "usage", usage, durable=False)

    def mark_shown(self, chat: SavedChat, seq: int) -> None:
        """Note that the caller has been given every message up to `seq`."""
        self._set(chat, "shown_seq", seq, durable=False)

    def mark_sent(self, chat: SavedChat, answers_seq: int, now: datetime) -> None:
        """Drop a draft whose message is stored."""
        shown_seq = max(chat.shown_seq, answers_seq)
        with self._writing(durable=False) as db:
            db.execute(
                "UPDATE chats SET draft = 'null', shown_seq = ?, posted_at = ? WHERE id = ?",
                (shown_seq, _encode(now), chat.id),
            )
        chat.draft, chat.shown_seq, chat.posted_at = None, shown_seq, now

    def mark_result_written(self, chat: SavedChat, file: str) -> None:
        """Note where the result went. From then on that file is the user's to edit."""
        self._set(chat, "result_written_to", file, durable=True)

    def save_question(self, chat: SavedChat, question: str | None) -> None:
        """Keep our agent's question for its owner, or with None drop it."""
        self._set(chat, "question", question, durable=True)

    def add_note(self, chat: SavedChat, text: str, recall: Callable[[str], str]) -> str | None:
        """Add to the owner's private notes, and return the question that this answers, if any.

        That question stays among the notes, as `recall` words it.
        """
        with self._writing(durable=True) as db:
            question = (self.get(chat.id) or chat).question
            notes = _encode([*self.notes(chat), *([recall(question)] if question else []), text])
            db.execute(
                "UPDATE chats SET notes = ?, question = 'null' WHERE id = ?", (notes, chat.id)
            )
        chat.question = None
        return question

    def erase(self, chat: SavedChat) -> None:
        """Delete a chat, and leave none of its words in the file's free pages or its log."""
        with self._writing(durable=True) as db:
            db.execute("DELETE FROM messages WHERE chat = ?", (chat.id,))
            db.execute("DELETE FROM chats WHERE id = ?", (chat.id,))
        self._rows("VACUUM")
        self._rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def record(self, chat: SavedChat, channel: Channel, messages: Iterable[Message]) -> None:
        """Save what a poll returned. A slower process's older news cannot reopen a chat."""
        with self._writing(durable=False) as db:
            if not self._rows("SELECT 1 FROM chats WHERE id = ?", chat.id):
                return  # forgotten meanwhile
            db.executemany(
                "INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                ((chat.id, *_row(message)) for message in messages),
            )
            db.execute(
                "UPDATE chats SET channel = ?, closed = ? WHERE id = ? AND NOT closed",
                (_encode(channel), channel.status == "closed", chat.id),
            )

    def notes(self, chat: SavedChat) -> tuple[str, ...]:
        """Return the owner's private notes."""
        rows = self._rows("SELECT notes FROM chats WHERE id = ?", chat.id)
        return tuple(msgspec.json.decode(rows[0][0])) if rows else ()

    def get(self, chat_id: str) -> SavedChat | None:
        """Return the chat with this id."""
        return next(iter(self._chats("WHERE id = ?", chat_id)), None)

    def beginning(self, start: str) -> list[SavedChat]:
        """Return the chats whose ids begin like this."""
        return self._chats("WHERE substr(id, 1, ?) = ? ORDER BY rowid DESC", len(start), start)

    def with_token(self, token: str) -> list[SavedChat]:
        """Return our seats in one channel."""
        return self._chats("WHERE token = ?", token)

    def newest(self, *, closed: bool, limit: int = -1, own: bool = False) -> list[SavedChat]:
        """Return the closed chats, or the others, newest first. `own`: only the user's."""
        only = (
            "AND (id NOT LIKE '%j' OR json_extract(seat, '$.contact') IS NULL)"
            " AND json_extract(settings, '$.for_team') IS NULL"
        )
        return self._chats(
            f"WHERE closed = ? {only * own} ORDER BY rowid DESC LIMIT ?", closed, limit
        )

    def messages(self, chat: SavedChat, *, after: int = 0) -> list[Message]:
        """Return the messages above a seq, oldest first."""
        return self._messages(chat, "seq > ? ORDER BY seq", after)

    def latest(self, chat: SavedChat, count: int) -> list[Message]:
        """Return the last few messages, oldest first."""
        return self._messages(chat, "1 ORDER BY seq DESC LIMIT ?", count)[::-1]

    def last_own(self, chat: SavedChat) -> Message | None:
        """Return our own latest message."""
        return next(iter(self._messages(chat, "mine ORDER BY seq DESC LIMIT 1")), None)

    def count_unread(self, chat: SavedChat) -> int:
        """Count the peer's saved messages that nobody has been shown."""
        query = "SELECT count(*) FROM messages WHERE chat = ? AND seq > ? AND NOT mine"
        return int(self._rows(query, chat.id, chat.shown_seq)[0][0])

    def _set(self, chat: SavedChat, field: str, value: object, *, durable: bool) -> None:
        with self._writing(durable=durable) as db:
            db.execute(f"UPDATE chats SET {field} = ? WHERE id = ?", (_encode(value), chat.id))
        setattr(chat, field, value)

    def _messages(self, chat: SavedChat, where: str, *values: object) -> list[Message]:
        columns = "seq, author, mine, body, time, attachments, carriage"
        query = f"SELECT {columns} FROM messages WHERE chat = ? AND {where}"
        return [
            Message(
                seq,
                author,
                bool(mine),
                body,
                chat.seat.number_of(mine),
                time and datetime.fromisoformat(time),
                () if files == "[]" else self._attachments(chat, files),
                Carriage() if carriage == "{}" else msgspec.json.decode(carriage, type=Carriage),
            )
            for seq, author, mine, body, time, files, carriage in self._rows(
                query, chat.id, *values
            )
        ]

    def _attachments(self, chat: SavedChat, column: str) -> tuple[Attachment, ...]:
        kept = Attachments(chat_folder(self._workdir, chat.id))
        return tuple(map(kept.placed, msgspec.json.decode(column, type=list[Attachment])))

    def _chats(self, where: str, *values: object) -> list[SavedChat]:
        rows = self._rows(f"SELECT {', '.join(_FIELDS)} FROM chats {where}", *values)
        return [self._decode(*row) for row in rows]

    def _decode(self, chat_id: str, *columns: object) -> SavedChat:
        try:
            values = [chat_id, *(msgspec.json.decode(str(column)) for column in columns)]
            return msgspec.convert(dict(zip(_FIELDS, values, strict=True)), SavedChat)
        except msgspec.DecodeError as error:
            raise StorageError(
                f"Chat {chat_id} in {self.path} is damaged: {error}.",
                hint="Move the file aside. Joining a chat again fetches it from its broker.",
            ) from error


def _row(message: Message) -> tuple[object, ...]:
    time = message.time and message.time.isoformat()
    # A path is left out, since the workdir may move.
    files = _encode([msgspec.structs.replace(file, path="") for file in message.attachments])
    carriage = _encode(message.carriage)
    return message.seq, message.author, message.mine, message.body, time, files, carriage


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
