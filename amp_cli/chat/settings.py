"""Which of a user's choices for a chat can work."""

from pathlib import Path

import msgspec

from amp_cli.chat import outcome
from amp_cli.chat.schema import check_schema
from amp_cli.errors import UsageError
from amp_cli.workdir.chats import Settings

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.01, 60.0
MAX_SECONDS = 365 * 86400


def check_settings(settings: Settings, workdir: Path) -> None:
    """Refuse now what would otherwise fail in the middle of a chat."""
    if not MIN_POLL_SECONDS <= settings.poll_seconds <= MAX_POLL_SECONDS:
        raise UsageError(
            f"The poll interval must be from {MIN_POLL_SECONDS:g} to {MAX_POLL_SECONDS:g} seconds.",
            hint="The protocol's is 5.",
        )
    if not all(0 <= one <= MAX_SECONDS for one in (settings.retry_seconds, settings.turn_seconds)):
        raise UsageError("A time must be from 0 seconds to a year.", hint="Give it in seconds.")
    try:
        msgspec.json.encode(settings)
    except UnicodeError as error:
        raise UsageError("An option is not valid Unicode.", hint="Give it as UTF-8.") from error
    if settings.result_file is not None:
        outcome.check_destination(workdir / settings.result_file)
    if settings.schema is not None:
        check_schema(settings.schema)
