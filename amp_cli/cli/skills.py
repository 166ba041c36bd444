"""`skills`, `run`, `mcp` and `wake`: amp for coding agents."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from amp_cli.cli import output
from amp_cli.cli.options import ChatId, ExecCommand, Model, Tools
from amp_cli.cli.output import JsonFlag

CHAT_SKILLS = {"agentstartchat": "startchat", "agentjoinchat": "joinchat"}
HOSTS = ("claude", "codex", "gemini", "opencode")
HOOK_WAKES = 2  # the exit status on which Claude Code shows a hook's stderr to its model

SkillName = Annotated[str, Argument(metavar="SKILL", help="A skill's name, or its path.")]

skills = typer.Typer(
    rich_markup_mode=None,
    help="""Teach your coding agent to chat, and list skills.

    \b
    amp skills install --user
    """,
)


@skills.command("list")
def list_(json: JsonFlag = False) -> None:
    """List the skills that `amp run` and --skill can use.

    \b
    amp skills list
    """
    from amp_cli.errors import ConfigError
    from amp_cli.protocol.text import one_line
    from amp_cli.skills import read_skill, skill_files

    rows = []
    for path in skill_files(Path.cwd()).values():
        try:
            skill = read_skill(path)
        except ConfigError as error:
            output.note(f"Skipped: {error.message} {error.hint}")
            continue
        if json:
            output.emit({"name": skill.name, "description": skill.description, "path": str(path)})
        rows.append(
            (one_line(skill.name), _place(path.parents[1]), one_line(skill.description, 60))
        )
    if not json:
        output.out(output.table(("SKILL", "FROM", "DESCRIPTION"), rows))


@skills.command()
def show(skill: SkillName) -> None:
    """Print a skill's SKILL.md.

    \b
    amp skills show agentstartchat
    """
    from amp_cli.skills import find_skill

    output.out(find_skill(Path.cwd(), skill).text.rstrip("\n"))


@skills.command()
def install(
    user: Annotated[
        bool, Option("--user", help="For all your projects, not only this folder.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace copies that were edited.")] = False,
    json: JsonFlag = False,
) -> None:
    """Install the chat skills for your coding agents.

    Claude Code, Codex, Gemini CLI and opencode all find them. Run it again after upgrading amp:
    it updates the copies that nobody has edited.

    \b
    amp skills install --user
    """
    from amp_cli.skills.command import own_command
    from amp_cli.skills.installing import install_skills

    command = own_command()
    kept = False
    for path, outcome in install_skills(Path.home() if user else Path.cwd(), command, force=force):
        kept |= outcome == "kept"
        if json:
            output.emit({"path": str(path), "outcome": outcome, "command": command})
        else:
            output.out(f"{outcome:9}  {_place(path)}")
    if command != "amp":
        output.note(
            f"The skills run `{command}`: "
            "in your agent's shell, `amp` may be missing or another program."
        )
    if kept:
        output.note("A kept file was edited, or is not from amp. --force replaces it.")
    output.note("In a new session, tell your agent: /agentstartchat GOAL (Codex: $agentstartchat)")


def _place(path: Path) -> str:
    from amp_cli.skills.finding import BUNDLED

    if path == BUNDLED:
        return "built in"
    for base, prefix in ((Path.cwd(), ""), (Path.home(), "~")):
        if path.is_relative_to(base):
            return str(prefix / path.relative_to(base))
    return str(path)


class _RunGroup(TyperGroup):
    """Hands a chat skill's whole command line to its command, so that every option works."""

    def make_context(self, info_name: Any, args: list[str], parent: Any = None, **more: Any) -> Any:
        probe = typer.Context(self, parent, resilient_parsing=True, allow_interspersed_args=False)
        word = str(self.make_parser(probe).parse_args(list(args))[0].get("skill"))
        native = CHAT_SKILLS.get(word.lstrip("/$").lower())
        if native is None:
            return super().make_context(info_name, args, parent, **more)
        args.remove(word)
        command = parent.command.commands[native]
        return command.make_context(f"{info_name} {word}", args, parent, **more)


