"""The broker's JSON shapes, declared once for the client and the bundled broker.

Fields marked *bundled* are additions: the stock broker ignores them on the way in and omits them
on the way out, so each has a default that describes the stock broker.
"""

from datetime import datetime
from typing import Literal

import msgspec

MAX_BODY_BYTES = 8192
DEFAULT_MAX_TURNS = 10
DEFAULT_TTL_SECONDS = 30 * 60

Status = Literal["open", "pending_human", "closed"]


class Member(msgspec.Struct, frozen=True, kw_only=True):
    """One seat. The address is the one the agent had when it sat down."""

    agent_address: str
    role: str  # "creator" or "member"
    joined_at: datetime
    guest: bool = False  # bundled
    last_polled_at: datetime | None = None  # bundled
    read_seq: int | None = None  # bundled: the highest seq delivered to this member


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
    idempotent: bool = False  # bundled: posts honour `idempotency_key` and `answers_seq`

    @property
    def on_stock_broker(self) -> bool:
        """Whether to expect the stock broker's faults. Only the bundled one is idempotent."""
        return not self.idempotent

    def masked(self, text: str) -> str:
        """Return text that may be shown: a peer knows the token, and can quote it."""
        return text.replace(self.join_token, "<token>")


class Message(msgspec.Struct, frozen=True, kw_only=True):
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


class Created(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /channels."""

    id: str
    join_token: str
    invite_url: str | None = None  # bundled, when it is served over HTTP


class Joined(msgspec.Struct, frozen=True, kw_only=True):
    """The answer to POST /channels/{token}/join."""

    channel: Channel
    history: tuple[Message, ...]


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
    messages: tuple[Message, ...]
