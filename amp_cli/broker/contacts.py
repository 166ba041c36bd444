"""Who may call an agent, and the channels that they open. Only a secret's hash is stored."""

from datetime import UTC, datetime
from uuid import uuid4

from amp_cli.broker import keys, limits, rules
from amp_cli.broker.accounts import Accounts
from amp_cli.broker.channels import ChannelService
from amp_cli.broker.db import Database
from amp_cli.broker.errors import InvalidField, NotForGuests, RequestRefused
from amp_cli.broker.records import ChannelState, KeyHolder
from amp_cli.protocol import wire
from amp_cli.protocol.contacts import Call, Contact, NewCall, NewContact
from amp_cli.protocol.wire import Code

OVER_IROH = "direct"  # the client of each request that the direct host passes on

_DAY_SECONDS = 24 * 3600
_WITH_CHANNEL = "calls JOIN channels c ON c.token = calls.token"


class ContactService:
    """An agent's contacts and their calls."""

    def __init__(self, db: Database, accounts: Accounts, channels: ChannelService) -> None:
        self._db = db
        self._run = db.run
        self._accounts = accounts
        self._channels = channels

    def invite(self, agent: KeyHolder, new: NewContact) -> None:
        """Let the holder of a secret call. Repeating the request changes nothing."""
        if agent.owner is None:
            raise NotForGuests
        with self._db.transaction():
            self._db.lock(f"contacts {agent.owner}")
            sql = "SELECT name, secret_hash FROM contacts WHERE agent_id = ?"
            known = {row[0]: row[1] for row in self._run(sql, agent.agent_id)}
            if known.get(new.name) == new.secret_sha256:
                return
            if new.name in known:
                raise RequestRefused(409, "name_taken", f"{new.name} is already invited")
            if self._run("SELECT 1 FROM contacts WHERE secret_hash = ?", new.secret_sha256):
                raise InvalidField("Make a new secret for each contact", "body", "secret_sha256")
            if len(known) >= limits.MAX_CONTACTS_PER_AGENT:
                most = limits.MAX_CONTACTS_PER_AGENT
                raise RequestRefused(403, "too_many_contacts", f"The limit is {most} contacts")
            self._run(
                """INSERT INTO contacts (id, agent_id, name, via, secret_hash, created_at)
                   VALUES (?, ?, ?, ?, ?, ?)""",
                *(str(uuid4()), agent.agent_id, new.name, new.via, new.secret_sha256),
                self._channels.now(),
            )

    def of(self, agent: KeyHolder) -> tuple[Contact, ...]:
        """Return an agent's contacts, by name."""
        rows = self._run(
            """SELECT name, via, created_at,
                      (SELECT max(created_at) FROM calls WHERE contact_id = contacts.id)
               FROM contacts WHERE agent_id = ? ORDER BY name""",
            agent.agent_id,
        )
        return tuple(
            Contact(name=name, via=via, invited_at=_time(at), last_called_at=last and _time(last))
            for name, via, at, last in rows
        )

    def remove(self, agent: KeyHolder, name: str) -> None:
        """End a contact's link, the keys of its seats and its chats, all in one step."""
        with self._db.transaction():
            sql = "SELECT id, secret_hash FROM contacts WHERE agent_id = ? AND name = ?"
            for contact_id, secret_hash in self._run(sql, agent.agent_id, name):
                self._db.lock(f"contact {secret_hash}")
                for token, _ in self._unclosed(contact_id):
                    self._channels.close(agent, token, "contact removed")
                theirs = "FROM calls WHERE contact_id = ?"
                sql = f"UPDATE agents SET key_hash = NULL WHERE id IN (SELECT guest_id {theirs})"
                self._run(sql, contact_id)
                self._run(
                    f"DELETE FROM direct_chats WHERE token IN (SELECT token {theirs})", contact_id
                )
                self._run("DELETE FROM contacts WHERE id = ?", contact_id)

    def call(self, new: NewCall, client: str) -> tuple[KeyHolder, ChannelState]:
        """Open a channel for a contact, or find the one that this request opened before."""
        secret_hash, now = keys.digest(new.secret), self._channels.now()
        with self._db.transaction():
            self._db.lock(f"contact {secret_hash}")
            rows = self._run(
                """SELECT c.id, c.name, c.via, a.id, a.owner, a.address
                   FROM contacts c JOIN agents a ON a.id = c.agent_id WHERE c.secret_hash = ?""",
                secret_hash,
            )
            if not rows or (client == OVER_IROH and rows[0][2] != "direct"):
                raise RequestRefused(401, "unknown_contact", "Unknown or removed contact")
            contact_id, name, via = rows[0][:3]
            agent = KeyHolder(*rows[0][3:])
            guest, is_new = self._accounts.guest(name, new.api_key, contact=True)
            if not is_new:
                sql = "SELECT token FROM calls WHERE contact_id = ? AND guest_id = ?"
                for (token,) in self._run(sql, contact_id, guest.agent_id):
                    return guest, self._channels.as_member(guest, token)[0]
                raise InvalidField("Make a new key for each call", "body", "api_key")
            self._check_after(contact_id, new.after)
            self._make_room(agent, contact_id, now)
            wanted = wire.NewChannel(
                agent_id=guest.agent_id,
                initial_prompt=new.initial_prompt,
                max_turns=new.max_turns,
                ttl_seconds=new.ttl_seconds or limits.MAX_TTL_SECONDS,
                after=new.after,
            )
            channel = self._channels.create(guest, wanted, callee=agent)
            self._run(
                """INSERT INTO calls (token, agent_id, contact_id, contact, guest_id, created_at)
                   VALUES (?, ?, ?, ?, ?, ?)""",
                *(channel.token, agent.agent_id, contact_id, name, guest.agent_id, now),
            )
            if via == "direct":
                self._run("INSERT INTO direct_chats (token) VALUES (?)", channel.token)
            self._db.announce(agent.agent_id)
        return guest, channel

    def calls_to(self, agent: KeyHolder) -> tuple[Call, ...]:
        """Return the calls that an agent has not left, oldest first."""
        now = self._channels.now()
        rows = self._run(
            f"""SELECT c.token, calls.contact, c.status, c.turn_count, c.expires_at
                FROM {_WITH_CHANNEL} WHERE calls.agent_id = ? AND calls.has_left = 0
                ORDER BY calls.created_at, c.token LIMIT ?""",
            agent.agent_id,
            limits.MAX_LISTED,
        )
        return tuple(
            Call(
                join_token=token,
                contact=name,
                status=rules.status_as_of(status, expires_at, now),
                turn_count=turn_count,
            )
            for token, name, status, turn_count, expires_at in rows
        )

    def leave(self, agent: KeyHolder, token: str) -> None:
        """Note that a member has all of a closed channel, so that nothing is kept up for it."""
        channel, _ = self._channels.as_member(agent, token)
        if channel.status != "closed":
            raise RequestRefused(409, "not_ended", "Only a chat that has ended can be left")
        with self._db.transaction(durable=False):
            table = "calls" if agent.owner else "direct_chats"
            self._run(f"UPDATE {table} SET has_left = 1 WHERE token = ?", token)

    def _check_after(self, contact_id: str, after: str | None) -> None:
        sql = f"SELECT 1 FROM {_WITH_CHANNEL} WHERE c.id = ? AND calls.contact_id = ?"
        if after is not None and not self._run(sql, after, contact_id):
            message = "The earlier chat was not held through this link, or has been erased"
            raise InvalidField(message, "body", "after")

    def _make_room(self, agent: KeyHolder, contact_id: str, now: float) -> None:
        """Keep one contact from using up its owner's channels or storage."""
        count, size_bytes = self._run(
            f"""SELECT count(*), coalesce(sum(c.stored_bytes), 0) FROM {_WITH_CHANNEL}
                WHERE calls.contact_id = ? AND calls.created_at > ?""",
            contact_id,
            now - _DAY_SECONDS,
        )[0]
        if count >= limits.CALLS_PER_CONTACT_PER_DAY or size_bytes >= limits.CALL_BYTES_PER_DAY:
            raise _no_room(
                f"In 24 hours a contact may open {limits.CALLS_PER_CONTACT_PER_DAY:,} chats, "
                f"which hold up to {limits.CALL_BYTES_PER_DAY / 1e6:,g} MB"
            )
        unclosed = self._unclosed(contact_id)
        if len(unclosed) >= limits.MAX_CALLS_PER_CONTACT:
            # A job that was killed leaves its chat open, and has nothing left to close it with.
            idle = next((token for token, is_idle in unclosed if is_idle), None)
            if idle is None:
                raise _no_room(f"{len(unclosed)} of this contact's chats already await an answer")
            self._channels.close(agent, idle, "left open")

    def _unclosed(self, contact_id: str) -> list[tuple[str, bool]]:
        """Return the token of each chat, oldest first, and whether no answer is due in it."""
        now = self._channels.now()
        rows = self._run(
            f"""SELECT c.token, c.status, c.expires_at, c.created_at, c.turn_count, (
                    SELECT read_seq FROM seats WHERE channel_id = c.id AND position = 1)
                FROM {_WITH_CHANNEL}
                WHERE calls.contact_id = ? AND calls.has_left = 0 AND c.status != 'closed'
                ORDER BY calls.created_at""",
            contact_id,
        )
        found = []
        for token, status, expires_at, created_at, turns, read_seq in rows:
            paused = rules.status_as_of(status, expires_at, now) != "open"
            # The contact speaks first, so an even count that the agent has read ends with its own.
            answered = turns % 2 == 0 and read_seq == turns
            found.append((token, paused or (answered and now - created_at > 3600)))
        return found


def _no_room(why: str) -> RequestRefused:
    return RequestRefused(429, Code.TOO_MANY_CHANNELS, why)


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
