"""The two secrets of the protocol: a broker's key, and a channel's token."""

import os
import re

KEY_PREFIX = "amk_"
KEY_SHAPE = r"amk_[0-9A-Za-z]{32,}"
CONTACT_PREFIX = "amc_"  # of the secret in a contact's link
CONTACT_SHAPE = r"amc_[0-9a-f]{40}(?![0-9A-Za-z])"
CONTACT_VARIABLE = "AMP_CONTACT_"  # and then a name; its value is that contact's link
TOKEN_LENGTH = 22
TOKEN_SHAPE = rf"(?<![0-9A-Za-z])([0-9A-Za-z]{{{TOKEN_LENGTH}}})(?![0-9A-Za-z])"


def new_key() -> str:
    """Return a key in the stock broker's shape."""
    return KEY_PREFIX + os.urandom(32).hex()


def is_broker_key(key: str | None) -> bool:
    """Say whether this looks like a key that a broker issued."""
    return key is not None and key.startswith(KEY_PREFIX)


def hide_keys(text: str, notice: str = "<key>") -> str:
    """Blank out anything that begins like a broker's key or a contact's secret."""
    found = KEY_PREFIX in text or CONTACT_PREFIX in text
    return re.sub("am[kc]_[0-9A-Za-z]{8,}", notice, text) if found else text


def hide_tokens(text: str) -> str:
    """Blank out anything shaped like a token or a key, for text that amp did not write."""
    return re.sub(TOKEN_SHAPE, "<token>", hide_keys(text))
