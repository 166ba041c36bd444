"""Time, passed in so that tests and simulations can move it."""

from datetime import UTC, datetime
from threading import Event


class Clock:
    """The real clock."""

    def now(self) -> datetime:
        """Return the time in UTC."""
        return datetime.now(UTC)

    def sleep(self, seconds: float, stop: Event) -> None:
        """Let time pass, or less of it if `stop` is set."""
        stop.wait(seconds)
