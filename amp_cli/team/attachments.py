"""Telling the files that agents can be shown from those that go by name alone."""

from collections.abc import Callable

from amp_cli.workdir.textfile import NotText, plain_newlines


def text_of(read: Callable[[], str]) -> str | None:
    """Return a file's text, or None if it is not text. Text in an old encoding is refused."""
    try:
        return plain_newlines(read())
    except NotText:
        return None
