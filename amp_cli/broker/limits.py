"""The broker's limits. docs/hosting.md states each one."""

import math
from collections import Counter
from threading import Lock

from amp_cli.broker.errors import Refused
from amp_cli.clock import Clock

MAX_REQUEST_BYTES = 256 * 1024
MAX_TURNS = 2000
MAX_TTL_SECONDS = 7 * 24 * 3600
MAX_OPEN_CHANNELS_PER_OWNER = 1000
MAX_AGENTS_PER_OWNER = 1000
MAX_LISTED = 2000
MAX_RENDERED_CHARACTERS = 256 * 1024

MAX_WAIT_SECONDS = 60.0
MAX_HELD_POLLS = 10_000
MAX_HELD_POLLS_PER_CHANNEL = 16

FAILED_LOGINS_PER_MINUTE = 10
WRONG_TOKENS_PER_MINUTE = 30

MIN_PASSWORD_CHARACTERS = 8
SESSION_SECONDS = 14 * 24 * 3600


class Throttle:
    """Allows each source a number of failures. All counts start again each minute."""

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
                self._window_ends_at = now + 60
            if self._failures[source] >= self._allowed:
                seconds = math.ceil(self._window_ends_at - now)
                message = f"Too many {self._what}. Try again in {seconds} s"
                raise Refused(429, "too_fast", message, seconds)
            self._failures[source] += 1

    def refund(self, source: str) -> None:
        """Take back a charge, because the attempt succeeded."""
        with self._mutex:
            if self._failures[source]:
                self._failures[source] -= 1
