"""Polling a channel, for an agent and for its operator alike: what to ask, and how often."""

from collections.abc import Callable
from datetime import datetime, timedelta

from amp_cli.chat.link import Patience
from amp_cli.chat.refusals import Trouble
from amp_cli.protocol.wire import Channel, Message, Polled

QUICK_LOOKS = 5  # per interval, in the first interval after a post
PAST_ALL_MESSAGES = 2**31 - 1
UNREADABLE = "[amp: the broker fails on this message. Ask for it again in plainer Markdown.]"
_PROOFS = 10  # so many failures in step with successes are not chance

Read = Callable[[Channel, int, float], Polled]
"""One request: the channel as last seen, `since_seq`, and the seconds that it may be held."""


def poll_query(seen: Channel, since_seq: int, wait_seconds: float) -> dict[str, str | int]:
    """Return a poll's parameters. The stock broker reads only the first."""
    return {
        "since_seq": since_seq,
        "wait": f"{wait_seconds:g}",
        "seen_status": seen.status,
        "seen_members": len(seen.members),
        "html": 0,
    }


def has_changed(before: Channel, after: Channel) -> bool:
    """Say whether anything but messages and presence differs."""
    states = {(c.status, len(c.members), c.max_turns, c.ttl_expires_at) for c in (before, after)}
    return len(states) > 1


class Pace:
    """Keeps quiet polls an interval apart. A broker that held one has used up the gap already."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self.quiet_since: datetime | None = None  # when the last poll began, if it brought nothing

    def poll(
        self,
        look: Callable[[float], bool],
        interval: float,
        posted_at: datetime | None,
        deadline: datetime | None = None,
    ) -> bool:
        """Sleep what is left of the gap, then call `look`, which says whether there was news."""
        clock = self._patience.clock

        def at_most(seconds: float) -> float:
            left = (deadline - clock.now()).total_seconds() if deadline else seconds
            return max(0, min(seconds, left, interval))  # `interval`: the clock can be set back

        pause = 0.0
        if self.quiet_since:
            # Even gaps: with doubling ones, two clients can lock into just missing each other.
            hurry = posted_at and self.quiet_since < posted_at + timedelta(seconds=interval)
            gap = interval / QUICK_LOOKS if hurry else interval
            pause = at_most(gap - (clock.now() - self.quiet_since).total_seconds())
        self._patience.sleep(pause)
        began = clock.now()
        news = look(round(at_most(interval), 3))
        self.quiet_since = None if news else began
        return news


def poll(read: Read, seen: Channel, since_seq: int, wait_seconds: float) -> Polled:
    """Try one poll, stepping over a message that the stock broker stored and cannot render."""
    try:
        return read(seen, since_seq, wait_seconds)
    except Trouble as trouble:
        stock_fault = trouble.status == 500 and seen.on_stock_broker
        if stock_fault and (polled := _step_over_unreadable(read, seen, since_seq)):
            return polled
        raise


def _step_over_unreadable(read: Read, seen: Channel, since_seq: int) -> Polled | None:
    def fails(since: int) -> bool:
        try:
            read(seen, since, 0)
        except Trouble as trouble:
            if trouble.status != 500:
                raise
            return True
        return False

    # Such a message fails every read that covers it, so it also hides those before it.
    last_seq = read(seen, PAST_ALL_MESSAGES, 0).channel.turn_count
    bad = next((seq for seq in range(since_seq + 1, last_seq + 1) if not fails(seq)), None)
    if bad is None or not all(fails(bad - 1) and not fails(bad) for _ in range(_PROOFS)):
        return None
    rest = read(seen, bad, 0)
    stand_ins = (
        Message(seq=seq, from_agent="unknown", body=UNREADABLE, created_at=seen.created_at)
        for seq in range(since_seq + 1, bad + 1)
    )
    return Polled(channel=rest.channel, messages=(*stand_ins, *rest.messages))
