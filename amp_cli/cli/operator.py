"""`login`, `watch` and `continue`: the console's powers, for a person at a terminal."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from amp_cli.cli import output
from amp_cli.cli.output import JsonFlag
from amp_cli.errors import UsageError

if TYPE_CHECKING:
    from amp_cli.protocol.wire import Channel
    from amp_cli.workdir.identity import Workdir

Broker = Annotated[
    str | None, Option("--broker", metavar="URL", help="Default: this workdir's broker.")
]
IdArgument = Annotated[
    str | None, Argument(metavar="ID", help="A chat's id, as `amp watch --list` shows it.")
]
IdOption = Annotated[str | None, Option("--chat", metavar="ID", help="The same as ID.")]


def login(
    broker: Broker = None,
    username: Annotated[
        str | None, Option("--username", "-u", metavar="NAME", help="Your name on the broker.")
    ] = None,
    logout: Annotated[bool, Option("--logout", help="Forget the saved login instead.")] = False,
    allow_http: Annotated[
        bool, Option("--allow-http", help="Allow plain HTTP beyond loopback, for this login.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Log in to a broker, to watch, continue and close chats.

    The password comes from a hidden prompt or from stdin, and is not saved.

    \b
    amp login --broker https://broker.example --username maria
    """
    from amp_cli.account import logins
    from amp_cli.account.operator import operator_broker
    from amp_cli.workdir.identity import read_workdir

    workdir = read_workdir(Path.cwd())
    url = operator_broker(workdir, broker)
    if url is None:
        raise UsageError(
            "This folder uses the built-in broker, which needs no login.",
            hint="Just run `amp watch` or `amp continue`. For another broker, give --broker URL.",
        )
    if logout:
        settings = workdir.link_settings(url)
        said = "Logged out of" if logins.log_out(url, settings) else "No login is saved for"
        output.report(json, {"event": "logged_out", "broker": url}, f"{said} {url}.")
        return

    username = log_in_here(workdir, url, username, allow_http=allow_http)
    event = {"event": "logged_in", "broker": url, "username": username}
    output.report(json, event, f"Logged in to {url} as {username}.")
    if not json:
        output.note(f"See your chats: amp watch{f' --broker {url}' if broker else ''}")


def log_in_here(
    workdir: "Workdir", url: str, username: str | None = None, *, allow_http: bool
) -> str:
    """Ask for what a login needs, save it, and return the username."""
    from amp_cli.account import logins
    from amp_cli.cli.setup import ask, ask_secret
    from amp_cli.cli.terminal import has_person
    from amp_cli.client.http import Link, allowing_http

    settings = allowing_http(workdir.link_settings(url), url, allow_http)
    with closing(Link(url, settings=settings)) as link:
        if not (username or has_person()):
            raise UsageError("No username was given.", hint="Give it with --username.")
        username = username or ask(f"Username on {url}")
        if not (password := ask_secret("Password")):
            raise UsageError("No password was given.", hint="Pipe it in, or use a terminal.")
        logins.log_in(link, username, password, allow_http=allow_http)
    return username


def watch(
    channel_id: IdArgument = None,
    chat: IdOption = None,
    list_only: Annotated[bool, Option("--list", help="List your chats, and follow none.")] = False,
    stay: Annotated[
        bool, Option("--stay", help="Keep watching through a pause, as in a terminal.")
    ] = False,
    broker: Broker = None,
    json: JsonFlag = False,
) -> None:
    """List your chats on the broker, or follow one live.

    With no ID it follows your only live chat, or else lists them, paused ones first. While
    following in a terminal, type continue or close.

    \b
    amp watch
    """
    from amp_cli.account.operator import open_operator
    from amp_cli.cli.watcher import Watcher, show_channels
    from amp_cli.workdir.identity import read_workdir

    chat = _one_id(channel_id, chat)
    with open_operator(read_workdir(Path.cwd()), broker_url=broker, chat_id=chat) as operator:
        channels = [operator.find(chat)] if chat else operator.channels()
        live: list[Channel] = [one for one in channels if chat or one.status != "closed"]
        if list_only or len(live) != 1:
            show_channels(operator, channels, as_json=json)
            if channels and not json:
                output.note(f"Follow one: amp watch CHAT{f' --broker {broker}' if broker else ''}")
        else:
            Watcher(operator, live[0], as_json=json).follow(stay=stay)


def continue_(
    channel_id: IdArgument = None,
    chat: IdOption = None,
    turns: Annotated[
        int | None, Option(metavar="N", min=1, max=100, help="Allow this many more turns.")
    ] = None,
    minutes: Annotated[
        int | None, Option(metavar="M", min=1, max=1440, help="Allow this long, from now.")
    ] = None,
    broker: Broker = None,
    json: JsonFlag = False,
) -> None:
    """Let a paused chat go on, with more turns and time.

    With no ID it takes your only paused chat. With no limits it gives 10 turns and 30 minutes.

    \b
    amp continue --turns 20
    """
    from amp_cli.account.operator import open_operator
    from amp_cli.chat.saved import only_as_guest
    from amp_cli.cli.watcher import continued, summary
    from amp_cli.workdir.identity import read_workdir

    chat = _one_id(channel_id, chat) or (None if broker else only_as_guest(Path.cwd()))
    with open_operator(read_workdir(Path.cwd()), broker_url=broker, chat_id=chat) as operator:
        paused = operator.find(chat) if chat else operator.only_paused()
        channel = operator.continue_(paused, turns, minutes)
        now = operator.link.patience.clock.now()
    output.report(json, {"event": "continued", **summary(channel, now)}, continued(channel, now))
    if not json:
        output.note("An agent that stopped at the pause goes on with `amp resume` in its folder.")


def _one_id(argument: str | None, option: str | None) -> str | None:
    if argument and option and argument != option:
        raise UsageError("Two chats were named.", hint="Give ID or --chat, not both.")
    return argument or option
