"""Which of a user's choices for a chat can work."""

from pathlib import Path

from amp_cli.chat import outcome
from amp_cli.chat.schema import check_schema
from amp_cli.errors import UsageError
from amp_cli.workdir.chats import Settings

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.01, 60.0


def check_settings(settings: Settings, workdir: Path) -> None:
    """Refuse now what would otherwise fail in the middle of a chat."""
    if not MIN_POLL_SECONDS <= settings.poll_seconds <= MAX_POLL_SECONDS:
        raise UsageError(
            f"The poll interval must be from {MIN_POLL_SECONDS:g} to {MAX_POLL_SECONDS:g} seconds.",
            hint="The protocol's is 5.",
        )
    if settings.result_file is not None:
        outcome.check_destination(workdir / settings.result_file)
    if settings.schema is not None:
        check_schema(settings.schema)
