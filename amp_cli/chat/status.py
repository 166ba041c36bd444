"""Where a chat stands, from what is saved. This needs no broker."""

from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from amp_cli.chat import wording
from amp_cli.chat.store import ChatStore, SavedChat, Seat
from amp_cli.clock import Clock
from amp_cli.protocol.transcript import Message, Move, next_move
from amp_cli.protocol.urls import broker_name, is_direct
from amp_cli.protocol.wire import Member

GONE_AFTER_SECONDS = 30  # several missed polls
THINKS_AT_MOST_SECONDS = 600  # a runtime's default timeout


def saved_statuses(workdir: Path, *, closed_limit: int) -> list[dict[str, Any]]:
    """Return the status of every open chat, then of the latest closed ones."""
    if not ChatStore.exists(workdir):
        return []
    now = Clock().now()
    with closing(ChatStore(workdir)) as store:
        found = store.newest(closed=False) + store.newest(closed=True, limit=closed_limit)
        # Who is there is known only from a fresh poll.
        return [status(one, store.latest(one, 1), now) | {"peer_state": None} for one in found]


def status(saved: SavedChat, recent: list[Message], now: datetime) -> dict[str, Any]:
    """Return everything about a chat but its messages and its secrets."""
    channel, peer, last = saved.channel, saved.peer, recent[-1] if recent else None
    move = next_move(channel.status, saved.seat.number, recent)
    return {
        "event": "status",
        "chat": saved.id,
        "role": saved.seat.role,
        "me": saved.seat.address,
        "peer": peer and peer.agent_address,
        "peer_is_guest": bool(peer and peer.guest),
        "peer_state": peer and _presence(peer, move, last, channel.broker_time(now)),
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
        "draft_kept": saved.draft is not None and channel.status != "closed",
    }


def _broker(seat: Seat) -> str:
    is_local = seat.kind == "builtin" and not is_direct(seat.broker_url)
    return "built-in" if is_local else broker_name(seat.broker_url)


def _presence(peer: Member, move: Move, last: Message | None, now: datetime) -> str | None:
    """Tell a peer that is at work from one that has left. The stock broker gives no clue."""
    if peer.last_polled_at is None or move is Move.STOP:
        return None
    silent_seconds = (now - peer.last_polled_at).total_seconds()
    if move is Move.WAIT and (peer.read_seq or 0) >= (last.seq if last else 0):
        return "thinking" if silent_seconds < THINKS_AT_MOST_SECONDS else "gone"
    return "listening" if silent_seconds < GONE_AFTER_SECONDS else "gone"
