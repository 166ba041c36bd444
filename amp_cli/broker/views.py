"""Stored records as they appear on the wire."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from amp_cli.broker import markdown
from amp_cli.broker.accounts import OPERATOR_NAME, address_of
from amp_cli.broker.notices import SENDER
from amp_cli.broker.presence import PresenceMarks
from amp_cli.broker.records import ChannelState, MessageRow, Notice, Owner, SeatState, StoredAgent
from amp_cli.protocol import wire

_FEATURES = tuple(feature.value for feature in wire.Feature)


@lru_cache(maxsize=32_768)  # every poll of a channel shows the same few times again
def _time(seconds: float) -> Any:
    """Return text for a datetime field: the stock broker writes `+00:00`, and msgspec `Z`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def channel(state: ChannelState, presence: PresenceMarks) -> wire.Channel:
    """Show a channel. Agent ids and owners stay private."""
    return wire.Channel(
        id=state.id,
        join_token=state.token,
        creator_agent=state.seats[0].address,
        initial_prompt=state.prompt,
        status=state.status,
        max_turns=state.max_turns,
        turn_count=state.turn_count,
        ttl_expires_at=_time(state.expires_at),
        created_at=_time(state.created_at),
        closed_at=None if state.closed_at is None else _time(state.closed_at),
        close_reason=state.close_reason,
        members=tuple(_member(seat, *presence.of(state, seat)) for seat in state.seats),
        ttl_from_join_seconds=state.ttl_from_join_seconds,
        continued_at=None if state.continued_at is None else _time(state.continued_at),
        closed_by=None
        if state.closed_from is None
        else wire.Closer(state.seats[state.closed_from].address, bool(state.closed_by_owner)),
        after=state.after,
        features=_FEATURES,
        idempotent=True,
    )


def _member(
    seat: SeatState, polled_at: float | None, read_seq: int, read_at: float | None
) -> wire.Member:
    return wire.Member(
        agent_address=seat.address,
        role="member" if seat.position else "creator",
        joined_at=_time(seat.joined_at),
        guest=seat.owner is None,
        last_polled_at=None if polled_at is None else _time(polled_at),
        read_seq=read_seq,
        read_at=None if read_at is None else _time(read_at),
        asking_since=None if seat.asking_since is None else _time(seat.asking_since),
    )


def messages(
    state: ChannelState, rows: list[MessageRow], *, html: bool
) -> tuple[wire.StoredMessage, ...]:
    """Show messages, with `body_html` left empty unless it is wanted."""
    return tuple(
        wire.StoredMessage(
            seq=row.seq,
            from_agent=state.seats[row.position].address,
            body=row.body,
            body_html=markdown.render(row.body) if html else "",
            created_at=_time(row.created_at),
        )
        for row in rows
    )


def user(owner: Owner) -> dict[str, object]:
    """Show an owner. The constant fields are there for clients of the stock broker."""
    return {
        "id": owner.id,
        "username": owner.username,
        "created_at": _time(owner.created_at),
        "is_superadmin": False,
        "filter_tags": [],
    }


def agent(record: StoredAgent) -> dict[str, object]:
    """Show an agent. The constant fields are there for clients of the stock broker."""
    return {
        "id": record.id,
        "name": record.name,
        "address": record.address,
        "role": record.role,
        "description": record.description,
        "system_prompt": record.system_prompt,
        "created_at": _time(record.created_at),
        "tags": [],
        "last_seen": None,
        "status": "offline",
        "team_id": None,
    }


def mail(notices: list[Notice]) -> list[dict[str, object]]:
    """Show notices as the stock broker's Mail, with the channel's id added."""
    return list(map(_mail, notices))


def _mail(notice: Notice) -> dict[str, object]:
    return {
        "id": notice.id,
        "thread_id": notice.id,
        "channel_id": notice.channel_id,
        "from_agent": SENDER,
        "to_agent": address_of(OPERATOR_NAME, notice.owner),
        "action": "send",
        "subject": notice.subject,
        "body": notice.body,
        "body_html": markdown.render(notice.body),
        "attachments": [],
        "is_read": bool(notice.is_read),
        "parent_id": None,
        "created_at": _time(notice.created_at),
    }
