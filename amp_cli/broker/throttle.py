"""Counting failures per source, a minute at a time, in this process's memory."""

import math
from collections import Counter
from threading import Lock

from amp_cli.broker.refusal import Refusal
from amp_cli.clock import Clock

WINDOW_SECONDS = 60


class Throttle:
    """Allows each source a number of failures. All counts start again when the window ends."""

    def __init__(self, allowed: int, what: str, clock: Clock) -> None:
        self._allowed = allowed
        self._what = what
        self._clock = clock
        self._failures: Counter[str] = Counter()
        self._window_ends_at = 0.0
        self._mutex = Lock()

    def charge(self, source: str) -> None:
        """Count a failure, or refuse if none is left. Charging first bounds parallel attempts."""
        now = self._clock.now().timestamp()
        with self._mutex:
            if now >= self._window_ends_at:
                self._failures.clear()
                self._window_ends_at = now + WINDOW_SECONDS
            if self._failures[source] >= self._allowed:
                seconds = math.ceil(self._window_ends_at - now)
                message = f"Too many {self._what}. Try again in {seconds} s"
                raise Refusal(429, message, retry_after_seconds=seconds)
            self._failures[source] += 1

    def refund(self, source: str) -> None:
        """Take back a charge, because the attempt succeeded."""
        with self._mutex:
            if self._failures[source]:
                self._failures[source] -= 1
