"""Whom a message in a group addresses."""

import re
from collections.abc import Mapping, Sequence
from unicodedata import category, normalize

from amp_cli.team.model import TeamChannel

EVERYONE = ("all", "everyone")
# Fenced code, closed or not; a quoted line; a code span; a URL. A name there is only talked about.
_NOT_SAID = (
    r"(?ms)^[ \t]*(?:[-*+] )?(`{3,}+(?![^\n]*`)|~{3,}+).*?(?:^[ \t]*\1|\Z)"
    r"|^ {0,3}>[^\n]*|(?<!`)(`{1,3})(?!`)[^\n]{1,1000}?(?<!`)\2(?!`)|://\S+"
)


def mentioned(text: str, members: Sequence[TeamChannel]) -> list[str]:
    """Return the members that `text` @mentions by name or display name, in member order."""
    labels = {member.name: _labels(member) for member in members}
    taken = {label for own in labels.values() for label in own}
    for_all = set(EVERYONE) - taken
    # Longest first, so that "@Editor Two" does not also call "Editor".
    choices = "|".join(map(re.escape, sorted(taken | for_all, key=len, reverse=True)))
    # ASCII edges keep out e-mail addresses and @scope/package, and let in _emphasis_ and scripts
    # that put no space around a name.
    pattern = rf"(?<![a-z0-9])(?<![a-z0-9]_)@({choices})(?![-_/]?[a-z0-9])"
    found = set(re.findall(pattern, _fold(re.sub(_NOT_SAID, " ", text))))
    return [name for name, own in labels.items() if found & (own | for_all)]


def first_speakers(
    text: str, members: Sequence[TeamChannel], host: str, replied_to: str | None
) -> list[str]:
    """Return who answers a human in a group: those addressed, or else the host."""
    addressed = {*mentioned(text, members), replied_to}
    return [member.name for member in members if member.name in addressed] or [host]


def meant(typed: str, channels: Mapping[str, TeamChannel]) -> str:
    """Return the name that a person means by `editor`, `#Editor` or a unique display name."""
    name = _fold(typed).strip().lstrip("#@")
    if name in channels:
        return name
    shown = [one.name for one in channels.values() if not one.archived and name in _labels(one)]
    return shown[0] if len(shown) == 1 else name


def _labels(channel: TeamChannel) -> set[str]:
    return {channel.name, _fold(channel.display_name), _letters(channel.display_name)} - {""}


def _fold(text: str) -> str:
    return normalize("NFKC", text).casefold()


def _letters(name: str) -> str:
    """Return a display name without its emoji, which nobody types."""
    kept = (c for c in _fold(name) if category(c) not in ("So", "Sk", "Cf") and c != "\ufe0f")
    return " ".join("".join(kept).split())
