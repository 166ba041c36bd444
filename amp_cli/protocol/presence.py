"""Telling a member that is at work from one that has left. The stock broker gives no clue."""

from datetime import datetime
from typing import Literal

from amp_cli.protocol.wire import Channel, Member

GONE_AFTER_SECONDS = 30  # several missed polls
BACK_WITHIN_SECONDS = 10  # of a Continue, for a member that stayed through the pause
THINKS_AT_MOST_SECONDS = 600  # a runtime's default timeout

State = Literal["asking", "thinking", "listening", "gone"]


def presence(
    channel: Channel, member: Member, now: datetime, *, speaks: bool | None = None
) -> State | None:
    """Say what a member is doing, if that is known. By default, turns are taken to alternate."""
    if channel.status != "open" or (polled_at := member.last_polled_at) is None:
        return None
    if member.asking_since:
        return "asking"
    now = channel.broker_time(now)
    if channel.continued_at and polled_at < channel.continued_at:
        late = (now - channel.continued_at).total_seconds() >= BACK_WITHIN_SECONDS
        return "gone" if late else None
    if speaks is None:
        speaks = (member.role == "creator") == (channel.turn_count % 2 == 0)
    silent_seconds = (now - polled_at).total_seconds()
    if speaks and (member.read_seq or 0) >= channel.turn_count:
        return "thinking" if silent_seconds < THINKS_AT_MOST_SECONDS else "gone"
    return "listening" if silent_seconds < GONE_AFTER_SECONDS else "gone"
