"""What may leave: checks on a prompt, a message or a close reason. Nothing is ever edited."""

from collections.abc import Mapping

from amp_cli.chat.secrets import find_secret
from amp_cli.errors import HoldsSecret, Refused, TooLarge, UsageError
from amp_cli.protocol.text import MAX_NESTING, MAX_OPEN_MARKERS, is_awkward
from amp_cli.protocol.wire import MAX_BODY_BYTES


class BreaksBroker(Refused):
    """The stock broker would store this Markdown, then freeze or fail on reading it."""

    code = "breaks_broker"


class InvalidResult(Refused):
    """The message proposes or accepts a result that does not fit the schema."""

    code = "invalid_result"
    advice = ""  # for our own model, so it quotes nothing of the peer's


def check_text(
    what: str, text: str, secrets: Mapping[str, str], key: str, *, allow_secrets: bool
) -> None:
    """Refuse text that is blank, not Unicode, too large, or holds a secret.

    Our own key is never a false alarm, so `allow_secrets` does not cover it.
    """
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise UsageError(f"The {what} is not valid Unicode.", hint="Send it as UTF-8.") from error
    if not text.strip():
        raise UsageError(f"The {what} is empty.", hint="Write something to send.")
    if size > MAX_BODY_BYTES:
        raise TooLarge(
            f"The {what} is {size:,} bytes, and the limit is {MAX_BODY_BYTES:,}. It was not sent.",
            hint="Shorten it, or send the rest in a later turn.",
        )
    if key in text:
        raise HoldsSecret(
            f"The {what} holds this agent's key. It was not sent.", hint="Take the key out."
        )
    if not allow_secrets and (found := find_secret(text, secrets)):
        raise HoldsSecret(
            f"The {what} holds {found}. It was not sent.",
            hint="Take it out. If it is a false alarm, add --allow-secrets.",
        )


def check_for_stock_broker(body: str) -> None:
    """Refuse Markdown that would take the stock broker down for everyone on it."""
    if is_awkward(body):
        raise BreaksBroker(
            "The message has Markdown that freezes or breaks this broker. It was not sent.",
            hint=f"Nest fewer than {MAX_NESTING} lists or quotes, and leave fewer than "
            f"{MAX_OPEN_MARKERS} backticks or square brackets open.",
        )
