"""The queries about chats and accounts, in one dialect for both databases. No rules live here."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import astuple

from amp_cli.broker import limits
from amp_cli.broker.db import Database, Row, Statement
from amp_cli.broker.records import (
    ChannelState,
    KeyHolder,
    MessageRow,
    Notice,
    Owner,
    SeatState,
    StoredAgent,
)
from amp_cli.errors import StorageError
from amp_cli.protocol.wire import Posted

# Columns, in the order of each record's fields.
_OWNER = "id, username, password_hash, created_at"
_SEAT = "position, agent_id, owner, address, joined_at, polled_at, read_seq, read_at, asking_since"
_AGENT = "id, owner, name, address, role, description, system_prompt, created_at"
_NOTICE = "id, owner, channel_id, subject, body, is_read, created_at"

# One statement, so that a reader sees a channel and its seats as they were at one moment.
_CHANNELS = """
    SELECT c.id, c.token, c.prompt, c.status, c.max_turns, c.turn_count, c.expires_at,
           c.created_at, c.closed_at, c.close_reason,
           c.ttl_from_join_seconds, c.continued_at, c.closed_from, c.closed_by_owner, c.after_id,
           s.position, s.agent_id, s.owner, s.address, s.joined_at, s.polled_at, s.read_seq,
           s.read_at, s.asking_since
    FROM channels c JOIN seats s ON s.channel_id = c.id"""
_CHANNEL_BY_TOKEN = f"{_CHANNELS} WHERE c.token = ? ORDER BY s.position"
_KEY_HOLDER = "SELECT id, owner, address FROM agents WHERE key_hash = ?"
_MESSAGES_BETWEEN = """
    FROM messages WHERE opened = ? AND channel_id = ? AND seq > ? AND seq <= ? ORDER BY seq"""

_ROW_BYTES = 256  # what a short row costs to show, so that many of them fill a part too
_SIZES_AT_ONCE = 128


def first_queries(key_hash: str, token: str) -> list[Statement]:
    """Return the queries with which every request about a channel begins."""
    return [(_KEY_HOLDER, (key_hash,)), (_CHANNEL_BY_TOKEN, (token,))]


def served_url(db: Database) -> str | None:
    """Return where this database was last served."""
    rows = db.run("SELECT value FROM settings WHERE name = 'url'")
    return rows[0][0] if rows else None


def save_served_url(db: Database, url: str) -> None:
    """Remember where this database is served, for the workdirs that are made from it."""
    db.run(
        """INSERT INTO settings (name, value) VALUES ('url', ?)
           ON CONFLICT (name) DO UPDATE SET value = excluded.value""",
        url,
    )


class ChannelStore:
    """Channels, seats and messages."""

    def __init__(self, db: Database) -> None:
        self._run = db.run

    def find(self, token: str) -> ChannelState | None:
        rows = self._run(_CHANNEL_BY_TOKEN, token)
        return _channel(rows) if rows else None

    def of_owner(self, owner: str) -> Iterator[list[ChannelState]]:
        """Yield the newest first, in parts. Past the limit, closed ones are the first left out."""
        sizes = self._run(
            """SELECT id, size FROM (
                   SELECT id, created_at, length(prompt) + coalesce(length(close_reason), 0) AS size
                   FROM channels WHERE id IN (SELECT channel_id FROM seats WHERE owner = ?)
                   ORDER BY status = 'closed', created_at DESC LIMIT ?) AS listed
               ORDER BY created_at DESC, id""",
            owner,
            limits.MAX_LISTED,
        )
        for ids in _parts(sizes):
            order = "c.created_at DESC, c.id, s.position"
            rows = self._run(f"{_CHANNELS} WHERE c.id IN ({_marks(ids)}) ORDER BY {order}", *ids)
            yield [_channel(list(group)) for _, group in groupby(rows, key=lambda row: row[0])]

    def count_open(self, owner: str, now: float) -> int:
        sql = "SELECT count(*) FROM channels WHERE owner = ? AND status = 'open' AND expires_at > ?"
        return int(self._run(sql, owner, now)[0][0])

    def add(self, channel: ChannelState) -> None:
        self._run(
            """INSERT INTO channels
               (id, token, owner, prompt, status, max_turns, turn_count, expires_at, created_at,
                ttl_from_join_seconds, after_id)
               VALUES (?, ?, ?, ?, 'open', ?, 0, ?, ?, ?, ?)""",
            channel.id,
            channel.token,
            channel.owner,
            channel.prompt.encode(),
            channel.max_turns,
            channel.expires_at,
            channel.created_at,
            channel.ttl_from_join_seconds,
            channel.after,
        )
        for seat in channel.seats:
            self._add_seat(channel.id, seat)

    def save(self, old: ChannelState, new: ChannelState) -> None:
        """Write what differs. Limits and reasons only change along with the status or a join."""
        for seat in new.seats[len(old.seats) :]:
            self._add_seat(new.id, seat)
        if new.turn_count != old.turn_count:
            self._run("UPDATE channels SET turn_count = ? WHERE id = ?", new.turn_count, new.id)
        for before, seat in zip(old.seats, new.seats, strict=False):
            if seat.asking_since != before.asking_since:
                sql = "UPDATE seats SET asking_since = ? WHERE channel_id = ? AND position = ?"
                self._run(sql, seat.asking_since, new.id, seat.position)
        if (new.status, new.ttl_from_join_seconds) != (old.status, old.ttl_from_join_seconds):
            self._run(
                """UPDATE channels
                   SET status = ?, max_turns = ?, expires_at = ?, closed_at = ?, close_reason = ?,
                       ttl_from_join_seconds = ?, continued_at = ?, closed_from = ?,
                       closed_by_owner = ?
                   WHERE id = ?""",
                new.status,
                new.max_turns,
                new.expires_at,
                new.closed_at,
                new.close_reason,
                new.ttl_from_join_seconds,
                new.continued_at,
                new.closed_from,
                new.closed_by_owner,
                new.id,
            )

    def _add_seat(self, channel_id: str, seat: SeatState) -> None:
        sql = f"INSERT INTO seats (channel_id, {_SEAT}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._run(sql, channel_id, *astuple(seat))

    def save_poll(
        self, channel_id: str, position: int, polled_at: float, read_seq: int, read_at: float | None
    ) -> None:
        self._run(
            """UPDATE seats SET polled_at = ?, read_seq = ?, read_at = ?
               WHERE channel_id = ? AND position = ? AND read_seq <= ?""",
            polled_at,
            read_seq,
            read_at,
            channel_id,
            position,
            read_seq,
        )

    def messages(self, channel: ChannelState, after: int, last: int) -> Iterator[list[MessageRow]]:
        """Yield the messages above seq `after` and up to `last`, in parts."""
        while after < last:
            ends = [last]
            if last - after > 2:
                sql = f"SELECT seq, length(body) {_MESSAGES_BETWEEN}"
                ahead = min(last, after + _SIZES_AT_ONCE)
                ends = [seqs[-1] for seqs in _parts(self._run(sql, *_key(channel), after, ahead))]
            for end in ends or [last]:
                sql = f"SELECT seq, position, body, created_at {_MESSAGES_BETWEEN}"
                rows = self._run(sql, *_key(channel), after, end)
                if len(rows) != end - after:
                    raise StorageError("A chat was erased while it was being read.")
                yield [MessageRow(seq, seat, body.decode(), at) for seq, seat, body, at in rows]
                after = end

    def message_bytes(self, channel: ChannelState) -> int:
        sql = "SELECT sum(length(body)) FROM messages WHERE opened = ? AND channel_id = ?"
        return int(self._run(sql, *_key(channel))[0][0] or 0)

    def add_message(
        self, channel: ChannelState, turn: MessageRow, key: str | None, answer: Posted
    ) -> None:
        self._run(
            """INSERT INTO messages (opened, channel_id, seq, position, body, created_at,
                                     idempotency_key, status_after, max_turns_after)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            *_key(channel),
            turn.seq,
            turn.position,
            turn.body.encode(),
            turn.created_at,
            key,
            answer.status,
            answer.max_turns,
        )

    def first_answer(self, channel: ChannelState, position: int, key: str) -> Posted | None:
        for seq, status, max_turns in self._run(
            """SELECT seq, status_after, max_turns_after FROM messages
               WHERE opened = ? AND channel_id = ? AND position = ? AND idempotency_key = ?""",
            *_key(channel),
            position,
            key,
        ):
            return Posted(seq=seq, status=status, turn_count=seq, max_turns=max_turns)
        return None

    def add_stored_bytes(self, channel: ChannelState, size_bytes: int) -> int:
        """Add to a chat's total and to its owner's, and return the owner's."""
        more = "SET stored_bytes = stored_bytes + ?"
        self._run(f"UPDATE channels {more} WHERE id = ?", size_bytes, channel.id)
        sql = f"UPDATE owners {more} WHERE username = ? RETURNING stored_bytes"
        return int(self._run(sql, size_bytes, channel.owner)[0][0])

    def ended_before(self, moment: float, *, paused_too: bool) -> list[str]:
        """Return the tokens of chats that were closed by then, or else ran out of time by then."""
        ended = "coalesce(closed_at, expires_at)" if paused_too else "closed_at"
        rows = self._run(f"SELECT token FROM channels WHERE {ended} < ? ORDER BY token", moment)
        return [token for (token,) in rows]

    def erase(self, channel: ChannelState) -> int:
        """Delete a chat and all that exists only for it. Return the bytes that it was charged."""
        size_bytes = self._run("SELECT stored_bytes FROM channels WHERE id = ?", channel.id)[0][0]
        self.add_stored_bytes(channel, -size_bytes)
        self._run("DELETE FROM messages WHERE opened = ? AND channel_id = ?", *_key(channel))
        self._run("UPDATE files SET channel_id = NULL WHERE channel_id = ?", channel.id)
        self._run("DELETE FROM notices WHERE channel_id = ?", channel.id)
        self._run("DELETE FROM forgotten_seats WHERE channel_id = ?", channel.id)
        self._run("DELETE FROM seats WHERE channel_id = ?", channel.id)
        self._run("DELETE FROM channels WHERE id = ?", channel.id)
        for table in ("calls", "direct_chats", "a2a_messages", "a2a_exchanges"):
            self._run(f"DELETE FROM {table} WHERE token = ?", channel.token)
        guest = "DELETE FROM agents WHERE id = ? AND owner IS NULL AND role = 'guest'"
        for seat in channel.seats:
            self._run(guest, seat.agent_id)
        return int(size_bytes)