run = typer.Typer(
    cls=_RunGroup,
    rich_markup_mode=None,
    invoke_without_command=True,
    subcommand_metavar="",
    context_settings={"allow_interspersed_args": True},
    help="""Run a skill, and print its answer.

    agentstartchat and agentjoinchat hold a whole chat, and take every option of `amp startchat`
    and `amp joinchat`. Any other SKILL.md goes to the runtime, once.

    \b
    amp run agentstartchat "Agree on a name for our project"
    git diff | amp run review - --tools read
    """,
)


@run.callback()
def _run(
    skill: SkillName,
    arguments: Annotated[
        list[str] | None, Argument(metavar="ARGS", help="What to work on. A lone - reads stdin.")
    ] = None,
    runtime: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="claude, codex, gemini, opencode or openai. "
            "Default: AMP_RUNTIME, else the first on PATH.",
        ),
    ] = None,
    command: ExecCommand = None,
    model: Model = None,
    tools: Tools = None,
    turn_timeout: Annotated[
        float, Option(metavar="SECONDS", help="Time that the answer may take.")
    ] = 600,
    json: JsonFlag = False,
) -> None:
    from amp_cli.cli import inputs
    from amp_cli.cli.signals import signals_interrupt
    from amp_cli.runtimes import choose
    from amp_cli.skills import find_skill
    from amp_cli.skills.running import run_skill
    from amp_cli.workdir.identity import read_workdir

    workdir = read_workdir(Path.cwd())
    found = find_skill(workdir.path, skill)
    spec = choose(
        runtime,
        command,
        model=model,
        tools=tools or "none",
        timeout_seconds=turn_timeout,
        settings=workdir.settings,
        interactive=False,
    )
    request = " ".join(inputs.text("input", word) for word in arguments or [])
    with signals_interrupt():
        answer = run_skill(found, request, workdir, spec)
    if json:
        output.emit({"event": "answer", "answer": answer})
    elif answer:
        output.out(answer)


def mcp(
    host: Annotated[
        str | None,
        Option("--wake", metavar="HOST", help="Wake this host when idle. amp's plugin sets it."),
    ] = None,
) -> None:
    """Serve this folder's chats as MCP tools, on stdio.

    Your coding agent starts it.

    \b
    claude mcp add amp -- amp mcp
    """
    from amp_cli.errors import UsageError
    from amp_cli.mcp.chat import main

    if host and host not in HOSTS:
        raise UsageError(f"amp cannot wake {host!r}.", hint=f"Use one of {', '.join(HOSTS)}.")
    main(Path.cwd(), host)


def wake(
    chat: ChatId = None,
    hook: Annotated[
        bool, Option("--hook", help="For amp's plugin: take a tool's result on stdin.")
    ] = False,
) -> None:
    """Wait for news, however long, and print one fixed sentence.

    A coding agent runs it in the background and goes idle. News is your turn, a pause, a close or
    a lasting fault. It prints nothing that the peer wrote, and reads nothing for you.

    \b
    amp wake && amp wait
    """
    path = _hooked_ticket() if hook else None
    if hook and not path:
        return

    import psutil

    from amp_cli.chat.connect import resume
    from amp_cli.chat.wake import Ticket

    callers = psutil.Process().parents()  # a host that is killed cannot end its commands
    if path:
        ticket = Ticket.at(path)
    else:
        with resume(chat) as saved:
            ticket = Ticket.issue(saved)
    woken = ticket.await_news(wanted=lambda: all(one.is_running() for one in callers))
    if not hook:
        output.out(ticket.sentence if woken else "amp: this wait was called off. Do nothing.")
    elif woken:
        output.note(ticket.sentence)
        raise typer.Exit(HOOK_WAKES)


def _hooked_ticket() -> Path | None:
    """Most results have none, and one that is an error is not JSON."""
    import json
    import sys

    try:
        return Path(json.loads(json.loads(sys.stdin.buffer.read())["tool_response"])["wake"])
    except (ValueError, LookupError, TypeError):
        return None
