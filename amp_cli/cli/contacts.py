"""`amp contacts`: who may call this workdir's agent, and whom it can call."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from amp_cli.cli import output
from amp_cli.cli.output import JsonFlag
from amp_cli.errors import UsageError

contacts = typer.Typer(
    help="Invite people to call your agent, and save the links that they give you.",
    rich_markup_mode=None,
)

Name = Annotated[str, Argument(metavar="NAME", help="What you call this person.")]


@contacts.command()
def invite(
    name: Name,
    direct: Annotated[
        bool, Option("--direct", help="Take their calls on this machine, with no broker.")
    ] = False,
    a2a: Annotated[
        bool, Option("--a2a", help="Print a bearer token, for an agent that speaks A2A.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Print a link with which one person may call your agent, any number of times.

    The link is a secret, and is shown only once. `amp listen` answers the calls.

    \b
    amp contacts invite ada --direct
    """
    from amp_cli.listen import contacts
    from amp_cli.protocol.contacts import parse_name
    from amp_cli.protocol.urls import THIS_MACHINE

    name = parse_name(name)
    if direct and a2a:
        raise UsageError("--direct and --a2a are two ways in.", hint="Give one of them.")
    link = contacts.invite(Path.cwd(), name, via="a2a" if a2a else "direct" if direct else "broker")
    if a2a:
        if json:
            output.emit({"event": "invited", "contact": name, "token": link.secret})
        else:
            output.out(link.secret)
            output.note(
                f"Give this bearer token to {name} alone, with the URL that "
                "`amp listen --a2a PORT` shows."
            )
        return
    if json:
        output.emit({"event": "invited", "contact": name, "link": str(link)})
        return
    output.out(str(link))
    output.note(
        f"Give this link to {name} alone, who saves it with `amp contacts add NAME LINK`. "
        f"Answer with `amp listen{' --direct' if direct else ''}`."
    )
    if direct:
        from amp_cli.direct.process import reach_notice

        if notice := reach_notice():
            output.note(notice)
    elif link.broker_url == THIS_MACHINE:
        output.note(
            "This folder has no broker, so the link works on this machine only. "
            "For anyone else, invite them with --direct."
        )


@contacts.command()
def add(
    name: Name,
    link: Annotated[
        str | None,
        Argument(metavar="LINK", help="Their link, or an A2A agent's URL. Default: stdin."),
    ] = None,
    token: Annotated[
        bool, Option("--token", help="Ask for the A2A agent's bearer token, or read it from stdin.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Save someone's link, to call their agent by name.

    \b
    amp contacts add grace LINK
    amp contacts add travel https://agent.example --token
    """
    from amp_cli.cli import inputs
    from amp_cli.protocol.contacts import parse_link, parse_name
    from amp_cli.protocol.urls import A2A_PREFIX
    from amp_cli.workdir.contacts import ContactBook

    name = parse_name(name)
    parsed = parse_link(inputs.text("link", link))
    if token:
        if not parsed.is_a2a or parsed.secret:
            raise UsageError("That already holds its secret.", hint="Leave out --token.")
        if output.is_terminal(sys.stdin):
            given = typer.prompt("Bearer token (hidden)", hide_input=True, err=True)
        else:
            given = inputs.text("token", None)
        parsed = parse_link(f"{parsed.broker_url.removeprefix(A2A_PREFIX)} {given}")
        if not parsed.secret:
            raise UsageError("The token is empty.", hint="Pipe it in, or leave out --token.")
    with closing(ContactBook(Path.cwd())) as book:
        book.add(name, parsed)
    said = f'Saved. Try: amp ask --to {name} "What can you help with?"'
    output.report(json, {"event": "added", "contact": name}, said)


@contacts.command("list")
def list_(json: JsonFlag = False) -> None:
    """Show who may call your agent, and whom you can call. Links are not shown.

    \b
    amp contacts list
    """
    from amp_cli.errors import BrokerError
    from amp_cli.listen import contacts
    from amp_cli.protocol.text import one_line
    from amp_cli.protocol.urls import broker_name
    from amp_cli.workdir.contacts import contact_names, find_link
    from amp_cli.workdir.identity import read_workdir

    here, failure = read_workdir(Path.cwd()), None
    found: list[dict[str, str | None]] = []
    for name in contact_names(here.path, here.settings):
        via = broker_name(find_link(here.path, here.settings, name)[1].broker_url)
        found.append({"contact": name, "direction": "out", "via": via, "last_called_at": None})
    try:
        for one in contacts.each_invited(here.path):
            last = one.last_called_at.isoformat(timespec="seconds") if one.last_called_at else None
            found.append(
                {"contact": one.name, "direction": "in", "via": one.via, "last_called_at": last}
            )
    except BrokerError as error:
        failure = error
        error.message += " Those whom you invited there are not shown."
    found.sort(key=lambda one: str(one["contact"]))
    if json:
        for row in found:
            output.emit({"event": "contact", **row})
    elif found:
        rows = [
            (
                one_line(str(row["contact"])),
                "may call you" if row["direction"] == "in" else "you can call",
                str(row["via"]),
                (row["last_called_at"] or "-")[:16].replace("T", " "),
            )
            for row in found
        ]
        output.out(output.table(("NAME", "DIRECTION", "VIA", "LAST CALL (UTC)"), rows))
    elif not failure:
        output.note("No contacts yet. `amp contacts invite NAME` makes a link for one.")
    if failure:
        raise failure


@contacts.command()
def remove(
    name: Name,
    invite: Annotated[
        bool, Option("--invite", help="Only end the link that you gave them.")
    ] = False,
    link: Annotated[
        bool, Option("--link", help="Only forget the link that they gave you.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """End someone's link and open chats at once, and forget the link that they gave you.

    \b
    amp contacts remove ada
    """
    from amp_cli.listen import contacts
    from amp_cli.protocol.contacts import parse_name
    from amp_cli.workdir.contacts import ContactBook, NoSuchContact

    name, here, forgotten = parse_name(name), Path.cwd(), False
    revoked = (invite or not link) and contacts.revoke(here, name)
    if (link or not invite) and ContactBook.exists(here):
        with closing(ContactBook(here)) as book:
            forgotten = book.forget(name)
    if not (revoked or forgotten):
        raise NoSuchContact(f"There is no contact {name}.", hint="`amp contacts list` shows them.")
    said = [f"{name} can no longer call, and their chats are closed."] if revoked else []
    said += [f"The link that {name} gave you is forgotten."] if forgotten else []
    event = {"event": "removed", "contact": name, "revoked": revoked, "forgotten": forgotten}
    output.report(json, event, " ".join(said))
