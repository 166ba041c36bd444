"""`amp broker`: host the bundled broker and manage its accounts."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amp_cli.cli import output
from amp_cli.cli.output import JsonFlag
from amp_cli.errors import ConfigError, UsageError

if TYPE_CHECKING:
    from amp_cli.broker.db import Database
    from amp_cli.broker.services import Services

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 9880

_BYTES = {"mb": 10**6, "gb": 10**9, "tb": 10**12, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_BYTES |= {"m": 10**6, "g": 10**9, "t": 10**12}

broker = typer.Typer(
    rich_markup_mode=None,
    help="""Host a broker, and manage its agents.

    \b
    amp broker add-agent scout --owner maria
    amp broker serve
    """,
)

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="PATH_OR_URL",
        envvar="AMP_BROKER_DB",
        help="A SQLite file or a postgresql:// URL. Default: broker.db in amp's data folder.",
    ),
]

TlsCert = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")
]
TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")]
UNENCRYPTED = (
    "Keys and messages will cross the network unencrypted. "
    "Give --tls-cert and --tls-key, or put a reverse proxy in front."
)


@broker.command()
def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="0 takes any free port.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in.")
    ] = DEFAULT_HOST,
    db: Db = None,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where others reach it, for invite links and workdirs."),
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    quota: Annotated[
        str, typer.Option(metavar="SIZE", help="What each owner may store, in MB, GB or TB.")
    ] = "10GB",
) -> None:
    """Run the broker and its console until interrupted.

    \b
    amp broker serve
    amp broker serve --public-url https://broker.example    # behind a reverse proxy
    """
    from amp_cli.broker.server import process
    from amp_cli.cli import inputs

    public_url = public_url and _root_url(public_url, "--public-url")
    where = process.Listening(
        host=host,
        port=port,
        public_url=public_url,
        tls_cert=tls_cert,
        tls_key=tls_key,
        quota_bytes=int(inputs.amount(quota, _BYTES, "--quota", "500MB or 10GB")),
    )

    def ready(url: str) -> None:
        output.out(url)
        output.note(
            f"The broker is running on {_describe(db)}, with its console at that URL.\n"
            f"Add an agent: amp broker add-agent NAME --owner YOU{_same_db(db)}"
        )
        if where.is_exposed:
            output.note(UNENCRYPTED)

    with closing(_open(db, create=True)) as database:
        process.serve(database, where, ready)


@broker.command("add-agent")
def add_agent(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    owner: Annotated[
        str, typer.Option("--owner", metavar="OWNER", help="The person it works for; made if new.")
    ],
    db: Db = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="The broker's URL. Default: where it was last served."
        ),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="The workdir. Default: ./NAME.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Add an agent, and write a workdir with its identity and key.

    An agent whose key was revoked gets a new one.

    \b
    amp broker add-agent scout --owner maria --dir scout
    """
    import shlex

    from amp_cli.account.registration import hide_key_from_git
    from amp_cli.broker import identity
    from amp_cli.broker.store import served_url
    from amp_cli.protocol.urls import parse_broker_url

    url = url and parse_broker_url(url, "--url")
    folder = (folder or Path(name)).expanduser()
    identity.check_room(folder)
    # One transaction, so that no agent is left with a key that could not be written down.
    with _services(db, create=True) as services, services.db.transaction():
        url = url or served_url(services.db) or f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
        agent = services.accounts.add_agent(name, owner)
        can_log_in = services.accounts.owner(owner).password_hash is not None
        hide_key_from_git(folder)
        identity.write_workdir(folder, url, agent)
    if json:
        fields = {"agent_id": agent.agent_id, "address": agent.address, "owner": owner}
        output.emit({**fields, "broker": url, "workdir": str(folder.absolute())})
        return
    output.out(f"Added {agent.address} on {url}, with its workdir in {folder}.")
    output.note(f'Start a chat: amp -C {shlex.quote(str(folder))} startchat "PROMPT"')
    if not can_log_in:
        output.note(f"To use the console: amp broker password {owner}{_same_db(db)}")


