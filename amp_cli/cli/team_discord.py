"""`amp team discord`."""

from typing import Annotated

import typer

from amp_cli.cli import output
from amp_cli.errors import ConfigError, Interrupted


def discord(
    server: Annotated[
        str | None,
        typer.Option(metavar="NAME|ID", help="Which server, if the bot is in several. Remembered."),
    ] = None,
    owner: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Your user id. Default: the bot application's owner."),
    ] = None,
    admin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="USER_ID|ROLE", help="May also make, arrange and archive agents. Repeatable."
        ),
    ] = None,
    member: Annotated[
        list[str] | None,
        typer.Option(metavar="USER_ID|ROLE", help="May talk to the agents. Repeatable."),
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="Let the whole server see the team's channels.")
    ] = False,
) -> None:
    """Run the team in a Discord server, until Ctrl-C.

    It needs DISCORD_BOT_TOKEN in .env, and names whatever else is missing. Only you, and those
    named on this command line, can make agents act.

    \b
    amp team discord
    amp team discord --admin Maintainers --member everyone
    """
    import asyncio
    from importlib.util import find_spec

    from amp_cli.cli.signals import signals_interrupt
    from amp_cli.team.core import Team

    with Team.here(output.note) as team:
        team.require_owner()
        if find_spec("discord") is None:
            raise ConfigError(
                "amp was installed without its discord extra.",
                hint="Install it again with the extra: `pip install '.[discord]'` in amp's folder.",
            )
        from amp_cli.team.discord.login import DiscordOptions
        from amp_cli.team.discord.surface import serve

        options = DiscordOptions(
            server=server, owner=owner, admins=admin or (), members=member or (), public=public
        )
        try:
            with signals_interrupt():
                asyncio.run(serve(team, options, output.note))
        except KeyboardInterrupt:
            raise Interrupted(
                "Stopped.", hint="What people write meanwhile is answered at the next start."
            ) from None
