"""The user's side of an agreed result: it fits their schema, and lands whole in their file."""

import os
from pathlib import Path

from amp_cli.atomic import write_file
from amp_cli.chat.schema import Schema, mismatch
from amp_cli.database import storage_errors
from amp_cli.errors import Refused, UsageError
from amp_cli.protocol import transcript


class InvalidResult(Refused):
    """The message proposes or accepts a result that does not fit the schema."""

    code = "invalid_result"
    advice = ""  # for our own model, so it quotes nothing of the peer's


def valid(text: str | None, schema: Schema | None) -> str | None:
    """Return `text` unless it fails the schema."""
    return None if text is not None and schema is not None and mismatch(text, schema) else text


def check_message(body: str, offer: str | None, schema: Schema) -> None:
    """Refuse a message that proposes, or accepts the peer's `offer` of, an invalid result."""
    accepts = transcript.agrees(body) and offer is not None
    text = offer if accepts else transcript.proposal(body)
    if text is not None and (why := mismatch(text, schema)):
        error = InvalidResult(
            f"The result that this {'accepts' if accepts else 'proposes'} does not fit the "
            f"schema: {why}. It was not sent.",
            hint="Propose a result that fits.",
        )
        error.advice = f"The result does not fit the schema{'' if accepts else f': {why}'}."
        raise error


def check_destination(path: Path) -> None:
    """Refuse, before a chat begins, a file that its result could not be written to."""
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UsageError(
            f"The result cannot be written to {path}.",
            hint="Name a file in a folder that exists and is writable.",
            cli_hint="Give --result a file in a folder that exists and is writable.",
        )


def write(path: Path, text: str) -> None:
    """Replace the file in one step, so that a reader never sees half a result."""
    with storage_errors(path):
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            path.write_bytes(text.encode())
        else:
            write_file(path.resolve(), text.encode())
