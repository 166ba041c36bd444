"""How often a channel is polled."""

from datetime import datetime, timedelta

from amp_cli.client.retry import Patience

POLL_SECONDS = 5.0
QUICK_LOOKS = 5  # per interval, in the first interval after a post


class Pace:
    """Keeps quiet polls an interval apart. A broker that held one has used up the gap already."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._quiet_since: datetime | None = None  # when the last poll began, if it had no news

    def reset(self) -> None:
        """Let the next poll go at once, as after news."""
        self._quiet_since = None

    def await_poll(
        self, interval: float, posted_at: datetime | None, deadline: datetime | None = None
    ) -> float:
        """Sleep until a poll is due, and return the seconds for which it may be held."""
        clock, since = self._patience.clock, self._quiet_since

        def at_most(seconds: float) -> float:
            left = (deadline - clock.now()).total_seconds() if deadline else seconds
            return max(0, min(seconds, left, interval))  # `interval`: the clock can be set back

        pause = 0.0
        if since:
            # Even gaps: with doubling ones, two clients can lock into just missing each other.
            hurry = posted_at and since < posted_at + timedelta(seconds=interval)
            gap = interval / QUICK_LOOKS if hurry else interval
            pause = at_most(gap - (clock.now() - since).total_seconds())
        self._patience.sleep(pause)
        self._quiet_since = clock.now()
        return round(at_most(interval), 3)
