"""Handing people's messages to the team, in order, whether or not the bot was there for them.

Each channel has a saved mark: the newest message dealt with. It moves only once the history up to
it has been read in this gateway session. The team itself ignores a message that it gets twice.
"""

import re
from asyncio import Semaphore, to_thread
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import discord

from amp_cli.errors import HoldsSecret, Refused, UsageError
from amp_cli.protocol.transcript import Attachment
from amp_cli.protocol.wire import MAX_FILE_BYTES, MAX_FILES
from amp_cli.team import commands
from amp_cli.team.discord import reading
from amp_cli.team.discord.retrying import Retrier
from amp_cli.team.discord.server import Server
from amp_cli.team.files import left_out
from amp_cli.team.model import Person, TeamChannel, Tier, ToolCaller
from amp_cli.team.rules import quoted

MAX_CATCH_UPS = 4  # at a time, so that a large team keeps near the 50 requests a second allowed


class Inbox:
    """The messages written in the team's active channels."""

    def __init__(self, server: Server, retrier: Retrier) -> None:
        self._server, self._retrier = server, retrier
        self._channels: dict[int, TeamChannel] = {}
        self._arrived: defaultdict[int, list[discord.Message]] = defaultdict(list)
        self._caught_up: set[int] = set()
        self._ignored: set[int] = set()
        self._catching_up = Semaphore(MAX_CATCH_UPS)

    def follow(self, channels: Iterable[TeamChannel]) -> None:
        """Listen to these channels from now on."""
        known = self._channels
        self._channels = {int(c.outside_id): c for c in channels if c.outside_id and not c.archived}
        for id in self._channels.keys() - known.keys():
            self._start(id)

    def doubt(self) -> None:
        """Note that the gateway may have left messages out."""
        self._caught_up.clear()

    def catch_up(self) -> None:
        """Look for missed messages in every channel."""
        for id in self._channels:
            self.catch_up_in(id)

    def catch_up_in(self, id: int) -> None:
        """Look for missed messages in one channel, if it is the team's."""
        if id in self._channels:
            self._caught_up.discard(id)
            self._start(id)

    def arrive(self, message: discord.Message) -> None:
        """Take a message from the gateway."""
        if message.channel.id in self._channels and _is_human(message):
            self._arrived[message.channel.id].append(message)
            self._start(message.channel.id)

    def _start(self, id: int) -> None:
        name = self._channels[id].name
        self._retrier.ask(f"read #{name}", partial(self._drain, name))

    async def _drain(self, name: str) -> None:
        # Looked up anew on each run, since the entry channel's id changes when it is made again.
        channel = next((one for one in self._channels.values() if one.name == name), None)
        if channel is None:
            return
        id = int(channel.shown_id)
        arrived, behind = self._arrived.pop(id, []), id not in self._caught_up
        self._caught_up.add(id)
        try:
            mark = await self._server.recall(f"heard:{id}") or id
            missed = await self._history(id, mark) if behind else []
            messages = {message.id: message for message in (*missed, *arrived)}
            for _, message in sorted(messages.items()):
                if _is_human(message):
                    await self._hand_over(message, channel)
            if messages:
                await self._server.remember(f"heard:{id}", max(mark, *messages))
        except BaseException:
            self._caught_up.discard(id)
            self._arrived[id] += arrived
            raise

    async def _history(self, id: int, mark: int) -> list[discord.Message]:
        client = self._server.client
        cached = client.get_channel(id)
        if isinstance(cached, discord.TextChannel) and (cached.last_message_id or 0) <= mark:
            return []
        since = client.get_partial_messageable(id).history(limit=None, after=discord.Object(mark))
        async with self._catching_up:
            return [message async for message in since]

    async def _hand_over(self, message: discord.Message, channel: TeamChannel) -> None:
        server, author = self._server, message.author
        tier = await self._tier(author.id)
        if tier is None:
            if author.id not in self._ignored:
                self._ignored.add(author.id)
                server.report(f"Ignoring {quoted(author.name)}. --member {author.id} lets them in.")
            return
        person = Person(author.display_name, tier, str(author.id))
        typed = re.fullmatch(r"[/!]([a-z]+)(?:\s+(.*))?", message.content.strip(), re.S | re.I)
        if typed and (command := typed[1].lower()) in (*commands.COMMANDS, "help"):
            with suppress(Refused):  # the channel was archived meanwhile
                await to_thread(self._obey, command, typed[2] or "", message, channel, person)
            return
        files, notes = await self._files(message)
        text = "\n\n".join(filter(None, [reading.text(message), *notes]))
        if text or files:
            text = "\n\n".join(filter(None, [text, reading.reply_note(message)]))
        with suppress(Refused):  # the channel was archived meanwhile, or it is only a sticker
            await to_thread(
                server.team.say,
                channel.name,
                server.redact(text),
                person=person,
                attachments=files,
                replied_to=self._replied_to(message, channel),
                outside_id=str(message.id),
            )

    def _obey(
        self,
        command: str,
        rest: str,
        message: discord.Message,
        channel: TeamChannel,
        person: Person,
    ) -> None:
        team = self._server.team
        if not team.post_command(channel.name, message.content, person, str(message.id)):
            return
        # Discord turns a typed #name into <#id>.
        rest = {f"<#{id}>": one.name for id, one in self._channels.items()}.get(rest, rest)
        try:
            if command == "help":
                answer = commands.help_lines()
            else:
                answer = commands.obey(team, command, rest, channel.name, ToolCaller(person))
        except (Refused, UsageError) as error:
            answer = f"{error.message} {error.hint}"
        team.post_notice(channel.name, answer)

    async def _tier(self, user: int) -> Tier | None:
        people, roles = self._server.people, []
        if people.roles and user != people.owner:
            with suppress(discord.NotFound):  # they have left
                member = await self._server.guild.fetch_member(user)
                roles = [role.id for role in member.roles]
        return people.tier(user, roles)

    def _replied_to(self, message: discord.Message, group: TeamChannel) -> str | None:
        post = message.reference and message.reference.resolved
        if isinstance(post, discord.Message) and post.webhook_id:
            for agent in self._channels.values():
                if agent.name in group.members and agent.display_name == post.author.name:
                    return agent.name
        return None

    async def _files(self, message: discord.Message) -> tuple[list[Attachment], list[str]]:
        """Return a message's files, and a line for each that cannot be had."""
        kept: list[Attachment] = []
        notes = []
        for file in reading.files(message):
            if file.size > MAX_FILE_BYTES or len(kept) == MAX_FILES:
                why = f"The limit is {MAX_FILES} files of {MAX_FILE_BYTES >> 20} MiB."
                notes.append(left_out(file.filename, why))
                continue
            try:
                data = await file.read()
                kept.append(await to_thread(self._server.team.attach, file.filename, data))
            except (discord.NotFound, discord.Forbidden):
                notes.append(left_out(file.filename, "Discord no longer has this file."))
            except HoldsSecret as error:
                notes.append(left_out(file.filename, error.message))
        return kept, notes


def _is_human(message: discord.Message) -> bool:
    return not (message.author.bot or message.webhook_id or message.is_system())
