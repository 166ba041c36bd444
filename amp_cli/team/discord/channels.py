"""Bringing the server's channels and categories in line with the team's.

Only what this team made is touched, and it is known by id, never by name.
"""

from asyncio import to_thread
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import discord
from discord import ChannelType

from amp_cli.errors import Refused
from amp_cli.team.discord import placement
from amp_cli.team.discord.access import Overwrites
from amp_cli.team.discord.client import UNKNOWN_CHANNEL, is_refusal, reorder
from amp_cli.team.discord.placement import MAX_CHANNELS_PER_CATEGORY
from amp_cli.team.discord.server import Server
from amp_cli.team.model import COORDINATOR, Categories, TeamChannel
from amp_cli.team.rules import quoted

_MOVE = discord.Permissions(view_channel=True, manage_channels=True)


class ServerLayout:
    """The server's layout, as fetched for each round of changes."""

    def __init__(self, server: Server) -> None:
        self._server, self._guild = server, server.guild
        self._places: dict[int, Any] = {}
        self._categories: dict[str, int] = {}
        self._refusals: list[discord.HTTPException] = []
        # Discord may drop an overwrite, say of a deleted role. Sending it again would never end.
        self._accepted: dict[int, Overwrites] = {}

    async def reconcile(self) -> None:
        """Make every change that is due. A step that Discord refuses does not stop the others."""
        self._places = await self._list()
        self._categories = await self._server.recall("categories") or {}
        self._refusals = []
        await self._adopt()
        await self._notice_deletions()

        layout = await to_thread(self._server.team.layout)
        ids = {name: int(c.outside_id) for name, c in layout.channels.items() if c.outside_id}
        for name, id in (*ids.items(), *self._categories.items()):
            with self._step(name):
                await self._protect(id)
        plan = await self._plan(layout.categories, ids)
        for title, names in plan.items():
            with self._step(title):
                await self._fill(title, [layout.channels[name] for name in names], ids)
        for title in self._categories.keys() - plan.keys():
            with self._step(title):
                await self._delete_if_empty(title)
        count, listed = layout.arranged or (0, {})
        is_new = count != (await self._server.recall("arranged") or 0)
        await self._order(plan, ids, listed if is_new else {})
        if is_new and not self._refusals:
            await self._server.remember("arranged", count)
        if self._refusals:
            raise self._refusals[0]

    async def _list(self) -> dict[int, Any]:
        listed = await self._guild.fetch_channels()
        # That leaves out what the bot may not view. Only the gateway tells where such a channel is.
        guild = self._server.client.get_guild(self._guild.id)
        cached = guild.channels if guild else ()
        hidden = [one for one in cached if not one.permissions_for(one.guild.me).view_channel]
        return {place.id: place for place in (*hidden, *listed)}

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        try:
            yield
        except discord.HTTPException as error:
            if not is_refusal(error):
                raise
            error.add_note(f"for {quoted(name)}")
            self._refusals.append(error)

    async def _notice_deletions(self) -> None:
        server = self._server
        for title, id in list(self._categories.items()):
            if await self._is_deleted(title, id):
                await self._set_category(title, None)
        for name, channel in (await to_thread(server.team.layout)).channels.items():
            if not (channel.outside_id and await self._is_deleted(name, int(channel.outside_id))):
                continue
            if name != COORDINATOR:
                with suppress(Refused):  # it was archived already
                    await to_thread(server.team.call, "archive", {"name": name})
                    server.report(f"#{name} was deleted, so {channel.display_name} is archived.")
                await server.remember("deleted", [*await server.recall("deleted"), name])
            await server.link(channel.id, None)

    async def _is_deleted(self, name: str, id: int) -> bool:
        """Believe only Discord's own word for it: archiving cannot be undone."""
        if id not in self._places:
            with self._step(name):
                try:
                    self._places[id] = await self._guild.fetch_channel(id)
                except discord.NotFound as error:
                    if error.code == UNKNOWN_CHANNEL:
                        return True
                    raise
        return False

    async def _protect(self, id: int) -> None:
        wanted, place = self._server.overwrites, self._places.get(id)
        if place and _by_id(place.overwrites) not in (_by_id(wanted), self._accepted.get(id)):
            self._accepted[id] = _by_id((await place.edit(overwrites=wanted)).overwrites)

    async def _plan(self, categories: Categories, ids: dict[str, int]) -> Categories:
        deleted, ours = set(await self._server.recall("deleted")), set(ids.values())
        others = Counter(
            place.category_id for place in self._places.values() if place.id not in ours
        )
        return placement.spread(
            {title: [n for n in names if n not in deleted] for title, names in categories.items()},
            {title: others[id] for title, id in self._categories.items()},
        )

    async def _fill(self, title: str, channels: list[TeamChannel], ids: dict[str, int]) -> None:
        if title not in self._categories:
            await self._create(title)
        category = self._categories[title]
        leaving = set(ids.values()) - {ids.get(channel.name) for channel in channels}
        for channel in channels:
            with self._step(channel.name):
                if channel.name not in ids:
                    await self._make_room(category, leaving)
                    ids[channel.name] = await self._create(channel.name, category)
                elif (
                    place := self._places.get(ids[channel.name])
                ) and place.category_id != category:
                    await self._make_room(category, leaving)
                    await self._move(place, category)

    async def _make_room(self, category: int, leaving: set[int]) -> None:
        """Set aside a channel that is due to leave. Two full categories could never swap."""
        inside = [place for place in self._places.values() if place.category_id == category]
        spare = [place for place in inside if place.id in leaving]
        if len(inside) >= MAX_CHANNELS_PER_CATEGORY and spare:
            await self._move(spare[0], None)

    async def _move(self, place: Any, category: int | None) -> None:
        self._places[place.id] = await place.edit(category=category and discord.Object(category))

    async def _create(self, name: str, category: int | None = None) -> int:
        """Make a text channel in a category, or else a category."""
        kind = ChannelType.text if category else ChannelType.category
        # Noted first, so that `_adopt` finds the channel if the answer never arrives.
        await self._server.remember("making", [kind.value, name, max(self._places, default=0)])
        guild, overwrites = self._guild, self._server.overwrites
        parent: Any = category and discord.Object(category)
        try:
            place = await (
                guild.create_text_channel(name, category=parent, overwrites=overwrites)
                if category
                else guild.create_category(name, overwrites=overwrites)
            )
        except discord.HTTPException:  # an answer, so any channel of this name is someone else's
            await self._server.remember("making", None)
            raise
        self._places[place.id] = place
        await self._claim(place, name)
        return place.id

    async def _adopt(self) -> None:
        if making := await self._server.recall("making"):
            type, name, newest = making
            for place in self._places.values():
                # Discord tidies the hyphens in a channel's name.
                alike = place.name.replace("-", "") == name.replace("-", "")
                ours = place.id > newest and self._server.bot in _by_id(place.overwrites)
                if ours and alike and place.type.value == type:
                    await self._claim(place, name)
                    return

    async def _claim(self, place: Any, name: str) -> None:
        if place.type is ChannelType.category:
            await self._set_category(name, place.id)
        else:
            layout = await to_thread(self._server.team.layout)
            await self._server.link(layout.channels[name].id, place.id)
        await self._server.remember("making", None)

    async def _set_category(self, title: str, id: int | None) -> None:
        self._categories = {t: i for t, i in {**self._categories, title: id}.items() if i}
        await self._server.remember("categories", self._categories)

    async def _delete_if_empty(self, title: str) -> None:
        id = self._categories[title]
        if any(place.category_id == id for place in self._places.values()):
            return
        # Moves can take minutes, in which someone may have put a channel of their own here.
        places, guild = await self._list(), self._server.client.get_guild(self._guild.id)
        is_whole = guild and not guild.unavailable  # or hidden channels are missing from the list
        if is_whole and all(place.category_id != id for place in places.values()):
            await (await self._server.channel(id)).delete()
            self._places.pop(id, None)
            await self._set_category(title, None)

    async def _order(self, plan: Categories, ids: dict[str, int], listed: Categories) -> None:
        """Order the team's own among themselves, and put what was just `listed` before all else.

        The second happens once, so that the server's admins can still order their own.
        """
        shown = sorted(self._places.values(), key=lambda place: (place.position, place.id))

        def row(
            names: list[str], by: Mapping[str, int], first: Collection[str], among: list[Any]
        ) -> list[Any]:
            ours = [self._places[by[name]] for name in names if by.get(name) in self._places]
            ahead = {by[name] for name in first if name in by}
            return placement.ordered(among, ours, ahead)

        categories = [place for place in shown if place.type is ChannelType.category]
        rows = [row(list(plan), self._categories, listed, categories)]
        for title, names in plan.items():
            if id := self._categories.get(title):
                inside = [p for p in shown if p.category_id == id and p.type is ChannelType.text]
                rows.append(row(names, ids, listed.get(title, ()), inside))
        try:
            await reorder(self._server.client, self._guild.id, rows)
        except discord.Forbidden:
            if not listed:
                raise
            # Others' channels may be closed to the bot. Those stay where they are.
            me = await self._guild.fetch_member(self._server.bot)
            rows = [[p for p in one if p.permissions_for(me) >= _MOVE] for one in rows]
            await reorder(self._server.client, self._guild.id, rows)


def _by_id(overwrites: Overwrites) -> Overwrites:
    return {target.id: overwrite for target, overwrite in overwrites.items()}
