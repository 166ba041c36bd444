"""Set-up: finding the token, the server and the people, and naming whatever is missing."""

import os
import re
from asyncio import to_thread
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import discord

from amp_cli.errors import ConfigError, UsageError
from amp_cli.team.core import Team
from amp_cli.team.discord import access
from amp_cli.team.discord.server import Report, Server
from amp_cli.team.model import Tier
from amp_cli.team.rules import quoted
from amp_cli.workdir.identity import read_workdir
from amp_cli.workdir.source import unwrap

TOKEN_VARIABLE = "DISCORD_BOT_TOKEN"
PORTAL = "https://discord.com/developers/applications"
TOKEN_HINT = (
    f"Open your application at {PORTAL} (or make one), choose Bot, then Reset Token, "
    f"and put {TOKEN_VARIABLE}=... in .env."
)
_MAX_ID = 2**63 - 1
_ID_HINT = "To copy an id, turn on Developer Mode in Discord's settings and right-click the name."


@dataclass(frozen=True, kw_only=True)
class DiscordOptions:
    """The command line, as typed."""

    server: str | None = None
    owner: str | None = None
    admins: Sequence[str] = ()
    members: Sequence[str] = ()
    public: bool = False


def ca_file(team: Team) -> str | None:
    """Return the CA in SSL_CERT_FILE. A folder's own needs a yes for an exported token."""
    settings = read_workdir(team.workdir).settings
    own = settings.get(TOKEN_VARIABLE) != os.environ.get(TOKEN_VARIABLE)
    return settings.for_connection(PORTAL, with_own_key=own).get("SSL_CERT_FILE")


async def join(
    client: discord.Client, team: Team, options: DiscordOptions, report: Report
) -> Server:
    """Log in and check that the team can run. Nothing is changed, here or on Discord."""
    workdir = read_workdir(team.workdir)
    token = _token(workdir.settings)
    await client.login(token)
    assert client.application and client.user
    application, bot = client.application, client.user
    invite = access.invite_url(application.id)

    saved = await to_thread(team.recall, "discord:server")
    guild = await _guild(client, options.server, saved, invite)
    held = (await guild.fetch_member(bot.id)).guild_permissions
    if missing := [name for name, needed in access.NEEDED.items() if not needed <= held]:
        raise ConfigError(
            f"In {quoted(guild.name)} the bot lacks these permissions: {', '.join(missing)}.",
            hint=f"Grant them by inviting it again: {invite}",
        )

    # An application that belongs to a developer team has a placeholder for an owner.
    maker = application.team.owner_id if application.team else application.owner.id
    owner = await _user(guild, options.owner or str(maker))
    if owner is None:
        who = f"--owner {quoted(options.owner)}" if options.owner else "The application's owner"
        raise ConfigError(
            f"{who} is not a person in {quoted(guild.name)}.",
            hint=f"Give your user id with --owner. {_ID_HINT}",
        )
    people, named = await _people(guild, owner, options)
    report(f"Agents will answer only {', '.join(named)}.")
    if options.public:
        report("Everyone in the server can see the team's channels.")
    return Server(
        team=team,
        client=client,
        guild=guild,
        bot=bot.id,
        people=people,
        overwrites=access.overwrites(people, bot.id, guild, public=options.public),
        report=report,
        secrets=[token, *workdir.secrets.values()],
    )


def _token(settings: Mapping[str, str]) -> str:
    token = unwrap(settings.get(TOKEN_VARIABLE, "")).removeprefix("Bot ").strip()
    if not token:
        raise ConfigError(f"{TOKEN_VARIABLE} is not in .env or the environment.", hint=TOKEN_HINT)
    if not re.fullmatch(r"[\w.-]+", token, re.ASCII):
        raise ConfigError(f"{TOKEN_VARIABLE} has characters that no token has.", hint=TOKEN_HINT)
    return token


async def _guild(
    client: discord.Client, asked: str | None, saved: int | None, invite: str
) -> discord.Guild:
    guilds = [guild async for guild in client.fetch_guilds(limit=None)]
    if not guilds:
        raise ConfigError("The bot is in no server yet.", hint=f"Invite it to yours: {invite}")
    if asked:
        found = [g for g in guilds if asked.casefold() in (str(g.id), g.name.casefold())]
    else:
        found = [g for g in guilds if saved in (None, g.id)]
    if len(found) == 1:
        return await client.fetch_guild(found[0].id)
    choices = ", ".join(f"{guild.id} for {quoted(guild.name)}" for guild in found or guilds)
    if found:
        raise UsageError("The bot is in several servers.", hint=f"Give --server {choices}.")
    raise ConfigError(
        f"The bot is not in the server {quoted(asked)}."
        if asked
        else "The bot is no longer in this team's server.",
        hint=f"Give --server {choices}, or invite it: {invite}",
    )


async def _people(
    guild: discord.Guild, owner: discord.Member, options: DiscordOptions
) -> tuple[access.People, list[str]]:
    users, roles, named = {}, {}, {}
    for tier, entries in ((Tier.MEMBER, options.members), (Tier.ADMIN, options.admins)):
        rank = tier.name.lower()
        for entry in entries:
            if role := _role(guild, entry):
                roles[role.id] = tier
                named[role.id] = f"the role {quoted(role.name)} ({rank})"
            elif user := await _user(guild, entry):
                users[user.id] = tier
                named[user.id] = f"{user.name} ({rank})"
            else:
                raise UsageError(
                    f"--{rank} {quoted(entry)} is no person or role in {quoted(guild.name)}.",
                    hint=f"Give a user's id, a role's name or id, or everyone. {_ID_HINT}",
                )
    named.pop(owner.id, None)
    return access.People(owner.id, users, roles), [f"{owner.name} (owner)", *named.values()]


def _role(guild: discord.Guild, entry: str) -> discord.Role | None:
    key = _bare(entry)
    found = [role for role in guild.roles if key in (str(role.id), _bare(role.name))]
    if len(found) > 1:
        raise UsageError(
            f"Several roles are named {quoted(entry)}.",
            hint=f"Give one of their ids: {', '.join(sorted(str(role.id) for role in found))}.",
        )
    return found[0] if found else None


async def _user(guild: discord.Guild, entry: str) -> discord.Member | None:
    key = _bare(entry)
    if not re.fullmatch("[0-9]{1,19}", key) or int(key) > _MAX_ID:
        return None
    try:
        member = await guild.fetch_member(int(key))
    except discord.NotFound:
        return None
    return None if member.bot else member


def _bare(entry: str) -> str:
    """Return the name or id in `@Name`, `<@123>` or `<@&123>`."""
    return entry.strip().lstrip("<@!&").rstrip(">").casefold()
