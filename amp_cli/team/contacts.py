"""Where a team meets chats: the workdir's contacts."""

from collections.abc import Sequence
from pathlib import Path

from amp_cli.team.model import TeamRefused
from amp_cli.team.rules import quoted


def known(workdir: Path, names: Sequence[str]) -> list[str]:
    """Return these names, if each is a contact that this workdir can call."""
    if names:
        raise TeamRefused(f"There is no contact {quoted(names[0])}.", hint="Add it first.")
    return []
