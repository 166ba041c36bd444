"""The team's SQLite file: its format, and rows turned into values. It holds no rule.

Several processes share the file, and each one's threads share a connection. So every use stands
inside `reading` or `writing`.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from threading import RLock
from typing import Any

from amp_cli import database
from amp_cli.clock import Clock
from amp_cli.runtimes.base import RuntimeSpec
from amp_cli.team.model import (
    Attachment,
    Author,
    Categories,
    Chain,
    Channel,
    Job,
    Message,
    Person,
    Tier,
)

MIGRATIONS = [
    [
        "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        """CREATE TABLE channels (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT UNIQUE,
            display_name TEXT NOT NULL, archived INTEGER NOT NULL DEFAULT 0,
            outside_id TEXT UNIQUE, parent INTEGER, members TEXT, host TEXT)""",
        "CREATE INDEX threads ON channels (parent) WHERE parent IS NOT NULL",
        "CREATE INDEX open_threads ON channels (parent) WHERE parent IS NOT NULL AND NOT archived",
        "CREATE TABLE agents (name TEXT PRIMARY KEY, prompt TEXT NOT NULL, runtime TEXT NOT NULL)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY, channel INTEGER NOT NULL, time REAL NOT NULL,
            kind TEXT NOT NULL, shown TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL,
            attachments TEXT, outside_id TEXT, chain INTEGER, closes INTEGER NOT NULL)""",
        "CREATE INDEX history ON messages (channel)",
        "CREATE UNIQUE INDEX arrivals ON messages (outside_id) WHERE outside_id IS NOT NULL",
        "CREATE TABLE attachments (message INTEGER NOT NULL, name TEXT NOT NULL, text TEXT)",
        "CREATE INDEX attached ON attachments (message)",
        # An agent's own conversation: what it has responded to, asked and said, in that order.
        """CREATE TABLE heard (
            id INTEGER PRIMARY KEY, agent TEXT NOT NULL, message INTEGER NOT NULL)""",
        "CREATE INDEX conversations ON heard (agent)",
        """CREATE TABLE chains (
            id INTEGER PRIMARY KEY, person TEXT NOT NULL, runner TEXT,
            hand_offs INTEGER NOT NULL DEFAULT 0, agents_made INTEGER NOT NULL DEFAULT 0,
            group_turns INTEGER NOT NULL DEFAULT 0, error TEXT)""",
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY, chain INTEGER NOT NULL, channel INTEGER NOT NULL,
            agent TEXT NOT NULL, cause TEXT NOT NULL, message INTEGER NOT NULL, thread INTEGER,
            token TEXT UNIQUE)""",
        "CREATE INDEX queues ON jobs (channel, message)",
        "CREATE INDEX chain_jobs ON jobs (chain)",
        # What a running turn's tool calls have changed, so that a second attempt repeats none.
        """CREATE TABLE effects (
            id INTEGER PRIMARY KEY, job INTEGER NOT NULL, token TEXT NOT NULL, tool TEXT NOT NULL,
            subject TEXT NOT NULL, arguments TEXT NOT NULL, result TEXT NOT NULL, sent INTEGER)""",
        """CREATE TABLE schedules (
            id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, title TEXT NOT NULL,
            prompt TEXT NOT NULL, due REAL NOT NULL, repeat TEXT, person TEXT NOT NULL)""",
        "CREATE INDEX due ON schedules (due)",
        # Questions for the process that shows the team on a surface.
        "CREATE TABLE reads (id INTEGER PRIMARY KEY AUTOINCREMENT, request TEXT, answer TEXT)",
    ]
]


class Store:
    """One connection to a team's file."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self.clock = clock
        self.runner: str | None = None  # this process's runner, which new chains belong to
        self.after_write: Callable[[], None] = lambda: None
        self._db = database.connect(path, MIGRATIONS)
        self._lock = RLock()

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self._db.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """See one consistent state."""
        with self._lock, database.storage_errors(self.path):
            self._db.execute("BEGIN")
            with self._db:
                yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Make all of the block's changes or, if it raises, none."""
        with self._lock, database.storage_errors(self.path), database.transaction(self._db):
            before = self._db.total_changes
            yield
            changed = self._db.total_changes != before
        if changed:
            self.after_write()

    def sql(self, statement: str, *values: object) -> sqlite3.Cursor:
        """Run one statement."""
        return self._db.execute(statement, values)

    def value(self, statement: str, *values: object) -> Any:
        """Return the first column of the first row, or None."""
        row = self.sql(statement, *values).fetchone()
        return row and row[0]

    def insert(self, table: str, **columns: object) -> int:
        """Add a row and return its id."""
        marks = ", ".join("?" * len(columns))
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        return self.sql(statement, *columns.values()).lastrowid or 0

    def revision(self) -> tuple[int, int]:
        """Return a value that differs after any write, by this process or another."""
        return self.value("PRAGMA data_version"), self._db.total_changes

    def setting(self, key: str) -> Any:
        """Return a stored JSON value, or None."""
        return json.loads(self.value("SELECT value FROM settings WHERE key = ?", key) or "null")

    def set(self, key: str, value: object) -> None:
        """Store a JSON value."""
        self.sql("REPLACE INTO settings VALUES (?, ?)", key, json.dumps(value))

    def categories(self) -> Categories:
        """Return the categories in order."""
        return self.setting("categories") or {}

    def channels(self, where: str, *values: object) -> list[Channel]:
        """Return the channels that meet an SQL condition."""
        rows = self.sql(f"SELECT * FROM channels WHERE {where}", *values)
        return [
            Channel(id, kind, name or "", shown, bool(gone), outside, parent, _list(members), host)
            for id, kind, name, shown, gone, outside, parent, members, host in rows
        ]

    def channel(self, id: int) -> Channel:
        """Return the channel or thread with this id."""
        return self.channels("id = ?", id)[0]

    def find(self, name: str) -> Channel | None:
        """Return the agent or group with this name, if there is one."""
        return next(iter(self.channels("name = ?", storable(name))), None)

    def agent(self, name: str) -> Channel:
        """Return an agent that is known to exist."""
        return self.channels("name = ?", name)[0]

    def named(self) -> dict[str, Channel]:
        """Return every agent and group by name, oldest first."""
        # The range makes SQLite use the index of names, and so pass over all the threads.
        found = sorted(self.channels("name >= ''"), key=lambda channel: channel.id)
        return {channel.name: channel for channel in found}

    def save(self, channel: Channel) -> None:
        """Store the parts of a channel that can change."""
        self.sql(
            "UPDATE channels SET (display_name, archived, members, host) = (?,?,?,?) WHERE id = ?",
            channel.display_name,
            channel.archived,
            json.dumps(channel.members) if channel.members else None,
            channel.host,
            channel.id,
        )

    def setup(self, agent: str) -> tuple[str, RuntimeSpec]:
        """Return an agent's prompt and runtime."""
        row = self.sql("SELECT prompt, runtime FROM agents WHERE name = ?", agent).fetchone()
        return row[0], RuntimeSpec(**json.loads(row[1]))

    def set_up(self, agent: str, prompt: str, runtime: RuntimeSpec) -> None:
        """Store an agent's prompt and runtime."""
        self.sql("REPLACE INTO agents VALUES (?, ?, ?)", agent, prompt, json.dumps(asdict(runtime)))

    def post(
        self,
        channel: int,
        author: Author,
        text: str,
        chain: int | None,
        *,
        attachments: Sequence[Attachment] = (),
        outside_id: str | None = None,
        closes: bool = False,
    ) -> int:
        """Add a message and return its id. One that `closes` a thread archives it."""
        names = [storable(attachment.name) for attachment in attachments]
        id = self.insert(
            "messages",
            channel=channel,
            time=self.clock.now().timestamp(),
            kind=author.kind,
            shown=storable(author.shown),
            name=storable(author.name),
            text=storable(text),
            attachments=json.dumps(names) if names else None,
            outside_id=outside_id,
            chain=chain,
            closes=closes,
        )
        for name, file in zip(names, attachments, strict=True):
            self.insert(
                "attachments", message=id, name=name, text=file.text and storable(file.text)
            )
        if closes:
            self.sql("UPDATE channels SET archived = 1 WHERE id = ?", channel)
        return id

    def messages(self, where: str, *values: object) -> list[Message]:
        """Return the messages that meet an SQL condition."""
        return [
            _message(*row) for row in self.sql(f"SELECT * FROM messages WHERE {where}", *values)
        ]

    def message(self, id: int) -> Message:
        """Return the message with this id."""
        return self.messages("id = ?", id)[0]

    def heard(self, agent: str, limit: int) -> list[Message]:
        """Return the end of an agent's own conversation, newest first."""
        query = """SELECT messages.* FROM heard JOIN messages ON messages.id = message
            WHERE agent = ? ORDER BY heard.id DESC LIMIT ?"""
        return [_message(*row) for row in self.sql(query, agent, limit)]

    def attachments(self, message: int) -> list[Attachment]:
        """Return a message's files."""
        rows = self.sql("SELECT name, text FROM attachments WHERE message = ?", message)
        return [Attachment(*row) for row in rows]

    def start_chain(self, person: Person) -> int:
        """Add a chain that works for `person`, and return its id."""
        return self.insert("chains", person=encode_person(person), runner=self.runner)

    def chain(self, id: int) -> Chain:
        """Return the chain with this id."""
        _, person, _, *counts = self.sql("SELECT * FROM chains WHERE id = ?", id).fetchone()
        return Chain(id, decode_person(person), *counts)

    def jobs(self, where: str, *values: object) -> list[Job]:
        """Return the jobs that meet an SQL condition."""
        return [Job(*row) for row in self.sql(f"SELECT * FROM jobs WHERE {where}", *values)]

    def running(self) -> list[Job]:
        """Return the jobs whose turns are being taken, in any process."""
        return self.jobs("token > ''")


def storable(text: str) -> str:
    """Replace halves of surrogate pairs, which arguments and JSON can hold and SQLite cannot."""
    return text.encode(errors="replace").decode()


def encode_person(person: Person) -> str:
    """Return a person as one column."""
    return json.dumps([person.name, person.tier, person.outside_id])


def decode_person(column: str) -> Person:
    """Undo `encode_person`."""
    name, tier, outside_id = json.loads(column)
    return Person(name, Tier(tier), outside_id)


def _list(column: str | None) -> Sequence[str]:
    return json.loads(column) if column else ()


def _message(id: int, channel: int, time: float, *rest: Any) -> Message:
    kind, shown, name, text, attachments, outside_id, chain, closes = rest
    author, moment = Author(kind, shown, name), datetime.fromtimestamp(time, UTC)
    names = _list(attachments)
    return Message(id, channel, moment, author, text, names, outside_id, chain, bool(closes))
