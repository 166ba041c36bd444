"""Finding the join token in whatever a person pasted."""

import re

from msgspec import Struct

from amp_cli.errors import UsageError
from amp_cli.protocol.urls import DIRECT_SCHEME, parse_broker_url
from amp_cli.secrets import CONTACT_PREFIX, TOKEN_LENGTH, TOKEN_SHAPE

MAX_PASTE_CHARS = 64 * 1024

LINK_BASE = r"((?i:https?)://[\w.:@%~/\[\]-]{1,300}?|(?i:amp)://[0-9A-Za-z]{1,4000})"

_LINK = rf"{LINK_BASE}/j/{TOKEN_SHAPE}"
_MARKED = rf"(?:[#＃]|joinchat\s+['\"]?){TOKEN_SHAPE}"


class Invite(Struct, frozen=True):
    """A token, and the broker it belongs to when it came in a link."""

    token: str
    broker_url: str | None = None


def parse_invite(text: str) -> Invite:
    """Read a token that is bare, follows `#`, or stands in a link or a pasted hand-off."""
    if len(text) > MAX_PASTE_CHARS:
        raise UsageError("That is too long to be an invite.", hint="Paste only the #token line.")
    links = re.findall(_LINK, text, re.ASCII)
    # A marked token outranks a bare one, which could be any 22-letter word.
    tokens = {token for _, token in links} | set(re.findall(_MARKED, text))
    tokens = tokens or set(re.findall(TOKEN_SHAPE, text))
    brokers = {url for url, _ in links}
    if f"/c/{CONTACT_PREFIX}" in text and not tokens:
        raise UsageError(
            "That is a contact's link, and not an invite to one chat.",
            hint="Start a chat to it.",
            cli_hint="Save it with `amp contacts add NAME LINK`. Then `amp ask --to NAME` calls.",
        )
    if DIRECT_SCHEME in text and not links:
        raise UsageError(
            "That amp:// link is not whole.", hint="Copy all of it again, on one line."
        )
    if not tokens:
        raise UsageError(
            f"That holds no token. A token is {TOKEN_LENGTH} letters and digits.",
            hint="Copy the whole #token line from the other operator again.",
        )
    if len(tokens) > 1 or len(brokers) > 1:
        raise UsageError(
            "That holds more than one invite.", hint="Paste only the one you want to join."
        )
    return Invite(tokens.pop(), base_url(brokers.pop()) if brokers else None)


def base_url(text: str) -> str:
    """Return, in its one spelling, the broker that a link begins with."""
    is_amp = text.lower().startswith(DIRECT_SCHEME)
    return text.lower() if is_amp else parse_broker_url(text, "the link")


def holds_token(text: str) -> bool:
    """Say whether anything in `text` is shaped like a token."""
    return re.search(TOKEN_SHAPE, text) is not None
