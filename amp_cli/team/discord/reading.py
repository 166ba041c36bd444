"""channel_read on Discord: any text channel or thread of the server that the speaker may see."""

from typing import Any

import discord

from amp_cli.team.discord.client import FAILURES, reason
from amp_cli.team.discord.server import Server
from amp_cli.team.model import ReadRequest, TeamRefused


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
    """Return what a message says, with what it forwards."""
    forwarded = [f"[Forwarded]\n{_words(one)}".strip() for one in message.message_snapshots]
    return "\n\n".join(filter(None, [_words(message), *forwarded]))


def files(message: discord.Message) -> list[discord.Attachment]:
    """Return a message's files, with those it forwards."""
    forwarded = [file for one in message.message_snapshots for file in one.attachments]
    return [*message.attachments, *forwarded]


def _words(message: discord.Message | discord.MessageSnapshot) -> str:
    # Many bots write only in embeds. Beside text, an embed is usually just a link's preview.
    embedded = [words for embed in message.embeds for words in (embed.title, embed.description)]
    return message.content or "\n".join(filter(None, embedded))


async def _readable(server: Server, request: ReadRequest) -> discord.TextChannel | discord.Thread:
    # One refusal for every case, so that it does not tell whether a hidden channel exists.
    refusal = TeamRefused(
        f"{request.channel} is not a text channel or thread of this server "
        f"that both {request.person.name} and the bot may read.",
        hint="agent_list shows the team's channels.",
    )
    guild = await server.client.fetch_guild(server.guild.id)  # roles as they are now
    try:
        channel = await guild.fetch_channel(int(request.channel))
        if not isinstance(channel, discord.TextChannel | discord.Thread):
            raise refusal
        thread = channel if isinstance(channel, discord.Thread) else None
        home = await guild.fetch_channel(thread.parent_id) if thread else channel
        for reader in (int(request.person.outside_id or server.people.owner), server.bot):
            held = home.permissions_for(await guild.fetch_member(reader))
            if not (held.view_channel and held.read_message_history):
                raise refusal
            if thread and thread.is_private() and not held.manage_threads:
                await thread.fetch_member(reader)
    except (discord.NotFound, discord.Forbidden, discord.InvalidData) as error:
        raise refusal from error
    return channel
