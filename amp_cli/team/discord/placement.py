"""Where the team's channels go within Discord's limits. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count

from discord.abc import GuildChannel

from amp_cli.team.model import Categories

MAX_CHANNELS_PER_CATEGORY = 50


def spread(categories: Categories, taken: Mapping[str, int]) -> Categories:
    """Let full categories overflow into "Name (2)" and on. `taken` counts others' channels."""
    result: Categories = {}
    for category, names in categories.items():
        titles = (f"{category} ({n})" if n > 1 else category for n in count(1))
        while names:
            title = next(titles)
            if title != category and title in categories:
                continue
            if room := max(MAX_CHANNELS_PER_CATEGORY - taken.get(title, 0), 0):
                result[title], names = names[:room], names[room:]
    return result


def ordered(
    shown: Sequence[GuildChannel], ours: Sequence[GuildChannel], ahead: Collection[int]
) -> list[GuildChannel]:
    """Return the row to put in order: `ours`, and those `ahead` before all that is `shown`."""
    first, rest = [p for p in ours if p.id in ahead], [p for p in ours if p.id not in ahead]
    if not first:
        return rest
    theirs = [
        (index, place)
        for index, place in enumerate(p for p in shown if p not in first)
        if place not in rest
    ]
    for index, place in theirs:
        rest.insert(index, place)
    return first + rest


def positions(wanted: Sequence[GuildChannel]) -> dict[int, int]:
    """Return the new positions that put these in order, using the ones they hold among them."""
    if list(wanted) == sorted(wanted, key=lambda place: (place.position, place.id)):
        return {}
    changed, position = {}, -1
    for place, held in zip(wanted, sorted(place.position for place in wanted), strict=True):
        position = max(held, position + 1)
        if position != place.position:
            changed[place.id] = position
    return changed
