"""Bringing the server's channels and categories in line with the team's.

Only what this team made is touched, and it is known by id, never by name.
"""

from asyncio import to_thread
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import discord
import msgspec

from amp_cli.errors import Refused
from amp_cli.team.discord import placement
from amp_cli.team.discord.access import Overwrite
from amp_cli.team.discord.client import UNKNOWN_CHANNEL, is_refusal
from amp_cli.team.discord.placement import CATEGORY, MAX_CHANNELS_PER_CATEGORY, TEXT, Place
from amp_cli.team.discord.server import Server
from amp_cli.team.model import COORDINATOR, Categories, Channel
from amp_cli.team.rules import quoted


class Channels:
    """The server's layout. It uses discord.py's plain routes, as its models cannot move in bulk."""

    def __init__(self, server: Server) -> None:
        self._server, self._http, self._guild = server, server.client.http, server.guild.id
        self._places: dict[int, Place] = {}
        self._categories: dict[str, int] = {}
        self._refusals: list[discord.HTTPException] = []
        # Discord may drop an overwrite, say of a deleted role. Sending it again would never end.
        self._accepted: dict[int, frozenset[Overwrite]] = {}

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
        await self._order(plan, ids)
        if self._refusals:
            raise self._refusals[0]

    async def _list(self) -> dict[int, Place]:
        listed = map(_place, await self._http.get_all_guild_channels(self._guild))
        # That leaves out what the bot may not view. Only the gateway tells where such a channel is.
        guild = self._server.client.get_guild(self._guild)
        hidden = [
            Place(one.id, one.type.value, one.name, one.position, one.category_id)
            for one in (guild.channels if guild else ())
            if not one.permissions_for(one.guild.me).view_channel
        ]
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
                    self._places[id] = _place(await self._http.get_channel(id))
                except discord.NotFound as error:
                    if error.code == UNKNOWN_CHANNEL:
                        return True
                    raise
        return False

    async def _protect(self, id: int) -> None:
        wanted, place = self._server.overwrites, self._places.get(id)
        if place and place.permission_overwrites not in (wanted, self._accepted.get(id)):
            edited = await self._http.edit_channel(id, permission_overwrites=_payload(wanted))
            self._accepted[id] = _place(edited).permission_overwrites

    async def _plan(self, categories: Categories, ids: dict[str, int]) -> Categories:
        deleted, ours = set(await self._server.recall("deleted")), set(ids.values())
        others = Counter(place.parent_id for place in self._places.values() if place.id not in ours)
        return placement.spread(
            {title: [n for n in names if n not in deleted] for title, names in categories.items()},
            {title: others[id] for title, id in self._categories.items()},
        )

    async def _fill(self, title: str, channels: list[Channel], ids: dict[str, int]) -> None:
        if title not in self._categories:
            await self._create(CATEGORY, title)
        category = self._categories[title]
        leaving = set(ids.values()) - {ids.get(channel.name) for channel in channels}
        for channel in channels:
            with self._step(channel.name):
                if channel.name not in ids:
                    await self._make_room(category, leaving)
                    ids[channel.name] = await self._create(TEXT, channel.name, category)
                elif (place := self._places.get(ids[channel.name])) and place.parent_id != category:
                    await self._make_room(category, leaving)
                    await self._move(place, category)

    async def _make_room(self, category: int, leaving: set[int]) -> None:
        """Set aside a channel that is due to leave. Two full categories could never swap."""
        inside = [place for place in self._places.values() if place.parent_id == category]
        spare = [place for place in inside if place.id in leaving]
        if len(inside) >= MAX_CHANNELS_PER_CATEGORY and spare:
            await self._move(spare[0], None)

    async def _move(self, place: Place, category: int | None) -> None:
        moved = await self._http.edit_channel(place.id, parent_id=category and str(category))
        self._places[place.id] = _place(moved)

    async def _create(self, type: Any, name: str, category: int | None = None) -> int:
        # Noted first, so that `_adopt` finds the channel if the answer never arrives.
        await self._server.remember("making", [type, name, max(self._places, default=0)])
        try:
            made = await self._http.create_channel(
                self._guild,
                type,
                name=name,
                parent_id=category and str(category),
                permission_overwrites=_payload(self._server.overwrites),
            )
        except discord.HTTPException:  # an answer, so any channel of this name is someone else's
            await self._server.remember("making", None)
            raise
        place = _place(made)
        self._places[place.id] = place
        await self._claim(place, name)
        return place.id

    async def _adopt(self) -> None:
        if making := await self._server.recall("making"):
            type, name, newest = making
            for place in self._places.values():
                # Discord tidies the hyphens in a channel's name.
                alike = place.type == type and place.name.replace("-", "") == name.replace("-", "")
                admitted = {overwrite.id for overwrite in place.permission_overwrites}
                if place.id > newest and alike and self._server.bot in admitted:
                    await self._claim(place, name)
                    return

    async def _claim(self, place: Place, name: str) -> None:
        if place.type == CATEGORY:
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
        if any(place.parent_id == id for place in self._places.values()):
            return
        # Moves can take minutes, in which someone may have put a channel of their own here.
        places, guild = await self._list(), self._server.client.get_guild(self._guild)
        is_whole = guild and not guild.unavailable  # or hidden channels are missing from the list
        if is_whole and all(place.parent_id != id for place in places.values()):
            await self._http.delete_channel(id)
            await self._set_category(title, None)

    async def _order(self, plan: Categories, ids: dict[str, int]) -> None:
        rows = [[self._categories.get(title) for title in plan]]
        rows += [[ids.get(name) for name in names] for names in plan.values()]
        changes: list[Any] = []
        for row in rows:
            places = [self._places[id] for id in row if id in self._places]
            moved = placement.positions(places).items()
            changes += [{"id": str(id), "position": position} for id, position in moved]
        if changes:
            await self._http.bulk_channel_update(self._guild, changes)


def _place(payload: object) -> Place:
    return msgspec.convert(payload, Place, strict=False)


def _payload(overwrites: frozenset[Overwrite]) -> list[dict[str, object]]:
    return [
        {"id": str(one.id), "type": one.type, "allow": str(one.allow), "deny": str(one.deny)}
        for one in overwrites
    ]
