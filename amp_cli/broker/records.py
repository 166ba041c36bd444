"""What the broker stores. Times are seconds since the epoch.

These are Structs rather than dataclasses because every request builds several of them, and a
Struct is made and copied in a tenth of the time.
"""

from msgspec import Struct

from amp_cli.protocol.wire import Status


class Owner(Struct, frozen=True):
    """A person who has agents. One without a password cannot log in."""

    id: str
    username: str
    password_hash: str | None
    created_at: float


class StoredAgent(Struct, frozen=True):
    """An agent. A guest has no owner."""

    id: str
    owner: str | None
    name: str
    address: str
    role: str
    description: str
    system_prompt: str
    created_at: float


class KeyHolder(Struct, frozen=True):
    """Whom a key speaks for: the agent it was made for, and every other agent of that owner."""

    agent_id: str
    owner: str | None
    address: str


class SeatState(Struct, frozen=True):
    """A place in a channel: position 0 is the creator's, 1 the joiner's."""

    position: int
    agent_id: str
    owner: str | None
    address: str
    joined_at: float
    polled_at: float | None = None
    read_seq: int = 0
    read_at: float | None = None
    asking_since: float | None = None


class ChannelState(Struct, frozen=True):
    """A channel with its seats. `turn_count` is also the last message's `seq`."""

    id: str
    token: str
    prompt: str
    status: Status
    max_turns: int
    turn_count: int
    expires_at: float
    created_at: float
    closed_at: float | None
    close_reason: str | None
    seats: tuple[SeatState, ...]
    ttl_from_join_seconds: int | None = None  # while this is set, `expires_at` ends the invite
    continued_at: float | None = None
    closed_from: int | None = None  # a seat's position
    closed_by_owner: int = 0  # 1 if that seat's owner closed it, and not its agent
    after: str | None = None  # an earlier channel's id

    @property
    def owner(self) -> str:
        """Whose limits it counts against: the creator's owner or, in a call, the called one's."""
        return self.seats[0].owner or self.seats[-1].owner or ""


class MessageRow(Struct, frozen=True):
    """A stored message, written from the seat at `position`."""

    seq: int
    position: int
    body: str
    created_at: float


class StoredFile(Struct, frozen=True):
    """A file of a channel, of which the first `stored` bytes have arrived."""

    id: str
    sha256: str
    size: int
    stored: int
    is_complete: int  # 0 or 1, as is the next
    is_posted: int
    touched_at: float


class Notice(Struct, frozen=True):
    """Word to an owner that one of their channels has closed."""

    id: str
    owner: str
    channel_id: str
    subject: str
    body: str
    is_read: int  # 0 or 1
    created_at: float
