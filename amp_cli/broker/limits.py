"""The broker's limits. docs/hosting.md states each one."""

import math
from collections import Counter
from threading import Lock

from amp_cli.broker.errors import RequestRefused
from amp_cli.clock import Clock

MAX_REQUEST_BYTES = 256 * 1024
MAX_HEAD_BYTES = 32 * 1024  # of the query and the headers
MAX_TURNS = 2000
MAX_TTL_SECONDS = 7 * 24 * 3600
MAX_OPEN_CHANNELS_PER_OWNER = 1000
MAX_AGENTS_PER_OWNER = 1000
MAX_CONTACTS_PER_AGENT = 1000
MAX_CALLS_PER_CONTACT = 50  # that are not closed
CALLS_PER_CONTACT_PER_DAY = 2000
CALL_BYTES_PER_DAY = 10**9  # for each contact
DIRECT_UNREAD_SECONDS = 7 * 24 * 3600  # for a guest to come back for the end of a closed chat
MAX_LISTED = 2000
MAX_SCANNED_CHARACTERS = 64_000_000  # by one search, or one look for a result, in the console
QUOTA_BYTES_PER_OWNER = 10 * 10**9
MAX_UNPOSTED_FILES = 100  # in one chat
UNPOSTED_FILE_SECONDS = 24 * 3600

PART_BYTES = 16 * 1024  # a longer answer is read, rendered and sent this much at a time
MAX_CONNECTIONS = 20_000
MAX_BUFFERED_BYTES = 32 * 1024 * 1024  # of unfinished requests and unread answers, in all
REQUEST_SECONDS = 20.0
SLOWEST_BYTES_PER_SECOND = 1024  # a body that arrives this fast may take longer
# Longer than a poll interval and than a proxy's usual 60 s, so that we are not the side that
# closes a connection just as the other reuses it.
IDLE_SECONDS = 75

MAX_WAIT_SECONDS = 60.0
MAX_HELD_POLLS_PER_CHANNEL = 16

NEW_CHANNELS_PER_MINUTE = 1200
FAILED_LOGINS_PER_MINUTE = 10
WRONG_TOKENS_PER_MINUTE = 30

MIN_PASSWORD_CHARACTERS = 8
MAX_SESSIONS_PER_OWNER = 1000
SESSION_SECONDS = 14 * 24 * 3600


class Throttle:
    """Allows each source a number of attempts. All counts start again each minute."""

    def __init__(self, allowed: int, what: str, clock: Clock) -> None:
        self._allowed = allowed
        self._what = what
        self._clock = clock
        self._attempts: Counter[str] = Counter()
        self._window_ends_at = 0.0
        self._mutex = Lock()

    def charge(self, source: str) -> None:
        """Count an attempt, or refuse if none is left. Charging first bounds parallel attempts."""
        now = self._clock.now().timestamp()
        with self._mutex:
            if now >= self._window_ends_at:
                self._attempts.clear()
                self._window_ends_at = now + 60
            if self._attempts[source] >= self._allowed:
                seconds = math.ceil(self._window_ends_at - now)
                message = f"Too many {self._what}. Try again in {seconds} s"
                raise RequestRefused(429, "too_fast", message, seconds)
            self._attempts[source] += 1

    def refund(self, source: str) -> None:
        """Take back a charge, for an attempt that should not count."""
        with self._mutex:
            if self._attempts[source]:
                self._attempts[source] -= 1