def _parts(sizes: Sequence[Row]) -> Iterator[list[Any]]:
    """Group the keys of (key, size) rows, so that each group is quick to load and show."""
    keys, total = [], 0
    for key, size_bytes in sizes:
        keys.append(key)
        total += size_bytes + _ROW_BYTES
        if total >= limits.PART_BYTES:
            yield keys
            keys, total = [], 0
    if keys:
        yield keys


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _key(channel: ChannelState) -> tuple[int, str]:
    """Return what a channel's messages are filed under."""
    return int(channel.created_at), channel.id


def _channel(rows: Sequence[Row]) -> ChannelState:
    first = rows[0]
    fields: Row = (
        *first[:2],
        first[2].decode(),
        *first[3:10],
        tuple(SeatState(*r[15:]) for r in rows),
        *first[10:15],
    )
    return ChannelState(*fields)


class AccountStore:
    """Owners, their sessions, and agents with their keys."""

    def __init__(self, db: Database) -> None:
        self._run = db.run

    def owner(self, username: str) -> Owner | None:
        rows = self._run(f"SELECT {_OWNER} FROM owners WHERE username = ?", username)
        return Owner(*rows[0]) if rows else None

    def add_owner_if_new(self, owner: Owner) -> None:
        sql = f"INSERT INTO owners ({_OWNER}) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self._run(sql, *astuple(owner))

    def set_password_hash(self, username: str, password_hash: str) -> None:
        self._run("UPDATE owners SET password_hash = ? WHERE username = ?", password_hash, username)

    def session_owner(self, token_hash: str, now: float) -> str | None:
        sql = "SELECT owner FROM sessions WHERE token_hash = ? AND expires_at > ?"
        rows = self._run(sql, token_hash, now)
        return rows[0][0] if rows else None

    def add_session(self, token_hash: str, owner: str, expires_at: float) -> None:
        sql = "INSERT INTO sessions (token_hash, owner, expires_at) VALUES (?, ?, ?)"
        self._run(sql, token_hash, owner, expires_at)

    def drop_session(self, token_hash: str) -> None:
        self._run("DELETE FROM sessions WHERE token_hash = ?", token_hash)

    def drop_sessions(self, owner: str, expiring_before: float) -> None:
        """Drop those that expire before this time, and the oldest past the limit."""
        self._run(
            """DELETE FROM sessions WHERE owner = ? AND (expires_at < ? OR token_hash NOT IN (
                   SELECT token_hash FROM sessions WHERE owner = ?
                   ORDER BY expires_at DESC LIMIT ?))""",
            owner,
            expiring_before,
            owner,
            limits.MAX_SESSIONS_PER_OWNER - 1,
        )

    def caller(self, key_hash: str) -> KeyHolder | None:
        rows = self._run(_KEY_HOLDER, key_hash)
        return KeyHolder(*rows[0]) if rows else None

    def agent(self, agent_id: str) -> StoredAgent | None:
        rows = self._run(f"SELECT {_AGENT} FROM agents WHERE id = ?", agent_id)
        return StoredAgent(*rows[0]) if rows else None

    def addresses_of(self, owner: str) -> dict[str, str]:
        """Return the id of each of an owner's agents, by address."""
        return dict(self._run("SELECT address, id FROM agents WHERE owner = ?", owner))

    def agents_of(self, owner: str) -> Iterator[list[StoredAgent]]:
        """Yield the oldest first, in parts."""
        order = "ORDER BY created_at, address"
        size = "length(description) + length(system_prompt)"
        for ids in _parts(
            self._run(f"SELECT id, {size} FROM agents WHERE owner = ? {order}", owner)
        ):
            rows = self._run(
                f"SELECT {_AGENT} FROM agents WHERE id IN ({_marks(ids)}) {order}", *ids
            )
            yield [StoredAgent(*row) for row in rows]

    def all_agents(self) -> list[tuple[StoredAgent, bool]]:
        """Return every agent, with whether it has a key."""
        sql = f"SELECT {_AGENT}, key_hash FROM agents ORDER BY owner IS NULL, owner, created_at"
        return [(StoredAgent(*row[:-1]), row[-1] is not None) for row in self._run(sql)]

    def add_agent_if_new(self, agent: StoredAgent) -> None:
        sql = f"INSERT INTO agents ({_AGENT}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._run(f"{sql} ON CONFLICT DO NOTHING", *astuple(agent))

    def has_key(self, agent_id: str) -> bool:
        return bool(self._run("SELECT 1 FROM agents WHERE id = ? AND key_hash > ''", agent_id))

    def set_key_hash(self, agent_id: str, key_hash: str | None) -> None:
        self._run("UPDATE agents SET key_hash = ? WHERE id = ?", key_hash, agent_id)


