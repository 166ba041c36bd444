"""Telling the files that agents can be shown from those that go by name alone."""

import re
from collections.abc import Callable

from amp_cli.errors import ConfigError


def text_of(decode: Callable[[], str]) -> str | None:
    """Return a file's text, or None if it is not text. Text in an old encoding is refused."""
    try:
        content = decode()
    except ConfigError as error:
        cause = error.__cause__
        # Such text has no NUL, and other files nearly always do.
        if isinstance(cause, UnicodeDecodeError) and b"\0" in cause.object:
            return None
        raise
    return None if "\0" in content else re.sub("\r\n?", "\n", content)
