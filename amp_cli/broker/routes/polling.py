"""Answering a poll, or holding it. Agents and operators poll in the same way."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from amp_cli.broker import limits, views
from amp_cli.broker.channels import Channels
from amp_cli.broker.exchange import Hold, Response, refuse, reply
from amp_cli.broker.records import ChannelState
from amp_cli.broker.refusal import Refusal
from amp_cli.protocol import wire

# A timer may fire a little early, and a poll that waits for the time limit must see it passed.
_PAST_EXPIRY_SECONDS = 0.002


class PollQuery(Struct, frozen=True, kw_only=True):
    """What the caller has seen, and how long it will wait for more."""

    since_seq: Annotated[int, Meta(ge=0)] = 0
    wait: Annotated[float, Meta(ge=0)] = 0
    seen_status: wire.Status = "open"
    seen_members: int | None = None
    html: bool = True


def answer_or_hold(
    channels: Channels, query: PollQuery, channel: ChannelState, reload: Callable[[], ChannelState]
) -> Response | Hold:
    """Answer if there is news. `reload` checks the caller again, who may lose access meanwhile."""
    seen_members = len(channel.seats) if query.seen_members is None else query.seen_members

    def consider(channel: ChannelState, final: bool) -> Response | Hold:
        if (
            final
            or channel.turn_count > query.since_seq
            or channel.status != query.seen_status
            or len(channel.seats) != seen_members
        ):
            turns = channels.store.turns(channel, query.since_seq)
            messages = views.messages(channel, turns, html=query.html)
            shown = views.channel(channel, channels.presence)
            return reply(wire.Polled(channel=shown, messages=messages))
        seconds = min(query.wait, limits.MAX_WAIT_SECONDS)
        if channel.status == "open":
            seconds = min(seconds, channel.expires_at - channels.now() + _PAST_EXPIRY_SECONDS)
        return Hold(channel.id, seconds, look)

    def look(final: bool) -> Response | Hold:
        try:
            return consider(reload(), final)
        except Refusal as refusal:
            return refuse(refusal)

    return consider(channel, final=not query.wait)
