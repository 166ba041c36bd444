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
    clock: Clock = field(default_factory=Clock)
    stop: Event = field(default_factory=Event)
    notify: Callable[[str], None] = lambda text: None

    def sleep(self, seconds: float) -> None:
        """Sleep, unless asked to stop."""
        if seconds > 0:
            self.clock.sleep(seconds, self.stop)
        if self.stop.is_set():
            raise Interrupted("Stopped.")

    @contextmanager
    def lasting(self, seconds: float) -> Iterator[None]:
        """Change how long a request is retried, inside a `with` block."""
        usual, self.seconds = self.seconds, seconds
        try:
            yield
        finally:
            self.seconds = usual

    def persist(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it stops raising Trouble, or the time is up."""
        try:
            return attempt()
        except Trouble as trouble:
            return self._retry(attempt, trouble)

    def _retry(self, attempt: Callable[[], T], first: Trouble) -> T:
        import tenacity  # most commands never need it

        began, failures = self.clock.now(), [first]
        backoff = tenacity.wait_exponential_jitter(multiplier=0.25, max=10, jitter=0.25)

        def again() -> T:
            if failures:
                raise failures.pop()  # so that the first retry waits like any other
            return attempt()

        def out_of_time(state: "RetryCallState") -> bool:
            return (self.clock.now() - began).total_seconds() + state.upcoming_sleep > self.seconds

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
            sleep=self.sleep,
            before_sleep=announce,
            retry_error_callback=give_up,
        )(again)
        self.notify("Reconnected.")
        return result


def retry_after(header: str, now: datetime) -> float:
    """Return the seconds that a Retry-After header asks for, or 0."""
    from email.utils import parsedate_to_datetime

    try:
        if header.isdecimal():
            return float(header)
        when = parsedate_to_datetime(header)
        return (when.replace(tzinfo=when.tzinfo or UTC) - now).total_seconds()
    except ValueError:
        return 0


def _trouble(state: "RetryCallState") -> Trouble:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Trouble)
    return error
