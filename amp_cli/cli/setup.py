"""`init` and `doctor`: giving a workdir an identity, and checking it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from amp_cli.cli import output
from amp_cli.cli.output import JsonFlag
from amp_cli.errors import UsageError

if TYPE_CHECKING:
    from amp_cli.trust import FolderRequest

MAX_SECRET_BYTES = 4096


def init(
    broker: Annotated[str | None, Option(metavar="URL", help="The broker's URL.")] = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="The agent's name. Default: the folder's.")
    ] = None,
    role: Annotated[str | None, Option(metavar="TEXT", help="Its role, in a few words.")] = None,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Its system prompt.")] = None,
    agent_id: Annotated[
        str | None, Option(metavar="ID", help="Be this existing agent, and register none.")
    ] = None,
    key_stdin: Annotated[
        bool, Option("--key-stdin", help="Read the key from stdin, even if AMP_API_KEY is set.")
    ] = False,
    allow_http: Annotated[
        bool, Option("--allow-http", help="Allow plain HTTP to this broker, and note it in .env.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Register an agent, and write AGENT.md and .env.

    The key comes from AMP_API_KEY in .env or the environment, or else from a hidden prompt or
    stdin. Nothing is overwritten.

    \b
    amp init --broker https://broker.example --name scout
    """
    from amp_cli.account import registration
    from amp_cli.cli.terminal import has_person
    from amp_cli.client.http import Link, allowing_http
    from amp_cli.protocol.text import one_line
    from amp_cli.workdir.identity import read_workdir

    if agent_id and (name or role or prompt):
        raise UsageError(
            "An existing agent keeps its name, role and prompt.",
            hint="Give --agent-id or those, not both.",
        )
    workdir = read_workdir(Path.cwd())
    registration.check_room(workdir)
    url = workdir.broker_url(broker)
    if url is None:
        url = broker = ask_broker()
    registration.check_room(workdir, url)
    Link(url, settings=allowing_http(workdir.settings, url, allow_http)).close()  # refuse early

    source = None if key_stdin else workdir.key_source(url, broker)
    if source and source.api_key:
        output.note(f"Using the key in {source.name}.")
    key = registration.parse_key((source and source.api_key) or ask_secret("API key"))

    if not (name or agent_id) and has_person():
        name = ask("Agent name", workdir.path.name)
        role = ask("Role (optional)", "") if role is None else role
        prompt = ask("System prompt (optional)", "") if prompt is None else prompt
    wanted = agent_id or registration.NewAgent(
        name=(name or workdir.path.name).strip(), role=role or "", system_prompt=prompt or ""
    )
    done = registration.register(workdir, url, key, wanted, allow_http=allow_http)

    agent = done.agent
    if json:
        facts = {"broker": url, "agent_id": agent.id, "address": agent.address}
        output.emit({"event": "registered", **facts, "files": done.files})
    else:
        output.out(f"This folder is now {one_line(agent.address)} on {url}.")
        output.note(f'Wrote {", ".join(done.files)}. Next: `amp doctor`, or `amp startchat "..."`.')


def doctor(json: JsonFlag = False) -> None:
    """Check the set-up, and say how to fix what is wrong.

    \b
    amp doctor
    """
    from amp_cli.account.doctor import examine

    failures = []
    for found in examine(Path.cwd()):
        if json:
            facts = {"status": found.status, "detail": found.detail, "fix": found.fix or None}
            output.emit({"event": "check", "check": found.check, **facts})
        else:
            status = found.status.upper() if found.status == "fail" else found.status
            fix = f"\n{'':16}Fix: {found.fix}" if found.fix else ""
            output.out(f"{status:6}{found.check:10}{found.detail}{fix}")
        if found.status == "fail":
            failures.append(found)
    if failures:
        raise typer.Exit(failures[0].exit_status)


def trust(
    paths: Annotated[
        list[Path] | None, Argument(metavar="[LINK]...", help="Further links to follow out of it.")
    ] = None,
    no: Annotated[bool, Option("--no", help="Say no, also to what was allowed before.")] = False,
    json: JsonFlag = False,
) -> None:
    """Allow what this folder asks to do with things from outside it.

    Such as sending your exported key to its broker, or billing the key in its .env. Each request
    is shown, and on a terminal put to you. A yes lapses when its values change.

    \b
    amp trust
    """
    from amp_cli.account.review import review
    from amp_cli.cli.terminal import has_person

    heard = []

    def answer(request: "FolderRequest") -> bool:
        heard.append(request)
        if has_person() and not (no or json):
            return ask_trust(request)
        event = {"event": "trust", "request": str(request), "allowed": not no}
        output.report(json, event, f"{request}\n{'Not allowed' if no else 'Allowed'}.")
        return not no

    review(Path.cwd(), paths or [], answer)
    if not heard:
        output.note("This folder asks for nothing from outside it.")


def ask_trust(request: "FolderRequest") -> bool:
    """Put a folder's request to the person at the terminal."""
    output.note(str(request))
    if request.otherwise:
        output.note(f"After a no, amp will {request.otherwise}.")
    return typer.confirm("Allow it?", err=True)


def ask(label: str, default: str | None = None) -> str:
    """Ask the person at the terminal for a line."""
    return str(typer.prompt(label, default=default, show_default=bool(default), err=True)).strip()


def ask_broker() -> str:
    """Ask for the broker's URL, if there is someone to ask."""
    from amp_cli.cli.terminal import has_person
    from amp_cli.protocol.urls import parse_broker_url

    if not has_person():
        raise UsageError("No broker is named here.", hint="Give its URL with --broker.")
    return parse_broker_url(ask("Broker URL"), "your answer")


def ask_secret(label: str) -> str:
    """Read a secret from a hidden prompt, or from stdin. An argument would show in `ps`."""
    from amp_cli.cli.terminal import decode_input

    if sys.stdin is None:
        return ""
    if output.is_terminal(sys.stdin):
        return str(typer.prompt(f"{label} (hidden)", hide_input=True, err=True))
    return decode_input(sys.stdin.buffer.read(MAX_SECRET_BYTES)).rstrip("\r\n")
