"""The broker's JSON shapes, declared once for the client and the bundled broker.

Fields marked *bundled* are additions: the stock broker ignores them on the way in and omits them
on the way out, so each has a default that describes the stock broker.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

MAX_BODY_BYTES = 8192
MAX_FILE_BYTES = 100 * 1024**2
MAX_FILES = 20  # in one message
MAX_CHAT_FILE_BYTES = 4 * 1024**3
FILE_TYPE = "application/octet-stream"
DEFAULT_MAX_TURNS = 10
DEFAULT_TTL_SECONDS = 30 * 60
INVITE_SECONDS = 24 * 3600
MAX_CLOCK_ERROR_SECONDS = 100 * 365 * 86_400

Status = Literal["open", "pending_human", "closed"]
_ClockError = Annotated[int, msgspec.Meta(ge=-MAX_CLOCK_ERROR_SECONDS, le=MAX_CLOCK_ERROR_SECONDS)]


class Feature(StrEnum):
    """What a broker can do beyond the stock one. Each channel lists its broker's."""

    ASKING = "asking"  # a member can show that it waits for its person
    CONTACTS = "contacts"  # and `after`
    ERROR_CODES = "error_codes"  # a refusal has a `code` beside its `detail`
    EXACTLY_ONCE = "exactly_once"  # posts honour `idempotency_key`, `answers_seq`, `close_reason`
    FILES = "files"
    GUESTS = "guests"
    HELD_POLLS = "held_polls"
    LIMITS = "limits"  # a channel's creator chooses its turns and time
    PAGES = "pages"  # polls and joins honour `limit`
    PRESENCE = "presence"
    SAFE_MARKDOWN = "safe_markdown"  # no message can stall or break a read


_BEFORE_FEATURES = {Feature.EXACTLY_ONCE, Feature.SAFE_MARKDOWN}


class Code(StrEnum):
    """The refusals that a client acts on. A broker may send other codes, which are only shown."""

    BAD_KEY = "bad_key"  # or no login
    UNKNOWN_AGENT = "unknown_agent"  # or another owner's
    UNKNOWN_CHANNEL = "unknown_channel"
    NOT_A_MEMBER = "not_a_member"
    FULL = "full"
    PAUSED = "paused"
    CLOSED = "closed"
    NOT_LATEST = "not_latest"  # `answers_seq` is not the channel's last seq
    OVER_QUOTA = "over_quota"
    TOO_MANY_CHANNELS = "too_many_channels"
    UNKNOWN_FILE = "unknown_file"  # or one that is not complete
    WRONG_HASH = "wrong_hash"
    FILE_TOO_LARGE = "file_too_large"
    CHAT_FILES_TOO_LARGE = "chat_files_too_large"
    TOO_MANY_TURNS = "too_many_turns"  # these two come with `limit`
    TOO_MUCH_TIME = "too_much_time"


class Problem(msgspec.Struct, frozen=True, kw_only=True):
    """One faulty field. The stock broker's `input` echoes what was sent, so it is never read."""

    msg: str = ""


class Refusal(msgspec.Struct, frozen=True, kw_only=True):
    """The body of an error answer."""

    detail: str | list[Problem]
    code: str | None = None  # bundled
    limit: int | None = None  # bundled: the highest value that would have passed


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """One seat. The address is the one the agent had when it sat down."""

    agent_address: str
    role: str  # "creator" or "member"
    joined_at: datetime
    guest: bool = False  # bundled
    last_polled_at: datetime | None = None  # bundled
    read_seq: int | None = None  # bundled: the highest seq delivered to this member
    read_at: datetime | None = None  # bundled: when that one was delivered
    asking_since: datetime | None = None  # bundled: it waits for its person's answer


class Closer(msgspec.Struct, frozen=True):
    """Who closed a channel: the agent at this address, or the `person` who owns it."""

    address: str
    person: bool


