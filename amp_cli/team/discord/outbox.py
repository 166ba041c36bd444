"""Posting the team's messages, each once and in order, under their authors' names.

A channel and its threads share a queue, which saves its place after every post. A webhook post
carries no key that would make a repeat harmless. So after a start or a failure the queue looks
first: a post of ours that is newer than the saved one is the post whose answer was lost.
"""

from asyncio import to_thread
from collections import deque
from typing import Final, cast

import discord

from amp_cli.team.discord.client import UNKNOWN_WEBHOOK, is_about_content, is_refusal, reason
from amp_cli.team.discord.retrying import Retrier
from amp_cli.team.discord.server import Server
from amp_cli.team.discord.splitting import split
from amp_cli.team.model import AMP, TeamChannel, TeamMessage

WEEK_MINUTES: Final = 10080  # the longest that Discord leaves a quiet thread open


class Outbox:
    """Deals the team's feed out to the queues."""

    def __init__(self, server: Server, retrier: Retrier, posted: int) -> None:
        self._server, self._retrier = server, retrier
        self._queues: dict[int, _PostQueue] = {}
        self._posted = self._dealt = posted

    async def collect(self) -> None:
        """Queue the messages that are new, and save the point up to which all are posted."""
        team = self._server.team
        while messages := await to_thread(team.feed, self._dealt):
            for message in messages:
                if message.outside_id is None:  # the others came from Discord
                    queue = await self._queue(message.channel)
                    queue.waiting.append(message)
                    self._start(queue)
            self._dealt = messages[-1].id
        heads = [queue.waiting[0].id - 1 for queue in self._queues.values() if queue.waiting]
        if (posted := min(heads, default=self._dealt)) != self._posted:
            await self._server.remember("posted", posted)
            self._posted = posted

    def resume(self) -> None:
        """Try again the queues that were waiting for their channel."""
        for queue in self._queues.values():
            if queue.waiting:
                self._start(queue)

    async def _queue(self, id: int) -> "_PostQueue":
        if id not in self._queues:
            channel = await to_thread(self._server.team.channel, id)
            if channel.parent is not None:
                return await self._queue(channel.parent)
            self._queues[id] = _PostQueue(self._server, channel)
        return self._queues[id]

    def _start(self, queue: "_PostQueue") -> None:
        self._retrier.ask(f"post in #{queue.name}", queue.drain)


