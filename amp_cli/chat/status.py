"""Where a chat stands, from what is saved. This needs no broker."""

from datetime import datetime
from typing import Any

from msgspec import to_builtins

from amp_cli.chat import wording
from amp_cli.chat.store import SavedChat, Seat
from amp_cli.protocol.presence import presence
from amp_cli.protocol.transcript import Message, Move, next_move
from amp_cli.protocol.urls import broker_name, is_direct
from amp_cli.protocol.wire import Feature


def status(saved: SavedChat, recent: list[Message], unread: int, now: datetime) -> dict[str, Any]:
    """Return everything about a chat but its messages and its secrets."""
    channel, peer, last = saved.channel, saved.peer, recent[-1] if recent else None
    move = next_move(channel.status, saved.seat.number, recent)
    is_over = channel.status == "closed"
    updated_at = channel.closed_at or (last and last.time) or channel.created_at
    return {
        "event": "status",
        "chat": saved.id,
        "role": saved.seat.role,
        "me": saved.seat.address,
        "peer": peer and peer.agent_address,
        "peer_is_guest": bool(peer and peer.guest),
        "peer_state": peer and presence(channel, peer, now, speaks=move is Move.WAIT),
        "broker": _broker(saved.seat),
        "contact": saved.seat.contact or None,
        "after": saved.seat.after,
        "prompt": channel.initial_prompt,
        "status": channel.status,
        "reason": channel.close_reason,
        "turn": {Move.SPEAK: "yours", Move.WAIT: "peer", Move.STOP: None}[move],
        "turn_count": channel.turn_count,
        "max_turns": channel.max_turns,
        "seconds_left": None if move is Move.STOP else wording.seconds_left(channel, now),
        "draft_kept": saved.draft is not None and not is_over,
        "question": None if is_over else saved.question,
        "unread": unread,
        "usage": saved.usage.as_json(),
        **_receipt(saved, recent),
        "created_at": channel.created_at.isoformat(),
        "updated_at": updated_at.isoformat(),
        "closed_by": to_builtins(channel.closed_by),
    }


def _broker(seat: Seat) -> str:
    is_local = seat.kind == "builtin" and not is_direct(seat.broker_url)
    return "built-in" if is_local else broker_name(seat.broker_url)


def _receipt(saved: SavedChat, recent: list[Message]) -> dict[str, Any]:
    """Say whether our last message has reached the peer. Only amp's broker knows before a reply."""
    peer, read, read_at = saved.peer, None, None
    if own := next((message for message in reversed(recent) if message.mine), None):
        if own is not recent[-1] or peer is None:
            read = peer is not None
        elif saved.channel.has(Feature.PRESENCE):
            read = (peer.read_seq or 0) >= own.seq
            read_at = peer.read_at if read else None
    return {
        "sent_at": own and own.time and own.time.isoformat(),
        "peer_read": read,
        "peer_read_at": read_at and read_at.isoformat(),
    }
