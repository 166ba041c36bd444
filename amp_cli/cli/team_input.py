"""What people give the team commands: names, text, JSON and files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from amp_cli.errors import UsageError
from amp_cli.team.attachments import text_of
from amp_cli.team.core import Team
from amp_cli.team.model import Attachment
from amp_cli.workdir.textfile import read_text


def name(typed: str) -> str:
    """Return the name meant by `Editor`, `#editor` or `@editor`."""
    return typed.strip().lstrip("#@").lower()


def channel(team: Team, typed: str) -> str:
    """Return what to give channel_read. To a person, a name made of digits is still a name."""
    found = team.layout().channels.get(name(typed))
    return found.shown_id if found else typed


def arguments(source: str) -> dict[str, Any]:
    """Read a tool's arguments."""
    hint = """Give one object in single quotes, as in '{"name": "editor"}'."""
    try:
        value = json.loads(source)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The arguments are not JSON: {error}.", hint=hint) from error
    if not isinstance(value, dict):
        raise UsageError("The arguments are not a JSON object.", hint=hint)
    return value


def attachment(path: Path, warn: Callable[[str], None]) -> Attachment:
    """Read a file to attach. One that is not text goes by its name alone."""
    text = text_of(lambda: read_text(path))
    if text is None:
        warn(f"{path} is not text, so agents are told only its name.")
    return Attachment(path.name, text)
