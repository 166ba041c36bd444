"""The team's SQLite file: all of its SQL, and rows turned into values. It holds no rule.

Several processes share the file, and each one's threads share a connection. So every use stands
inside `reading` or `writing`. Keyword arguments that pick rows are columns and their values.
"""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import asdict, astuple, replace
from datetime import UTC, datetime
from pathlib import Path
from threading import RLock
from typing import Any, Literal
from unicodedata import normalize

import msgspec

from amp_cli import database
from amp_cli.clock import Clock
from amp_cli.protocol.transcript import Attachment
from amp_cli.runtimes import attached
from amp_cli.runtimes.base import RuntimeSpec
from amp_cli.team.model import (
    A_CONTACT,
    AgentSetup,
    Author,
    Categories,
    Cause,
    Chain,
    Effect,
    Failure,
    Job,
    Person,
    ReadRequest,
    Repeat,
    Schedule,
    TeamChannel,
    TeamMessage,
    Tier,
)
from amp_cli.team.schema import MIGRATIONS
from amp_cli.workdir.attachments import Attachments

USAGE_FIELDS = ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
FILES_FOLDER = "team-files"
MAX_SEARCHED_CHARS = 400_000  # of each file
_INDEX_BATCH = 20_000  # a fraction of a second, for which other writers wait
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul join words up, so each letter is indexed alone.
_JOINED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"