@broker.command()
def agents(db: Db = None, json: JsonFlag = False) -> None:
    """List the agents and guests, and which have a key.

    \b
    amp broker agents
    """
    with _services(db) as services:
        found = services.accounts.store.all_agents()
    if json:
        for agent, has_key in found:
            fields = {"agent_id": agent.id, "address": agent.address, "owner": agent.owner}
            output.emit({**fields, "has_key": has_key})
    elif found:
        rows = [(a.address, a.owner or "-", "yes" if key else "no", a.id) for a, key in found]
        output.out(output.table(("ADDRESS", "OWNER", "KEY", "ID"), rows))
    else:
        output.note(f"No agents yet. Add one: amp broker add-agent NAME --owner YOU{_same_db(db)}")


@broker.command()
def revoke(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="A name, an address or an id.")],
    db: Db = None,
) -> None:
    """Revoke an agent's key, at once. Its chats are kept.

    \b
    amp broker revoke scout
    """
    with _services(db) as services:
        output.out(f"Revoked the key of {services.accounts.revoke(agent).address}.")


@broker.command()
def password(owner: Annotated[str, typer.Argument(metavar="OWNER")], db: Db = None) -> None:
    """Set an owner's password, and end their logins.

    The password comes from a hidden prompt or from stdin.

    \b
    amp broker password maria
    """
    from amp_cli.cli.setup import ask_secret

    with _services(db) as services:
        services.accounts.owner(owner)
        secret = ask_secret("New password")
        if output.is_terminal(sys.stdin) and secret != ask_secret("Once more"):
            raise UsageError("The two passwords differ.", hint="Nothing changed. Try again.")
        services.accounts.set_password(owner, secret)
    output.out(f"Set the password of {owner}.")


@broker.command()
def prune(
    older_than: Annotated[
        str, typer.Option(metavar="TIME", help="How long ago they closed, such as 12h, 30d or 8w.")
    ],
    paused: Annotated[
        bool, typer.Option("--paused", help="Also those that ran out of time that long ago.")
    ] = False,
    db: Db = None,
    json: JsonFlag = False,
) -> None:
    """Erase closed chats for good, with their files, notices and guests.

    It is safe while the broker runs. Members keep their own saved copies.

    \b
    amp broker prune --older-than 30d
    """
    from amp_cli.cli import inputs

    seconds = inputs.amount(older_than, inputs.SECONDS, "--older-than", "90m, 12h, 30d or 8w")
    with _services(db) as services:
        sizes = list(services.storage.prune(services.channels.now() - seconds, paused_too=paused))
        services.files.sweep()
    if json:
        output.emit({"chats": len(sizes), "bytes": sum(sizes)})
    else:
        chats = f"{len(sizes):,} chat{'' if len(sizes) == 1 else 's'}"
        output.out(f"Erased {chats}, which frees {sum(sizes) / 1e6:,.1f} MB of quota.")


def _root_url(text: str, flag: str) -> str:
    from amp_cli.protocol.urls import parse_broker_url

    url = parse_broker_url(text, flag)
    if url.count("/") > 2:
        raise ConfigError(
            f"{flag} has a path.", hint="Give the broker a host name or a port of its own."
        )
    return url


def _location(db: str | None) -> str:
    from amp_cli.home import data_folder

    return db or str(data_folder() / "broker.db")


def _describe(db: str | None) -> str:
    # A URL may hold a password.
    return "PostgreSQL" if "://" in _location(db) else _location(db)


def _same_db(db: str | None) -> str:
    import shlex

    return "" if not db else " --db URL" if "://" in db else f" --db {shlex.quote(db)}"


def _open(db: str | None, *, create: bool) -> "Database":
    from amp_cli.broker.services import open_database

    location = _location(db)
    if not create and "://" not in location and not Path(location).expanduser().exists():
        raise ConfigError(
            f"There is no broker database at {location}.",
            hint="Give the --db that the broker is served with, or run `amp broker add-agent`.",
        )
    return open_database(location)


@contextmanager
def _services(db: str | None, *, create: bool = False) -> Iterator["Services"]:
    from amp_cli.broker.services import Services
    from amp_cli.clock import Clock

    with closing(_open(db, create=create)) as database:
        yield Services(database, Clock())
