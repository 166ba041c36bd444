"""The one retry policy: back off with jitter, obey Retry-After, say so, and give up on time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential_jitter

from amp_cli.chat.refusals import Trouble
from amp_cli.errors import Unreachable

if TYPE_CHECKING:
    from amp_cli.chat.link import Patience

T = TypeVar("T")

_BACKOFF = wait_exponential_jitter(multiplier=0.25, max=10, jitter=0.25)


def retry(attempt: Callable[[], T], trouble: Trouble, patience: "Patience") -> T:
    """Repeat `attempt`, whose first try ended in `trouble`."""
    began = patience.clock.now()
    failures = [trouble]

    def again() -> T:
        if failures:
            raise failures.pop()  # so that the first retry waits like any other
        return attempt()

    def pause(state: RetryCallState) -> float:
        return max(_BACKOFF(state), _trouble(state).retry_after_seconds)

    def spent() -> float:
        return (patience.clock.now() - began).total_seconds()

    def announce(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            patience.notify(
                f"{trouble.message} Reconnecting, for up to {patience.seconds:g} seconds."
            )

    def give_up(state: RetryCallState) -> T:
        last = _trouble(state)
        hint = last.hint
        if last.retry_after_seconds > 0:
            hint = f"It asks for a pause: try again in {last.retry_after_seconds:.0f} seconds."
        raise Unreachable(last.message, hint=hint) from last

    result = Retrying(
        retry=retry_if_exception_type(Trouble),
        wait=pause,
        stop=lambda state: spent() + state.upcoming_sleep > patience.seconds,
        sleep=patience.sleep,
        before_sleep=announce,
        retry_error_callback=give_up,
    )(again)
    patience.notify("Reconnected.")
    return result


def _trouble(state: RetryCallState) -> Trouble:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Trouble)
    return error