class TeamStore:
    """One connection to a team's file."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self.clock = clock
        self.files = Attachments(path.with_name(FILES_FOLDER))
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

    def _value(self, statement: str, *values: object) -> Any:
        row = self.sql(statement, *values).fetchone()
        return row and row[0]

    def _insert(self, table: str, **columns: object) -> int:
        marks = ", ".join("?" * len(columns))
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        return self.sql(statement, *columns.values()).lastrowid or 0

    def _select(self, table: str, equal: dict[str, object], rest: str = "ORDER BY id") -> Any:
        where = " AND ".join(f"{column} = ?" for column in equal) or "true"
        return self.sql(f"SELECT * FROM {table} WHERE {where} {rest}", *equal.values())

    def revision(self) -> tuple[int, int]:
        """Return a value that differs after any write, by this process or another."""
        return self._value("PRAGMA data_version"), self._db.total_changes

    def setting(self, key: str) -> Any:
        """Return a stored JSON value, or None."""
        return json.loads(self._value("SELECT value FROM settings WHERE key = ?", key) or "null")

    def set(self, key: str, value: object) -> None:
        """Store a JSON value."""
        self.sql("REPLACE INTO settings VALUES (?, ?)", key, json.dumps(value))

    def categories(self) -> Categories:
        """Return the categories in order."""
        return self.setting("categories") or {}

    def add_channel(self, **columns: object) -> TeamChannel:
        """Add an agent's or group's channel, or a thread."""
        return self.channel(self._insert("channels", **columns))

    def channels(self, limit: int = -1, **equal: object) -> list[TeamChannel]:
        """Return the newest channels that match, oldest first."""
        return _channels(self._select("channels", equal, f"ORDER BY id DESC LIMIT {limit}"))[::-1]

    def channel(self, id: int) -> TeamChannel:
        """Return the channel or thread with this id."""
        return _channels(self.sql("SELECT * FROM channels WHERE id = ?", id))[0]

    def find(self, name: str) -> TeamChannel | None:
        """Return the agent or group with this name, if there is one."""
        return next(iter(self.channels(name=storable(name))), None)

    def agent(self, name: str) -> TeamChannel:
        """Return an agent that is known to exist."""
        return self.channels(name=name)[0]

    def named(self) -> dict[str, TeamChannel]:
        """Return every agent and group by name, oldest first."""
        # The range makes SQLite use the index of names, and so pass over all the threads.
        found = _channels(self.sql("SELECT * FROM channels WHERE name >= '' ORDER BY +id"))
        return {channel.name: channel for channel in found}

    def open_threads(self) -> list[TeamChannel]:
        """Return the threads that wait for an answer."""
        query = "SELECT * FROM channels WHERE parent IS NOT NULL AND NOT archived"
        return _channels(self.sql(query))

    def save(self, channel: TeamChannel) -> None:
        """Store the parts of a channel that can change."""
        members = json.dumps(channel.members) if channel.members else None
        self.sql(
            """UPDATE channels SET (display_name, archived, outside_id, members, host)
            = (?, ?, ?, ?, ?) WHERE id = ?""",
            *(channel.display_name, channel.archived, channel.outside_id, members, channel.host),
            channel.id,
        )

    def setup(self, agent: str) -> AgentSetup:
        """Return an agent's prompt, runtime, notes and contacts."""
        _, prompt, *rest = self._select("agents", {"name": agent}, "").fetchone()
        runtime, notes, contacts = map(json.loads, rest)
        return AgentSetup(prompt, RuntimeSpec(**runtime), notes, contacts)

    def set_up(self, agent: str, setup: AgentSetup) -> None:
        """Store what `setup` returns."""
        rest = map(json.dumps, (asdict(setup.runtime), setup.notes, setup.contacts))
        self.sql("REPLACE INTO agents VALUES (?, ?, ?, ?, ?)", agent, setup.prompt, *rest)

    def add_usage(self, agent: str, usage: Mapping[str, float | None]) -> None:
        """Count one more turn of an agent, with what its runtime said that it used."""
        sums = ", ".join(f"{key} = coalesce({key} + :{key}, {key}, :{key})" for key in USAGE_FIELDS)
        self._db.execute(
            f"""INSERT INTO usage VALUES (:agent, 1, :{", :".join(USAGE_FIELDS)})
            ON CONFLICT (agent) DO UPDATE SET turns = turns + 1, {sums}""",
            {"agent": agent} | {key: usage.get(key) for key in USAGE_FIELDS},
        )

    def usage(self) -> list[dict[str, Any]]:
        """Return each agent's turns, tokens and cost so far, the busiest first."""
        rows = self._select("usage", {}, "ORDER BY turns DESC, agent")
        return [dict(zip(("agent", "turns", *USAGE_FIELDS), row, strict=True)) for row in rows]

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
        id = self._insert(
            "messages",
            channel=channel,
            time=self.clock.now().timestamp(),
            kind=author.kind,
            shown=storable(author.shown),
            name=storable(author.name),
            text=storable(text),
            attachments=self._column(attachments),
            outside_id=outside_id,
            chain=chain,
            closes=closes,
        )
        self._index(id, id)
        if closes:
            self.sql("UPDATE channels SET archived = 1 WHERE id = ?", channel)
        return id

    def _column(self, files: Sequence[Attachment]) -> str | None:
        """Return what a row says of files. It has no path, so the workdir can be moved."""
        if not files:
            return None
        database.sync_folder(self.files.folder)
        return msgspec.json.encode([Attachment(f.name, f.size, f.sha256) for f in files]).decode()

    def _files(self, column: str | None) -> tuple[Attachment, ...]:
        files = msgspec.json.decode(column, type=list[Attachment]) if column else ()
        return tuple(self.files.placed(file) if file.sha256 else file for file in files)

    def _index(self, first: int, last: int) -> None:
        # A thread between agents only repeats what the target's channel has.
        rows = self.sql(
            """SELECT messages.id, coalesce(parent, channel), text, attachments
            FROM messages CROSS JOIN channels ON channels.id = channel
            WHERE messages.id BETWEEN ? AND ? AND (parent IS NULL OR contact IS NOT NULL)""",
            *(first, last),
        )
        entries = (
            (id, channel, _spaced(searched(text, self._files(files)) if files else text))
            for id, channel, text, files in rows
        )
        self._db.executemany("INSERT INTO words (rowid, channel, text) VALUES (?, ?, ?)", entries)

    def upgrade(self, notify: Callable[[str], None] | None = None) -> None:
        """Give the messages of format 1 their files, and make them searchable."""
        with self.reading():
            left = self.setting("old_messages") or 0
        if notify and left > _INDEX_BATCH:
            notify(
                f"Indexing {left:,} older messages for search. "
                "This happens once, and goes on where it stopped if you interrupt it."
            )
        while True:
            with self.reading():
                if not self.setting("old_messages"):
                    return
            with self.writing():
                last = self.setting("old_messages")
                first = max(last - _INDEX_BATCH, 0) + 1
                self._move_out_files(first)
                self._index(first, last)
                self.set("old_messages", first - 1)

    def _move_out_files(self, first: int) -> None:
        moved: dict[int, list[Attachment]] = {}
        query = "SELECT * FROM old_attachments WHERE message >= ? ORDER BY message, rowid"
        for message, name, text in self.sql(query, first):
            file = Attachment(name, 0, "")  # of what was not text, only the name was kept
            if text is not None:
                file = self.files.add_bytes(name, text.encode())
            moved.setdefault(message, []).append(file)
        for id, files in moved.items():
            self.sql("UPDATE messages SET attachments = ? WHERE id = ?", self._column(files), id)
        self.sql("DELETE FROM old_attachments WHERE message >= ?", first)

    def matching(
        self, phrases: Sequence[str], channel: int | None, below: int, limit: int
    ) -> list[int]:
        """Return the ids of the newest messages that hold every phrase, in any inflection."""
        terms = ['text:"' + _spaced(phrase).replace('"', " ") + '"' for phrase in phrases]
        terms += [f"channel:{channel:d}"] if channel else []
        query = "SELECT rowid FROM words(?) WHERE rowid < ? ORDER BY rowid DESC LIMIT ?"
        return [id for (id,) in self.sql(query, " AND ".join(terms), below, limit)]

    def message(self, id: int) -> TeamMessage:
        """Return the message with this id."""
        return self.after(id - 1, 1)[0]

    def after(self, id: int, limit: int, **equal: object) -> list[TeamMessage]:
        """Return the first messages that match and have an id above `id`, oldest first."""
        rows = self._select("messages", equal, f"AND id > {id:d} ORDER BY id LIMIT {limit:d}")
        return [self._message(*row) for row in rows]

    def before(self, id: int | None, limit: int, **equal: object) -> list[TeamMessage]:
        """Return the last messages that match and have an id below `id`, newest first."""
        below = "" if id is None else f"AND id < {id:d}"
        rows = self._select("messages", equal, f"{below} ORDER BY id DESC LIMIT {limit:d}")
        return [self._message(*row) for row in rows]

    def round_history(self, group: int, opening: int, limit: int) -> list[TeamMessage]:
        """Return a group's messages, newest first, without what humans wrote after `opening`."""
        rest = f"AND (id <= {opening:d} OR kind != 'human') ORDER BY id DESC LIMIT {limit:d}"
        rows = self._select("messages", {"channel": group}, rest)
        return [self._message(*row) for row in rows]

    def hear(self, agent: str, message: int) -> None:
        """Add a message to an agent's own conversation."""
        self._insert("heard", agent=agent, message=message)

    def heard(self, agent: str, limit: int) -> list[TeamMessage]:
        """Return the end of an agent's own conversation, newest first."""
        query = """SELECT messages.* FROM heard JOIN messages ON messages.id = message
            WHERE agent = ? ORDER BY heard.id DESC LIMIT ?"""
        return [self._message(*row) for row in self.sql(query, agent, limit)]

    def _message(self, id: int, channel: int, time: float, *rest: Any) -> TeamMessage:
        kind, shown, name, text, column, outside_id, chain, closes = rest
        author, moment = Author(kind, shown, name), datetime.fromtimestamp(time, UTC)
        files = self._files(column) if column else ()
        return TeamMessage(
            id, channel, moment, author, text, files, outside_id, chain, bool(closes)
        )

    def start_chain(self, person: Person) -> int:
        """Add a chain that works for `person`, and return its id."""
        return self._insert("chains", person=json.dumps(astuple(person)), runner=self.runner)

    def chain(self, id: int) -> Chain:
        """Return the chain with this id."""
        _, person, *rest = self.sql("SELECT * FROM chains WHERE id = ?", id).fetchone()
        return Chain(id, _person(*json.loads(person)), *rest)

    def person(self, job: Job) -> Person:
        """Return whose rights a job has."""
        return A_CONTACT if job.restricted else self.chain(job.chain).person

    def reopen_chain(self, id: int) -> None:
        """Clear a chain's error and, if it had ended, make it this process's."""
        self.sql("UPDATE chains SET error = NULL WHERE id = ?", id)
        if not self.jobs(chain=id):
            self.sql("UPDATE chains SET runner = ? WHERE id = ?", self.runner, id)

    def count(self, chain: int, what: Literal["hand_offs", "agents_made", "group_turns"]) -> None:
        """Add one to a counter of a chain."""
        self.sql(f"UPDATE chains SET {what} = {what} + 1 WHERE id = ?", chain)

    def fail_chain(self, chain: int, error: str) -> None:
        """Record why a turn of this chain gave no answer."""
        self.sql("UPDATE chains SET error = ? WHERE id = ?", error, chain)

    def errors(self, runner: str) -> list[str]:
        """Return the errors of a runner's chains."""
        return [row[-1] for row in self._select("chains", {"runner": runner}) if row[-1]]

    def runners(self, *, running: bool = False) -> Set[str | None]:
        """Return the runners that unfinished work belongs to. None stands for no runner."""
        jobs = "SELECT chain FROM jobs WHERE token > ''" if running else "SELECT chain FROM jobs"
        return {row[0] for row in self.sql(f"SELECT runner FROM chains WHERE id IN ({jobs})")}

    def adopt(self, gone: str | None, runner: str | None) -> None:
        """Take over from a runner that has ended. Its turns start again, with new tokens."""
        chains = "SELECT id FROM chains WHERE runner IS ? AND id IN (SELECT chain FROM jobs)"
        self.sql(f"UPDATE jobs SET token = NULL WHERE chain IN ({chains})", gone)
        self.sql(f"UPDATE chains SET runner = ? WHERE id IN ({chains})", runner, gone)

    def queue(
        self,
        chain: int,
        channel: TeamChannel,
        cause: Cause,
        message: int,
        agent: str | None = None,
        thread: int | None = None,
        restricted: bool = False,
    ) -> int:
        """Queue a turn that responds to `message`, by the channel's agent unless one is named."""
        place = {"channel": channel.id, "agent": agent or channel.name, "thread": thread}
        return self._insert(
            "jobs", chain=chain, cause=cause, message=message, restricted=restricted, **place
        )

    def jobs(self, **equal: object) -> list[Job]:
        """Return the queued and running turns that match, oldest first."""
        return [Job(*row) for row in self._select("jobs", equal)]

    def running(self) -> list[Job]:
        """Return the jobs whose turns are being taken, in any process."""
        return [Job(*row) for row in self._select("jobs", {}, "AND token > ''")]

    def next_job(self, runner: str) -> Job | None:
        """Return a job of this runner's that is first in its channel, if one more may run."""
        # A group's turns all respond to the human's message, so a round ends before the next.
        row = self.sql(
            """SELECT * FROM jobs WHERE token IS NULL
            AND (cause = 'contact'
                 OR (SELECT count(*) FROM jobs WHERE token > '' AND cause != 'contact') < ?)
            AND channel NOT IN (SELECT channel FROM jobs WHERE token > '')
            AND (SELECT runner FROM chains WHERE id = jobs.chain) = ?
            AND id = (SELECT id FROM jobs AS other WHERE channel = jobs.channel
                      ORDER BY message, id LIMIT 1)
            ORDER BY id LIMIT 1""",
            *(self.setting("parallel"), runner),
        ).fetchone()
        return Job(*row) if row else None

    def start(self, job: Job) -> Job:
        """Give a job the token of a new attempt."""
        attempt = os.urandom(16).hex(), self.clock.now().timestamp()
        self.sql("UPDATE jobs SET token = ?, started = ? WHERE id = ?", *attempt, job.id)
        return self.jobs(id=job.id)[0]

    def set_chat(self, job: Job, chat: str) -> bool:
        """Note where a job's contact is asked. Says whether this attempt is still the job's."""
        return self.sql("UPDATE jobs SET chat = ? WHERE token = ?", chat, job.token).rowcount > 0

    def remove(self, job: Job) -> None:
        """Take a job out of the queue, with its effects."""
        self.sql("DELETE FROM jobs WHERE id = ?", job.id)
        self.sql("DELETE FROM effects WHERE job = ?", job.id)

    def effects(self, job: Job) -> list[Effect]:
        """Return what a job's tool calls have changed, in order."""
        return [Effect(*row) for row in self._select("effects", {"job": job.id})]

    def save_effect(self, effect: Effect) -> None:
        """Store an effect, as a new one if it has no id."""
        self.sql("REPLACE INTO effects VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *astuple(effect))

    def add_failure(self, failure: Failure) -> None:
        """Keep a turn, so that it can be tried again."""
        job, effects = (
            json.dumps(astuple(failure.job)),
            json.dumps([*map(astuple, failure.effects)]),
        )
        place = {"agent": failure.job.agent, "channel": failure.job.channel}
        self._insert("failures", id=failure.notice, job=job, effects=effects, **place)

    def failures(self) -> list[Failure]:
        """Return the turns that can be tried again, oldest first."""
        return [
            Failure(id, Job(*json.loads(job)), [Effect(*one) for one in json.loads(effects)])
            for id, _, _, job, effects in self._select("failures", {})
        ]

    def forget_failures(self, agent: str, channel: int, first: int, last: int) -> None:
        """Drop an agent's failures in a channel whose notices have ids in this range."""
        where = "agent = ? AND channel = ? AND id BETWEEN ? AND ?"
        self.sql(f"DELETE FROM failures WHERE {where}", agent, channel, first, last)

    def schedules(self, due_by: datetime | None = None, **equal: object) -> list[Schedule]:
        """Return the schedules that match, soonest first."""
        rest = f"AND due <= {due_by.timestamp()}" if due_by else ""
        return [
            _schedule(*row) for row in self._select("schedules", equal, f"{rest} ORDER BY due, id")
        ]

    def save_schedule(self, schedule: Schedule) -> Schedule:
        """Store a schedule, as a new one if its id is 0."""
        saved = self.sql(
            "REPLACE INTO schedules VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(schedule.id or None, schedule.agent, schedule.title, schedule.prompt),
            *(schedule.due.timestamp(), msgspec.json.encode(schedule.repeat).decode()),
            json.dumps(astuple(schedule.person)),
        )
        return replace(schedule, id=saved.lastrowid or 0)

    def cancel(self, schedule: Schedule) -> None:
        """Delete a schedule."""
        self.sql("DELETE FROM schedules WHERE id = ?", schedule.id)

    def add_read(self, request: ReadRequest) -> int:
        """Leave a question for the surface, and return its id."""
        return self._insert("reads", request=json.dumps(astuple(request)))

    def open_reads(self, after: int) -> dict[int, ReadRequest]:
        """Return the unanswered questions with an id above `after`."""
        rows = self.sql("SELECT id, request FROM reads WHERE id > ? AND answer IS NULL", after)
        asked = {id: json.loads(request) for id, request in rows}
        return {id: ReadRequest(c, a, n, _person(*p)) for id, (c, a, n, p) in asked.items()}

    def answer_read(self, id: int, answer: object) -> None:
        """Leave the surface's answer for the asker."""
        self.sql("UPDATE reads SET answer = ? WHERE id = ?", json.dumps(answer), id)

    def read_answer(self, id: int) -> Any:
        """Return the answer to a question, or None so far."""
        return json.loads(self._value("SELECT answer FROM reads WHERE id = ?", id) or "null")

    def remove_read(self, id: int) -> None:
        """Forget a question."""
        self.sql("DELETE FROM reads WHERE id = ?", id)


def storable(text: str) -> str:
    """Replace halves of surrogate pairs, which arguments and JSON can hold and SQLite cannot."""
    return text.encode(errors="replace").decode()


def searched(text: str, files: Sequence[Attachment]) -> str:
    """Return all of a message that a search looks at."""
    starts = (
        f"[Attachment: {f.name}]\n{attached.text_start(f, MAX_SEARCHED_CHARS)}" for f in files
    )
    return "\n\n".join([text, *starts])


def _spaced(text: str) -> str:
    return text if text.isascii() else re.sub(_JOINED, r" \g<0> ", normalize("NFKC", text))


def _person(name: str, tier: int, outside_id: str | None) -> Person:
    return Person(name, Tier(tier), outside_id)


def _channels(rows: sqlite3.Cursor) -> list[TeamChannel]:
    return [
        TeamChannel(id, kind, name or "", shown, bool(gone), outside, parent, _list(members), *rest)
        for id, kind, name, shown, gone, outside, parent, members, *rest in rows
    ]


def _schedule(id: int, agent: str, title: str, prompt: str, due: float, *rest: str) -> Schedule:
    repeat, person = msgspec.json.decode(rest[0], type=Repeat | None), _person(*json.loads(rest[1]))
    return Schedule(id, agent, title, prompt, datetime.fromtimestamp(due, UTC), repeat, person)


def _list(column: str | None) -> Sequence[str]:
    return json.loads(column) if column else ()