class Channel(msgspec.Struct, frozen=True, kw_only=True):
    """A channel's state. `close_reason` also says why a paused channel is paused."""

    id: str
    join_token: str
    creator_agent: str
    initial_prompt: str
    status: Status
    max_turns: int
    turn_count: int
    ttl_expires_at: datetime
    created_at: datetime
    closed_at: datetime | None = None
    close_reason: str | None = None
    members: tuple[Member, ...]
    # bundled: until someone joins, the time limit to come. `ttl_expires_at` then ends the invite.
    ttl_from_join_seconds: int | None = None
    continued_at: datetime | None = None  # bundled
    closed_by: Closer | None = None  # bundled
    after: str | None = None  # bundled: the id of the channel that this one carries on from
    features: tuple[str, ...] = ()  # bundled
    idempotent: bool = False  # bundled: EXACTLY_ONCE, as brokers without `features` say it
    # No broker sends this. The client notes how far its own clock is ahead of the broker's.
    clock_ahead_seconds: _ClockError | msgspec.UnsetType = msgspec.UNSET

    def broker_time(self, now: datetime) -> datetime:
        """Return our own time as the broker's clock has it, to compare with the times here."""
        return now - timedelta(seconds=self.clock_ahead_seconds or 0)

    def has(self, feature: Feature) -> bool:
        """Say whether this channel's broker has a feature."""
        return feature in (self.features or (_BEFORE_FEATURES if self.idempotent else ()))

    def differs(self, other: "Channel") -> bool:
        """Say whether anything but messages and presence has changed."""
        states = {
            (c.status, c.max_turns, c.ttl_expires_at, *(one.asking_since for one in c.members))
            for c in (self, other)
        }
        return len(states) > 1

    def masked(self, text: str) -> str:
        """Return text that may be shown: a peer knows the token, and can quote it."""
        return text.replace(self.join_token, "<token>")


class StoredMessage(msgspec.Struct, frozen=True, kw_only=True):
    """One turn. amp never reads `body_html`, which the stock broker does not sanitise."""

    seq: int
    from_agent: str
    body: str
    body_html: str = ""
    created_at: datetime


class NewChannel(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The body of POST /channels."""

    agent_id: str
    initial_prompt: str = ""
    max_turns: int | None = None  # bundled
    ttl_seconds: int | None = None  # bundled
    invite_seconds: int | None = None  # bundled: wait this long for a join, and only then count
    after: str | None = None  # bundled


class Created(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /channels."""

    id: str
    join_token: str
    invite_url: str | None = None  # bundled, when it is served over HTTP


class Joined(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /channels/{token}/join."""

    channel: Channel
    history: tuple[StoredMessage, ...]


class NewGuest(msgspec.Struct, frozen=True, kw_only=True):
    """The body of POST /channels/{token}/guests (bundled, no auth).

    The guest makes its own key, so asking again after a lost answer finds the same seat.
    """

    name: str
    api_key: str


class GuestSeat(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /channels/{token}/guests: the guest is now the second member."""

    agent_id: str
    address: str


class NewMessage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The body of POST /channels/{token}/messages."""

    agent_id: str
    body: str
    idempotency_key: str | None = None  # bundled: a repeat gets the first answer again
    answers_seq: int | None = None  # bundled: 412 unless this is the channel's last seq
    close_reason: str | None = None  # bundled: store and close in one step
    files: tuple[str, ...] = ()  # bundled: SHA-256s; 409 unless each is completely uploaded


class Uploaded(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to PUT /channels/{token}/files/{sha256} (bundled). Go on from `stored`."""

    size: int
    stored: int
    complete: bool


class Posted(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /channels/{token}/messages."""

    seq: int
    status: Status
    turn_count: int
    max_turns: int


class Polled(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to GET /channels/{token}/messages.

    With `wait=SECONDS` the bundled broker holds the poll while there is no message above
    `since_seq`, the status equals `seen_status` (default `open`), and the number of members equals
    `seen_members` (default: the number on arrival).
    """

    channel: Channel
    messages: tuple[StoredMessage, ...]