class NoticeStore:
    """The owners' inboxes."""

    def __init__(self, db: Database) -> None:
        self._run = db.run

    def add(self, notice: Notice) -> None:
        self._run(f"INSERT INTO notices ({_NOTICE}) VALUES (?, ?, ?, ?, ?, ?, ?)", *astuple(notice))

    def find(self, notice_id: str) -> Notice | None:
        rows = self._run(f"SELECT {_NOTICE} FROM notices WHERE id = ?", notice_id)
        return Notice(*rows[0]) if rows else None

    def newest(self, owner: str, *, read_too: bool) -> Sequence[Row]:
        """Return the id and size of each notice, for `load`."""
        return self._run(
            """SELECT id, length(body) FROM notices WHERE owner = ? AND is_read <= ?
               ORDER BY created_at DESC, id LIMIT ?""",
            owner,
            int(read_too),
            limits.MAX_LISTED,
        )

    def load(self, listed: Sequence[Row]) -> Iterator[list[Notice]]:
        """Yield these notices in the same order, in parts."""
        for ids in _parts(listed):
            rows = self._run(f"SELECT {_NOTICE} FROM notices WHERE id IN ({_marks(ids)})", *ids)
            yield sorted((Notice(*row) for row in rows), key=lambda notice: ids.index(notice.id))

    def set_read(self, notice_id: str, is_read: bool) -> None:
        self._run("UPDATE notices SET is_read = ? WHERE id = ?", int(is_read), notice_id)