class _PostQueue:
    def __init__(self, server: Server, channel: TeamChannel) -> None:
        self._server, self._id = server, channel.id
        self.name = channel.name
        self.waiting: deque[TeamMessage] = deque()
        self._webhook: discord.Webhook | None = None
        self._in_doubt = True
        # The saved place: the message that is next, its parts that are out, and our newest post.
        self._next = self._parts = self._newest = 0

    async def drain(self) -> None:
        server = self._server
        self._webhook = None  # since the last post, someone may have deleted it or moved it away
        if saved := await server.recall(f"lane:{self._id}"):
            self._next, self._parts, self._newest = saved
        while self.waiting:
            home = await to_thread(server.team.channel, self._id)
            if home.outside_id is None:
                if self.name in await server.recall("deleted"):
                    self.waiting.clear()
                return
            message = self.waiting[0]
            if message.id < self._next:
                self.waiting.popleft()
                continue
            if message.id > self._next:
                self._parts = 0
            try:
                await self._deliver(message, int(home.outside_id))
            except BaseException:
                self._in_doubt = True
                raise
            self.waiting.popleft()
            await self._save(message.id + 1, 0)

    async def _save(self, message: int, parts: int) -> None:
        self._next, self._parts = message, parts
        await self._server.remember(f"lane:{self._id}", [message, parts, self._newest])

    async def _deliver(self, message: TeamMessage, home: int) -> None:
        webhook = await self._find_webhook(home)
        if message.channel == self._id:
            await self._post(webhook, message, home)
            return
        thread = await to_thread(self._server.team.channel, message.channel)
        id = int(thread.outside_id or 0)
        try:
            if not (id or message.closes):
                id = await self._open(thread, home)
            if id:
                await self._post(webhook, message, id)
        except discord.HTTPException as error:
            if not is_refusal(error) or error.code == UNKNOWN_WEBHOOK:
                raise
            self._server.report(
                f"No thread in #{self.name}: {reason(error)}. The answer goes in the channel."
            )
            if id:
                await self._close(id)
            await self._save(message.id, 0)
            await self._server.link(thread.id, None)
            id = 0
        if message.closes and id:
            await self._close(id)
        elif not id and (message.closes or thread.contact):  # a teammate's channel has the request
            await self._post(webhook, message, home)

    async def _find_webhook(self, home: int) -> discord.Webhook:
        """Return our webhook in this channel. Its token is never stored."""
        if not (self._webhook and self._webhook.channel_id == home):
            channel, bot = await self._server.channel(home), self._server.bot
            ours = [w for w in await channel.webhooks() if w.token and w.user and w.user.id == bot]
            self._webhook = ours[0] if ours else await channel.create_webhook(name=AMP)
        return cast(discord.Webhook, self._webhook)

    async def _open(self, thread: TeamChannel, home: int) -> int:
        server, wanted = self._server, (home, self._server.bot, thread.display_name, None)
        found = [
            active.id
            for active in (await server.guild.active_threads() if self._in_doubt else ())
            if (active.parent_id, active.owner_id, active.name, active.last_message_id) == wanted
        ]
        if not found:
            made = await (await server.channel(home)).create_thread(
                name=thread.display_name,
                auto_archive_duration=WEEK_MINUTES,
                type=discord.ChannelType.public_thread,
            )
            found = [made.id]
        await server.link(thread.id, found[0])
        return found[0]

    async def _close(self, thread: int) -> None:
        try:
            await (await self._server.channel(thread)).edit(archived=True)
        except discord.HTTPException as error:
            if not is_refusal(error):  # as it is when the thread is archived already, or gone
                raise

    async def _post(self, webhook: discord.Webhook, message: TeamMessage, place: int) -> None:
        files = [f"[Attachment: {name}]" for name in message.file_names]
        parts = split(self._server.redact("\n".join([message.text, *files])))
        for part in parts[self._parts :]:
            posted = await self._lost_post(webhook, place) if self._in_doubt else None
            self._in_doubt = False
            self._newest = posted or await self._send(webhook, place, message.author.shown, part)
            await self._save(message.id, self._parts + 1)

    async def _lost_post(self, webhook: discord.Webhook, place: int) -> int | None:
        client = self._server.client
        since = discord.Object(self._newest or place)
        async for post in client.get_partial_messageable(place).history(limit=None, after=since):
            # The application's id is also on the posts of a webhook that has since been deleted.
            if post.webhook_id == webhook.id or post.application_id == client.application_id:
                return post.id
        return None

    async def _send(self, webhook: discord.Webhook, place: int, name: str, text: str) -> int:
        """Post one part. What Discord will never take must not hold up the channel for good."""
        thread = discord.utils.MISSING if place == webhook.channel_id else discord.Object(place)

        async def send(name: str, text: str) -> int:
            # No previews: Discord would fetch any link that an agent was talked into writing.
            post = await webhook.send(
                text, username=name, thread=thread, wait=True, suppress_embeds=True
            )
            return post.id

        try:
            return await send(name, text)
        except discord.HTTPException as error:
            if not is_about_content(error):
                raise
        try:
            return await send(AMP, text)  # some names are refused, such as "everyone"
        except discord.HTTPException as error:
            if thread or not is_about_content(error):  # a thread's post falls back on the channel
                raise
            why = reason(error)
        self._server.report(f"Not posted in #{self.name}: {why}. {name} wrote:\n{text}")
        return await send(AMP, "Discord refused a post. The bot's terminal shows it, and why.")
