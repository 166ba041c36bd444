"""Who may make agents act, who may see the team's channels, and what the bot needs for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from discord import Guild, Object, PermissionOverwrite, Permissions

from amp_cli.team.model import Tier

Overwrites = dict[Any, PermissionOverwrite]  # by role or user

NEEDED = {
    "View Channels": Permissions(view_channel=True),
    "Manage Channels": Permissions(manage_channels=True),
    "Manage Roles": Permissions(manage_roles=True),  # to change who sees a channel
    "Manage Webhooks": Permissions(manage_webhooks=True),
    "Send Messages": Permissions(send_messages=True),
    "Send Messages in Threads": Permissions(send_messages_in_threads=True),
    "Create Public Threads": Permissions(create_public_threads=True),
    "Manage Threads": Permissions(manage_threads=True),
    "Read Message History": Permissions(read_message_history=True),
}
_HIDDEN = PermissionOverwrite(view_channel=False)
_TALK = PermissionOverwrite(view_channel=True, send_messages=True, read_message_history=True)


@dataclass(frozen=True)
class People:
    """Those who may make agents act. The server's own id is the role that everyone has."""

    owner: int
    users: Mapping[int, Tier]
    roles: Mapping[int, Tier]

    def tier(self, user: int, roles: Collection[int]) -> Tier | None:
        """Return the highest tier that this user holds, if any."""
        if user == self.owner:
            return Tier.OWNER
        held = [self.users.get(user), *map(self.roles.get, roles)]
        return max(filter(None, held), default=None)


def overwrites(people: People, bot: int, guild: Guild, *, public: bool) -> Overwrites:
    """Return what each team channel and category carries, so that moving one never exposes it."""
    wanted: Overwrites = {} if public else {guild.default_role: _HIDDEN}
    wanted |= {guild.get_role(role): _TALK for role in people.roles}
    return wanted | {Object(user): _TALK for user in (people.owner, *people.users, bot)}


def invite_url(application: int) -> str:
    """Return the link that adds the bot to a server, or renews its permissions there."""
    permissions = sum(permission.value for permission in NEEDED.values())
    return (
        "https://discord.com/oauth2/authorize"
        f"?client_id={application}&scope=bot&permissions={permissions}"
    )
