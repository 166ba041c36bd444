"""Getting along with the stock broker, which has no error codes and trips over some Markdown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from amp_cli.client.retry import Trouble
from amp_cli.errors import Refused
from amp_cli.protocol.wire import Code, Polled, StoredMessage

PAST_ALL_MESSAGES = 2**31 - 1
UNREADABLE = "[amp: the broker fails on this message. Ask for it again in plainer Markdown.]"
_PROOFS = 10  # so many failures in step with successes are not chance


class HoldsNul(Refused):
    """The stock broker cannot store a NUL on PostgreSQL, and answers as if it had crashed."""

    code = "breaks_broker"
    hint = "Take it out, or write it as \\0."

    def __init__(self, what: str) -> None:
        super().__init__(f"The {what} holds a NUL character, which this broker cannot store.")


@contextmanager
def blaming_nul(what: str, text: str | None) -> Iterator[None]:
    """Name the cause of a 500. Nothing is refused beforehand, since on SQLite a NUL is stored."""
    try:
        yield
    except Trouble as trouble:
        if trouble.status == 500 and "\0" in (text or ""):
            raise HoldsNul(what) from trouble
        raise


def code_from_words(status: int, detail: str) -> Code | None:
    """Return the code that a refusal without one would have had."""
    words = detail.lower()
    match status:
        case 401:
            return Code.BAD_KEY
        case 403 if "member" in words:
            return Code.NOT_A_MEMBER
        case 403 | 404 if "agent" in words:
            return Code.UNKNOWN_AGENT
        case 404 if words.startswith("channel"):
            return Code.UNKNOWN_CHANNEL
        case 409 if "full" in words:
            return Code.FULL
        case 409 if "pending_human" in words:
            return Code.PAUSED
        case 409 if "closed" in words:
            return Code.CLOSED
        case 412:
            return Code.NOT_LATEST
    return None


def step_over_unreadable(read: Callable[[int], Polled], since_seq: int) -> Polled | None:
    """Read past a message that the broker stored and cannot render, if that is why it fails."""

    def fails(since: int) -> bool:
        try:
            read(since)
        except Trouble as trouble:
            if trouble.status != 500:
                raise
            return True
        return False

    # Such a message fails every read that covers it, so it also hides those before it.
    last_seq = read(PAST_ALL_MESSAGES).channel.turn_count
    bad = next((seq for seq in range(since_seq + 1, last_seq + 1) if not fails(seq)), None)
    if bad is None or not all(fails(bad - 1) and not fails(bad) for _ in range(_PROOFS)):
        return None
    rest = read(bad)
    when = rest.channel.created_at
    stand_ins = (
        StoredMessage(seq=seq, from_agent="unknown", body=UNREADABLE, created_at=when)
        for seq in range(since_seq + 1, bad + 1)
    )
    return Polled(channel=rest.channel, messages=(*stand_ins, *rest.messages))
