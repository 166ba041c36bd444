"""What all parts of the surface share: the server, the team, and the surface's saved state."""

from asyncio import to_thread
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import discord

from amp_cli.secrets import remove_secrets
from amp_cli.team.core import Team
from amp_cli.team.discord.access import Overwrites, People

Report = Callable[[str], None]
"""Tells the person who runs the bot something."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """One team in one server."""

    team: Team
    client: discord.Client
    guild: discord.Guild  # as fetched at the start; discord.py's cache empties on a reconnect
    bot: int
    people: People
    overwrites: Overwrites
    report: Report
    secrets: Sequence[str] = field(repr=False)

    async def recall(self, key: str) -> Any:
        """Return a saved value, or None."""
        return await to_thread(self.team.recall, f"discord:{key}")

    async def remember(self, key: str, value: object) -> None:
        """Save a JSON value in the team's file."""
        await to_thread(self.team.remember, f"discord:{key}", value)

    async def link(self, channel: int, outside_id: int | None) -> None:
        """Save which Discord channel or thread stands for one of the team's."""
        await to_thread(self.team.link, channel, str(outside_id) if outside_id else None)

    async def channel(self, id: int) -> Any:
        """Return a channel or thread, from discord.py's cache if it is there."""
        return self.client.get_channel(id) or await self.client.fetch_channel(id)

    def redact(self, text: str) -> str:
        """Take secrets out of text that passes to or from Discord."""
        return remove_secrets(text, self.secrets)
