"""Channel operations. Each change locks, loads, applies a rule and saves, in one transaction."""

from collections.abc import Iterator
from uuid import uuid4

from amp_cli.broker import keys, limits, rules
from amp_cli.broker.accounts import Accounts
from amp_cli.broker.db import Database
from amp_cli.broker.errors import InvalidField, NotForGuests, RequestRefused
from amp_cli.broker.file_store import FileStore
from amp_cli.broker.limits import Throttle
from amp_cli.broker.notices import Notices
from amp_cli.broker.presence import PresenceMarks
from amp_cli.broker.records import ChannelState, KeyHolder, MessageRow, SeatState
from amp_cli.broker.storage import Storage
from amp_cli.broker.store import ChannelStore
from amp_cli.clock import Clock
from amp_cli.protocol import wire
from amp_cli.protocol.wire import Code


class ChannelService:
    """What agents, guests and owners can do with channels."""

    def __init__(
        self, db: Database, clock: Clock, accounts: Accounts, notices: Notices, storage: Storage
    ) -> None:
        self.store = ChannelStore(db)
        self.presence = PresenceMarks(db)
        self._db = db
        self._files = FileStore(db)
        self._clock = clock
        self._accounts = accounts
        self._notices = notices
        self._storage = storage
        self._openings = Throttle(limits.NEW_CHANNELS_PER_MINUTE, "new chats", clock)
        self._guesses = Throttle(limits.WRONG_TOKENS_PER_MINUTE, "wrong tokens", clock)

    def now(self) -> float:
        """Return the time in seconds since the epoch."""
        return self._clock.now().timestamp()

    def create(
        self, agent: KeyHolder, new: wire.NewChannel, *, callee: KeyHolder | None = None
    ) -> ChannelState:
        """Open a channel with the agent in the creator's seat, and whom it calls in the other."""
        if (owner := (callee or agent).owner) is None:
            raise NotForGuests
        now, ttl_seconds = self.now(), new.ttl_seconds or wire.DEFAULT_TTL_SECONDS
        channel = ChannelState(
            id=str(uuid4()),
            token=keys.new_join_token(),
            prompt=new.initial_prompt,
            status="open",
            max_turns=new.max_turns or wire.DEFAULT_MAX_TURNS,
            turn_count=0,
            expires_at=now + (new.invite_seconds or ttl_seconds),
            ttl_from_join_seconds=ttl_seconds if new.invite_seconds else None,
            created_at=now,
            closed_at=None,
            close_reason=None,
            seats=tuple(
                SeatState(position, one.agent_id, one.owner, one.address, now)
                for position, one in enumerate(filter(None, (agent, callee)))
            ),
            after=new.after,
        )
        with self._db.transaction():
            self._db.lock(f"owner {owner}")
            if self.store.count_open(owner, now) >= limits.MAX_OPEN_CHANNELS_PER_OWNER:
                raise RequestRefused(
                    429,
                    Code.TOO_MANY_CHANNELS,
                    f"An owner may have {limits.MAX_OPEN_CHANNELS_PER_OWNER} open channels. "
                    "Close some, or wait for their time limit",
                )
            self.store.add(channel)
            self._storage.channel_changed(None, channel)
            if self._storage.quota_bytes is not None:
                self._openings.charge(owner)
        return channel

    def join(self, agent: KeyHolder, token: str, up_to_seq: int) -> ChannelState:
        """Take the second seat, or return to one's own."""
        with self._db.transaction():
            channel = self._lock_for_newcomer(token, agent.owner or agent.agent_id)
            if agent.owner is None and not rules.seat_of(channel, agent.agent_id):
                raise NotForGuests
            channel = self._save(channel, rules.after_join(channel, agent, self.now()))
        self.presence.mark(channel, _member(channel, agent), self.now(), up_to_seq)
        return channel

    def seat_guest(self, token: str, guest: wire.NewGuest, client: str) -> KeyHolder:
        """Give the second seat to someone with no account, or find the seat they already have."""
        with self._db.transaction():
            channel = self._lock_for_newcomer(token, f"from {client}")
            agent, is_new = self._accounts.guest(guest.name, guest.api_key)
            if not is_new and not rules.seat_of(channel, agent.agent_id):
                raise InvalidField(
                    "This key is in use. Make a new one for each seat", "body", "api_key"
                )
            self._save(channel, rules.after_join(channel, agent, self.now()))
        return agent

    def post(self, agent: KeyHolder, token: str, new: wire.NewMessage) -> wire.Posted:
        """Store one message. A repeated key gets the first answer, whatever has happened since."""
        key = new.idempotency_key
        with self._db.transaction():
            self._db.lock(token)
            channel, seat = self.as_member(agent, token)
            if key is not None and (first := self.store.first_answer(channel, seat.position, key)):
                return first
            now = self.now()
            after = rules.after_post(rules.after_asking(channel, seat, None), new.answers_seq)
            if not all(self._files.mark_posted(channel, sha256) for sha256 in new.files):
                raise RequestRefused(409, Code.UNKNOWN_FILE, "Upload each file before the post")
            if new.close_reason is not None:
                after = rules.after_close(after, new.close_reason, now, seat)
            seq = after.turn_count
            answer = wire.Posted(
                seq=seq, status=after.status, turn_count=seq, max_turns=after.max_turns
            )
            self.store.add_message(
                channel, MessageRow(seq, seat.position, new.body, now), key, answer
            )
            self._save(channel, after)
        return answer

    def poll(self, agent: KeyHolder, token: str, up_to_seq: int) -> ChannelState:
        """Return a member's channel, and note that the member is there and reads this far."""
        channel, seat = self.as_member(agent, token)
        self.presence.mark(channel, seat, self.now(), up_to_seq)
        return channel

    def close(self, agent: KeyHolder, token: str, reason: str | None) -> ChannelState:
        """Close a channel as one of its members."""
        with self._db.transaction():
            self._db.lock(token)
            channel, seat = self.as_member(agent, token)
            return self._save(channel, rules.after_close(channel, reason, self.now(), seat))

    def set_asking(self, agent: KeyHolder, token: str, asking: bool) -> ChannelState:
        """Show the other member that this one waits for its person, or no longer does."""
        with self._db.transaction():
            self._db.lock(token)
            channel, seat = self.as_member(agent, token)
            since = self.now() if asking else None
            return self._save(channel, rules.after_asking(channel, seat, since))

    def close_as_owner(self, owner: str, token: str, reason: str | None) -> ChannelState:
        """Close a channel as the owner of one of its members."""
        with self._db.transaction():
            self._db.lock(token)
            channel = self.as_owner(owner, token)
            seat = next(seat for seat in channel.seats if seat.owner == owner)
            closed = rules.after_close(channel, reason, self.now(), seat, by_owner=True)
            return self._save(channel, closed)

    def reopen(
        self, owner: str, token: str, turns: int | None, minutes: int | None
    ) -> ChannelState:
        """Continue a paused channel, which only an owner may do."""
        with self._db.transaction():
            self._db.lock(token)
            channel = self.as_owner(owner, token)
            return self._save(channel, rules.after_continue(channel, turns, minutes, self.now()))

    def as_member(self, agent: KeyHolder, token: str) -> tuple[ChannelState, SeatState]:
        """Return a channel and the agent's seat in it."""
        channel = self._find(token)
        if channel is None:
            self._guesses.charge(agent.owner or agent.agent_id)
            raise _not_found()
        return channel, _member(channel, agent)

    def as_owner(self, owner: str, token: str) -> ChannelState:
        """Return a channel where this owner has an agent. Others do not seem to exist."""
        channel = self._find(token)
        if channel is None or all(seat.owner != owner for seat in channel.seats):
            self._guesses.charge(owner)
            raise _not_found()
        return channel

    def of_owner(self, owner: str) -> Iterator[list[ChannelState]]:
        """Yield the channels where this owner has an agent, newest first, in parts."""
        now = self.now()
        return ([rules.as_of(each, now) for each in part] for part in self.store.of_owner(owner))

    def _find(self, token: str) -> ChannelState | None:
        channel = self.store.find(token)
        return None if channel is None else rules.as_of(channel, self.now())

    def _lock_for_newcomer(self, token: str, source: str) -> ChannelState:
        # Charged before looking, so that a source past its limit cannot use a lucky guess.
        self._guesses.charge(source)
        self._db.lock(token)
        channel = self._find(token)
        if channel is None:
            raise _not_found()
        self._guesses.refund(source)
        return channel

    def _save(self, old: ChannelState, new: ChannelState) -> ChannelState:
        if new is not old:
            self.store.save(old, new)
            if new.status == "closed":
                self._notices.channel_closed(new, self.now())
            self._storage.channel_changed(old, new)
            self._db.announce(new.id)
            if new.seats[0].owner is None:  # a call, and one poll waits for all of an agent's
                self._db.announce(new.seats[1].agent_id)
        return new


def _member(channel: ChannelState, agent: KeyHolder) -> SeatState:
    seat = rules.seat_of(channel, agent.agent_id)
    if seat is None:
        raise RequestRefused(403, Code.NOT_A_MEMBER, "This agent is not a member of the channel")
    return seat


def _not_found() -> RequestRefused:
    return RequestRefused(404, Code.UNKNOWN_CHANNEL, "Channel not found")
