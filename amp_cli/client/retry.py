"""The one retry policy: back off with jitter, obey Retry-After, say so, and give up on time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Event
from typing import TYPE_CHECKING, TypeVar

from amp_cli.clock import Clock
from amp_cli.errors import Interrupted, Unreachable

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

FIRST_CONTACT_SECONDS = 3.0

# Only a suspended machine or process takes this much longer than it meant to.
_OVERSLEPT_SECONDS = 5.0
_LONGEST_TRY_SECONDS = 60.0
_LONG_TRIES_FORGIVEN = 3  # since a try may also just be that slow


class Trouble(Unreachable):
    """A failure that may pass. It is the only kind that amp retries."""

    def __init__(
        self,
        message: str,
        *,
        hint: str,
        may_have_landed: bool = True,
        status: int | None = None,
        retry_after_seconds: float = 0,
    ) -> None:
        super().__init__(message, hint=hint)
        self.may_have_landed = may_have_landed
        self.status = status
        self.retry_after_seconds = retry_after_seconds


@dataclass(kw_only=True)
class Patience:
    """How long to keep retrying, and how to spend the time between tries."""

    seconds: float = FIRST_CONTACT_SECONDS
    reply_seconds: float | None = None  # for a peer that holds our post until it has its reply
    clock: Clock = field(default_factory=Clock)
    stop: Event = field(default_factory=Event)
    notify: Callable[[str], None] = lambda text: None
    progress: Callable[[str, int, int], None] = lambda name, size, done: None  # of a file, in bytes

    def sleep(self, seconds: float) -> None:
        """Sleep, unless asked to stop."""
        if seconds > 0:
            self.clock.sleep(seconds, self.stop)
        if self.stop.is_set():
            raise Interrupted("Stopped.")

    def seconds_since(self, moment: datetime) -> float:
        """Return how far the clock has moved."""
        return (self.clock.now() - moment).total_seconds()

    @contextmanager
    def lasting(self, seconds: float) -> Iterator[None]:
        """Change how long a request is retried, inside a `with` block."""
        usual, self.seconds = self.seconds, seconds
        try:
            yield
        finally:
            self.seconds = usual

    def persist(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it stops raising Trouble, or the time is up.

        The time starts again after a suspend, since the network is often the last thing to wake.
        """
        try:
            return attempt()
        except Trouble as trouble:
            return self._retry(attempt, trouble)

    def _retry(self, attempt: Callable[[], T], first: Trouble) -> T:
        import tenacity  # most commands never need it

        began, failures = self.clock.now(), [first]
        backoff = tenacity.wait_exponential_jitter(multiplier=0.25, max=10, jitter=0.25)

        forgiven = 0

        def again() -> T:
            nonlocal began, forgiven
            if failures:
                raise failures.pop()  # so that the first retry waits like any other
            tried_at = self.clock.now()
            try:
                return attempt()
            except Trouble as trouble:
                too_long = self.seconds_since(tried_at) > _LONGEST_TRY_SECONDS
                if too_long and trouble.status is None and forgiven < _LONG_TRIES_FORGIVEN:
                    began, forgiven = self.clock.now(), forgiven + 1
                raise

        def sleep(seconds: float) -> None:
            nonlocal began
            slept_at = self.clock.now()
            self.sleep(seconds)
            if abs(self.seconds_since(slept_at) - seconds) > _OVERSLEPT_SECONDS:
                began = self.clock.now()

        def out_of_time(state: "RetryCallState") -> bool:
            return self.seconds_since(began) + state.upcoming_sleep > self.seconds

        def announce(state: "RetryCallState") -> None:
            if state.attempt_number == 1:
                self.notify(f"{first.message} Reconnecting, for up to {self.seconds:g} seconds.")

        def give_up(state: "RetryCallState") -> T:
            last = _trouble(state)
            hint = last.hint
            if last.retry_after_seconds > 0:
                hint = f"It asks for a pause: try again in {last.retry_after_seconds:.0f} seconds."
            raise Unreachable(last.message, hint=hint) from last

        result = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Trouble),
            wait=lambda state: max(backoff(state), _trouble(state).retry_after_seconds),
            stop=out_of_time,
            sleep=sleep,
            before_sleep=announce,
            retry_error_callback=give_up,
        )(again)
        self.notify("Reconnected.")
        return result


def retry_after(header: str, now: datetime) -> float:
    """Return the seconds that a Retry-After header asks for, or 0."""
    if header.isdecimal():
        return float(header)
    when = http_date(header)
    return (when - now).total_seconds() if when else 0


def http_date(header: str) -> datetime | None:
    """Return the time that a header gives, if it gives one."""
    from email.utils import parsedate_to_datetime

    try:
        when = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return when.replace(tzinfo=when.tzinfo or UTC)


def _trouble(state: "RetryCallState") -> Trouble:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Trouble)
    return error
