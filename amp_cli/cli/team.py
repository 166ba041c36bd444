"""`amp team`: the commands. What they show is in team_view, and `run`'s console in team_console."""

from pathlib import Path
from typing import Annotated

import typer

from amp_cli.cli import output, team_discord, team_steering
from amp_cli.cli.options import ExecCommand, Model, runtime_names, tool_modes
from amp_cli.cli.output import JsonFlag

team = typer.Typer(
    rich_markup_mode=None,
    help="""Run a team of your own agents.

    \b
    amp team init
    amp team say coordinator "Get Researcher to compare httpx and aiohttp"
    """,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="An agent or group.")]


@team.command()
def init(
    runtime: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="claude, codex, gemini, opencode or openai. Default: the first one installed.",
            autocompletion=lambda: [name for name in runtime_names() if name != "human"],
        ),
    ] = None,
    command: ExecCommand = None,
    model: Model = None,
    tools: Annotated[
        str,
        typer.Option(
            metavar="none|read|full",
            help="The coordinator's file and shell access.",
            autocompletion=tool_modes,
        ),
    ] = "none",
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The coordinator's prompt.")
    ] = None,
    parallel: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="How many turns may run at once.")
    ] = 4,
    turn_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long one turn may take.")
    ] = 600,
    as_json: JsonFlag = False,
) -> None:
    """Make a team here, with its coordinator. New agents inherit its runtime.

    \b
    amp team init --runtime claude
    """
    from amp_cli.runtimes import choose
    from amp_cli.team.core import Team
    from amp_cli.workdir.identity import read_workdir

    spec = choose(
        runtime,
        command,
        model=model,
        tools=tools,
        timeout_seconds=turn_timeout,
        settings=read_workdir(Path()).settings,
        interactive=False,
    )
    with Team.create(Path(), spec, prompt=prompt, parallel=parallel) as made:
        if as_json:
            output.emit(made.call("agent_list", {}).result)
        else:
            output.out(f"Made a team. Its coordinator runs on {spec.command or spec.name}.")
            output.note('Talk to it with `amp team run`, or `amp team say coordinator "Hello"`.')


@team.command()
def say(
    name: Name,
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The message. Default: stdin.")
    ] = None,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Send a file too. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Talk to an agent or group, and show what follows.

    \b
    amp team say coordinator "Have Editor shorten this" --attach README.md
    """
    from amp_cli.cli import inputs, team_input, team_view
    from amp_cli.team.core import Team
    from amp_cli.team.rules import check_message

    with Team.here(output.note) as here:
        here.require_owner()
        # Refuse before taking any turns, or a typo would start queued ones and cut them short.
        name = team_input.addressee(here, name)
        files = [team_input.attachment(here, path, output.note) for path in attach or ()]
        text = inputs.text("message", text, optional=bool(files))
        check_message(text, files)
        with team_view.working(here) as runner:
            cursor = here.cursor()
            chain = here.say(name, text, attachments=files)
            team_view.follow(here, runner, chain, cursor, as_json=as_json)
        team_view.raise_failures(here.error(chain))


@team.command()
def run(
    once: Annotated[
        bool, typer.Option("--once", help="Do what is queued or due now, then exit.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Watch the team live and talk to it. Schedules fire while this runs.

    \b
    amp team run
    """
    from amp_cli.cli.team_console import TeamConsole
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        here.require_owner()
        TeamConsole(here, as_json=as_json).run(once=once)


@team.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Show the categories, agents and groups.

    \b
    amp team list
    """
    from amp_cli.cli import team_view
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        if as_json:
            output.emit(here.call("agent_list", {}).result)
            return
        output.out(team_view.tree(here.layout()))
        if left := team_view.unfinished(here):
            output.note(left)


@team.command()
def read(
    channel: Annotated[
        str, typer.Argument(metavar="CHANNEL", help="An agent, a group, or a channel or thread id.")
    ],
    around: Annotated[
        str | None, typer.Option(metavar="ID", help="Centre on this message.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many messages, 1 to 50.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show the latest messages of a channel or thread.

    \b
    amp team read coordinator --limit 5
    """
    from amp_cli.cli import team_input, team_view
    from amp_cli.cli.terminal import Terminal
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        arguments = {"channel": team_input.channel(here, channel), "around": around, "limit": limit}
        result = here.call("channel_read", arguments, here.process_caller()).result
    if as_json:
        output.emit(result)
    else:
        team_view.show_history(Terminal(), result)


@team.command()
def archive(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Retire an agent or group for good. Its history stays readable.

    \b
    amp team archive researcher
    """
    from amp_cli.cli import team_input, team_view
    from amp_cli.cli.terminal import Terminal, has_person
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        name, caller = team_input.addressee(here, name), here.process_caller()
        if not (yes or as_json or caller.token) and has_person():
            with Terminal() as terminal:
                if not team_input.confirms_archive(terminal, name):
                    return
        result = here.call("archive", {"name": name}, caller).result
    if as_json:
        output.emit(result)
    else:
        output.out(team_view.archived(result))


@team.command()
def tool(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The tool. Without it, list the tools.")
    ] = None,
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="Its arguments, or - to read them from stdin.")
    ] = "{}",
    as_agent: Annotated[
        str | None, typer.Option("--as", metavar="AGENT", help="Call it as this agent.")
    ] = None,
) -> None:
    """Call a team tool and print its result as JSON.

    \b
    amp team tool agent_create '{"name": "editor", "display_name": "Editor", "prompt": "Edit."}'
    """
    from dataclasses import asdict

    from amp_cli.cli import inputs, team_input
    from amp_cli.team.core import Team

    output.use_json(True)
    with Team.here(output.note) as here:
        caller = here.process_caller(as_agent)
        if name is None:
            output.emit({"tools": [asdict(offered) for offered in here.tools(caller)]})
            return
        outcome = here.call(name, team_input.arguments(inputs.text("JSON", arguments)), caller)
        output.emit(outcome.result)
        if caller.token is None and "warning" in outcome.result:
            output.note(outcome.result["warning"])
        if outcome.chain:
            from amp_cli.cli.team_view import raise_failures, working

            output.use_json(False)  # stdout has had its one object
            with working(here) as runner:
                runner.wait(outcome.chain)
            raise_failures(here.error(outcome.chain))


@team.command()
def mcp() -> None:
    """Serve the team tools over MCP, on stdio.

    \b
    claude mcp add team -- amp team mcp
    """
    from amp_cli.mcp.team import serve_team
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        serve_team(here)


for _command in (
    team_steering.status,
    team_steering.stop,
    team_steering.retry,
    team_steering.notes,
    team_steering.search,
    team_discord.discord,
):
    team.command()(_command)
team.command("set")(team_steering.set_)
