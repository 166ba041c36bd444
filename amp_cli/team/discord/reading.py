"""channel_read on Discord: any text channel or thread of the server that the speaker may see."""

import re
from collections.abc import Sequence
from typing import Any

import discord

from amp_cli.protocol.text import one_line
from amp_cli.team.discord.client import FAILURES, reason
from amp_cli.team.discord.server import Server
from amp_cli.team.model import ReadRequest, TeamRefused
from amp_cli.team.rules import quoted

MAX_QUOTE_CHARS = 2100  # a whole post and its author


async def read(server: Server, request: ReadRequest) -> list[dict[str, Any]]:
    """Return a channel's latest messages, or those around one, oldest first."""
    around = discord.Object(request.around) if request.around else None
    try:
        channel = await _readable(server, request)
        messages = [m async for m in channel.history(limit=request.limit, around=around)]
    except FAILURES as error:
        raise TeamRefused(
            f"Channel {request.channel} could not be read: {reason(error)}.",
            hint="Check the ids, and try again.",
        ) from error
    if around and all(message.id != around.id for message in messages):
        raise TeamRefused(
            f"around '{around.id}' is not a message of this channel.",
            hint="Give an id that channel_read returned for it.",
        )
    return [
        {
            "id": str(message.id),
            "time": message.created_at.isoformat(timespec="seconds"),
            "author": message.author.display_name,
            "text": server.redact(text(message)),
            "attachments": [file.filename for file in files(message)],
        }
        for message in sorted(messages, key=lambda message: message.id)[-request.limit :]
    ]


def text(message: discord.Message) -> str:
    """Return what a message says, with what it forwards and where that can be read."""
    source = message.reference
    where = f" from <#{source.channel_id}>, message {source.message_id}" if source else ""
    forwarded = [f"[Forwarded{where}]\n{_words(one)}".strip() for one in message.message_snapshots]
    return "\n\n".join(filter(None, [_words(message), *forwarded]))


def reply_note(message: discord.Message) -> str:
    """Say which message this one replies to, if any, and quote its start."""
    source = message.reference
    if not source or message.type is not discord.MessageType.reply:
        return ""
    where = f"message {source.message_id} in <#{source.channel_id}>"
    if not isinstance(earlier := source.resolved, discord.Message):
        return f"[In reply to {where}]"
    words = " ".join([text(earlier), *(f"[Attachment: {f.filename}]" for f in files(earlier))])
    quote = one_line(f"{earlier.author.display_name}: {words}", MAX_QUOTE_CHARS)
    return f"[In reply to {where}, quoted here:]\n> {quote}"


def files(message: discord.Message) -> list[discord.Attachment]:
    """Return a message's files, with those it forwards."""
    forwarded = [file for one in message.message_snapshots for file in one.attachments]
    return [*message.attachments, *forwarded]


def _words(message: discord.Message | discord.MessageSnapshot) -> str:
    # Many bots write only in embeds. Beside text, an embed is usually just a link's preview.
    embedded = [words for embed in message.embeds for words in (embed.title, embed.description)]
    return message.content or "\n".join(filter(None, embedded))


async def _readable(server: Server, request: ReadRequest) -> discord.TextChannel | discord.Thread:
    guild = await server.client.fetch_guild(server.guild.id)  # roles as they are now
    if re.fullmatch("[0-9]{1,19}", request.channel):
        ids = [int(request.channel)]
    else:
        named = [*await guild.fetch_channels(), *await guild.active_threads()]
        ids = [one.id for one in named if one.name.casefold() == request.channel.casefold()]
    readers = int(request.person.outside_id or server.people.owner), server.bot
    found = [channel for id in ids if (channel := await _if_readable(guild, id, readers))]
    if len(found) > 1:
        raise TeamRefused(
            f"Several channels are named {quoted(request.channel)}.",
            hint=f"Give one of {', '.join(one.mention for one in found)}.",
        )
    if not found:  # one refusal for every case, so as not to tell whether a hidden channel exists
        raise TeamRefused(
            f"{quoted(request.channel)} is not a text channel or thread of this server "
            f"that both {request.person.name} and the bot may read.",
            hint="agent_list shows the team's channels.",
        )
    return found[0]


async def _if_readable(
    guild: discord.Guild, id: int, readers: Sequence[int]
) -> discord.TextChannel | discord.Thread | None:
    try:
        channel = await guild.fetch_channel(id)
        if not isinstance(channel, discord.TextChannel | discord.Thread):
            return None
        thread = channel if isinstance(channel, discord.Thread) else None
        home = await guild.fetch_channel(thread.parent_id) if thread else channel
        for reader in readers:
            held = home.permissions_for(await guild.fetch_member(reader))
            if not (held.view_channel and held.read_message_history):
                return None
            if thread and thread.is_private() and not held.manage_threads:
                await thread.fetch_member(reader)
    except (discord.NotFound, discord.Forbidden, discord.InvalidData):
        return None
    return channel
