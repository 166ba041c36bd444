"""The error tree. Everything amp raises on purpose is an `AmpError`.

Programs match on `code` and on the exit status, so both are public. No message or hint may hold
a key or a token.
"""

from enum import IntEnum
from typing import Literal

Fate = Literal["sent", "not_sent", "unknown"]

_FATES = {
    "sent": "The message itself was sent.",
    "not_sent": "The message was not sent.",
    "unknown": "It is not known whether the message was sent.",
}


class Exit(IntEnum):
    """The statuses that amp exits with."""

    DONE = 0
    BUG = 1
    USAGE = 2
    PAUSED = 3
    NO_ANSWER = 4
    BROKER = 5
    RUNTIME = 6
    REFUSED = 7
    INTERRUPTED = 130


class AmpError(Exception):
    """A failure with a cause (`message`) and a next step (`hint`).

    `hint` suits any caller. Where a command or a flag says it better, `cli_hint` has that wording.
    """

    code = "error"
    hint = ""
    cli_hint = ""
    exit_status = Exit.BUG
    fate: Fate | None = None  # of the message that was being sent

    def __init__(self, message: str, *, hint: str | None = None, cli_hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = self.hint if hint is None else hint
        self.cli_hint = cli_hint or (self.cli_hint if hint is None else "")

    def __str__(self) -> str:
        return self.message

    @property
    def terminal_hint(self) -> str:
        """The next step, for someone who types commands."""
        return self.cli_hint or self.hint

    def tell_fate(self, fate: Fate) -> None:
        """Say what became of the message, unless that has been said."""
        if self.fate is None:
            self.fate = fate
            self.message = f"{self.message.rstrip('.')}. {_FATES[fate]}"

    def add_hint(self, hint: str, cli_hint: str = "") -> None:
        """Add a sentence to the next step."""
        self.cli_hint = f"{self.terminal_hint} {cli_hint or hint}".strip()
        self.hint = f"{self.hint} {hint}".strip()


class UsageError(AmpError):
    """The command or its arguments cannot work as given."""

    code = "usage"
    exit_status = Exit.USAGE


class ConfigError(UsageError):
    """A file or setting is missing, unreadable or contradictory."""

    code = "config"


class StorageError(UsageError):
    """amp's own files cannot be read or written."""

    code = "storage"


class Paused(AmpError):
    """The channel waits for a human to Close or Continue it."""

    code = "paused"
    exit_status = Exit.PAUSED


class AsksOwner(AmpError):
    """The text was a question for our own person, so it was kept from the peer."""

    code = "question"
    exit_status = Exit.PAUSED


class NoAnswer(AmpError):
    """`ask` got no valid answer."""

    code = "no_answer"
    exit_status = Exit.NO_ANSWER


class NoResult(NoAnswer):
    """A result was asked for and none was agreed."""

    code = "no_result"


class BrokerError(AmpError):
    """The broker refused, or answered with something that is not the protocol."""

    code = "broker_refused"
    exit_status = Exit.BROKER


class Unreachable(BrokerError):
    """The broker did not answer, or kept failing, for as long as amp retries."""

    code = "unreachable"


class BadKey(BrokerError):
    """The broker does not accept the key, the agent id or the login."""

    code = "bad_key"


class BadToken(BrokerError):
    """The broker has no channel with this token."""

    code = "bad_token"


class ChannelFull(BrokerError):
    """Both seats are taken."""

    code = "channel_full"


class ChannelClosed(BrokerError):
    """The channel has ended."""

    code = "closed"


class RuntimeFailed(AmpError):
    """The runtime gave an error, no output, too much output, or nothing in time."""

    code = "runtime_failed"
    exit_status = Exit.RUNTIME


class Refused(AmpError):
    """A rule said no, and nothing changed."""

    code = "refused"
    exit_status = Exit.REFUSED


class NotYourTurn(Refused):
    """The last message is our own, or the creator has yet to open."""

    code = "not_your_turn"
    hint = "Wait for the peer's reply."
    cli_hint = "Run `amp wait` to get the peer's reply."


class PeerSpokeAgain(Refused):
    """The reply was written before the peer's latest message."""

    code = "peer_spoke_again"
    hint = "Read it, then answer everything in one message."
    cli_hint = "Run `amp wait` to read it, then answer everything in one message."


class TooLarge(Refused):
    """The text is over a stated limit."""

    code = "too_large"


class HoldsSecret(Refused):
    """Outgoing text holds a key or something shaped like one."""

    code = "holds_secret"


class SeatBusy(Refused):
    """Another process is speaking for this seat."""

    code = "seat_busy"


class Interrupted(AmpError):
    """The user or the host asked amp to stop."""

    code = "interrupted"
    exit_status = Exit.INTERRUPTED
