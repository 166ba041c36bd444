"""The life of a channel. Each rule returns the next state or raises, and touches nothing else."""

from msgspec.structs import replace

from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.records import ChannelState, KeyHolder, SeatState
from amp_cli.protocol.wire import DEFAULT_MAX_TURNS, DEFAULT_TTL_SECONDS, Code, Status

SEATS = 2
_CODES = {"open": "not_paused", "pending_human": Code.PAUSED, "closed": Code.CLOSED}


def as_of(channel: ChannelState, now: float) -> ChannelState:
    """Apply the time limit. It is worked out on every load, so a read never has to write."""
    if status_as_of(channel.status, channel.expires_at, now) != channel.status:
        return replace(channel, status="pending_human", close_reason="ttl")
    return channel


def status_as_of(stored: Status, expires_at: float, now: float) -> Status:
    """Return the status that `as_of` would give."""
    return "pending_human" if stored == "open" and now >= expires_at else stored


def seat_of(channel: ChannelState, agent_id: str) -> SeatState | None:
    """Return this agent's seat, if it has one."""
    for seat in channel.seats:
        if seat.agent_id == agent_id:
            return seat
    return None


def after_join(channel: ChannelState, agent: KeyHolder, now: float) -> ChannelState:
    """Seat a newcomer. A member may join again until the channel closes."""
    if channel.status != "closed" and seat_of(channel, agent.agent_id):
        return channel
    _require_open(channel)
    if len(channel.seats) >= SEATS:
        raise RequestRefused(409, Code.FULL, "Channel is full: both seats are taken")
    seat = SeatState(len(channel.seats), agent.agent_id, agent.owner, agent.address, now)
    if (seconds := channel.ttl_from_join_seconds) is not None:
        channel = replace(channel, expires_at=now + seconds, ttl_from_join_seconds=None)
    return replace(channel, seats=(*channel.seats, seat))


def after_asking(channel: ChannelState, seat: SeatState, since: float | None) -> ChannelState:
    """Show that a seat waits for its person or, with None, that it no longer does."""
    if channel.status == "closed" or (seat.asking_since is None) == (since is None):
        return channel
    changed = replace(seat, asking_since=since)
    seats = tuple(changed if one.position == seat.position else one for one in channel.seats)
    return replace(channel, seats=seats)


def after_post(channel: ChannelState, answers_seq: int | None) -> ChannelState:
    """Count one more turn, and pause if it was the last one allowed."""
    _require_open(channel)
    if answers_seq is not None and answers_seq != channel.turn_count:
        raise RequestRefused(
            412,
            Code.NOT_LATEST,
            f"This post answers seq {answers_seq}, but the last is {channel.turn_count}",
        )
    turn_count = channel.turn_count + 1
    if turn_count < channel.max_turns:
        return replace(channel, turn_count=turn_count)
    return replace(channel, turn_count=turn_count, status="pending_human", close_reason="max_turns")


def after_close(
    channel: ChannelState,
    reason: str | None,
    now: float,
    seat: SeatState,
    *,
    by_owner: bool = False,
) -> ChannelState:
    """Close for good, as a seat's agent or its owner. The first close stays."""
    if channel.status == "closed":
        return channel
    return replace(
        channel,
        status="closed",
        close_reason=reason or "human",
        closed_at=now,
        closed_from=seat.position,
        closed_by_owner=int(by_owner),
    )


def after_continue(
    channel: ChannelState, turns: int | None, minutes: int | None, now: float
) -> ChannelState:
    """Reopen a paused channel, always with at least one turn and some time to use."""
    if channel.status != "pending_human":
        raise RequestRefused(
            409,
            _CODES[channel.status],
            f"Channel is {channel.status}, and only a paused one can be continued",
        )
    if turns is None and minutes is None:
        turns, minutes = DEFAULT_MAX_TURNS, DEFAULT_TTL_SECONDS // 60
    max_turns = channel.max_turns + (turns or 0)
    if max_turns <= channel.turn_count:
        max_turns = channel.turn_count + DEFAULT_MAX_TURNS
    expires_at = channel.expires_at if minutes is None else now + minutes * 60
    if expires_at <= now:
        expires_at = now + DEFAULT_TTL_SECONDS
    return replace(
        channel,
        status="open",
        close_reason=None,
        max_turns=max_turns,
        expires_at=expires_at,
        continued_at=now,
    )


def _require_open(channel: ChannelState) -> None:
    if channel.status != "open":
        raise RequestRefused(409, _CODES[channel.status], f"Channel is {channel.status}")
