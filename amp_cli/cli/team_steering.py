"""`amp team`: the commands with which the owner sees and steers the team."""

from typing import Annotated, Any

import typer

from amp_cli.cli import output
from amp_cli.cli.output import JsonFlag
from amp_cli.errors import Refused, UsageError

Whose = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="An agent or group. Default: the whole team.")
]


def _call(tool: str, **arguments: object) -> dict[str, Any]:
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        for key in ("name", "agent", "channel"):
            if typed := arguments.get(key):
                arguments[key] = here.meant(str(typed))
        return here.call(tool, arguments, here.process_caller()).result


def status(as_json: JsonFlag = False) -> None:
    """Show who is working on what, what is queued or failed, and the cost.

    \b
    amp team status
    """
    from amp_cli.team import commands

    result = _call("team_status")
    output.report(as_json, result, commands.status(result))


def stop(name: Whose = None, as_json: JsonFlag = False) -> None:
    """Give up queued and running turns. What was said stays, and so do schedules.

    \b
    amp team stop researcher
    """
    result = _call("turn_stop", name=name)
    output.report(as_json, result, f"Turns stopped: {result['stopped']}.")


def retry(name: Whose = None, as_json: JsonFlag = False) -> None:
    """Try the latest failed or stopped turn again, and show what follows.

    \b
    amp team retry researcher
    """
    from amp_cli.cli import team_view
    from amp_cli.team import commands
    from amp_cli.team.core import Team

    with Team.here(output.note) as here:
        here.require_owner()
        cursor = here.cursor()
        outcome = here.call("turn_retry", {"name": name and here.meant(name)})
        assert outcome.chain
        output.note(f"Trying again: {commands.work(outcome.result)}")
        with team_view.working(here) as runner:
            runner.adopted = False  # this turn had no runner, and is no news
            team_view.follow(here, runner, outcome.chain, cursor, as_json=as_json)
        team_view.raise_failures(here.error(outcome.chain))


def notes(
    name: Annotated[str, typer.Argument(metavar="[AGENT]", help="Whose notes.")] = "coordinator",
    add: Annotated[str | None, typer.Option(metavar="TEXT", help="Add a note.")] = None,
    remove: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Remove the note that has these words.")
    ] = None,
    edit: Annotated[
        bool, typer.Option("--edit", help="Open them in your editor, one note a line.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show or change the notes that an agent sees in every turn.

    \b
    amp team notes coordinator --add "The budget is 4200."
    """
    from amp_cli.cli import team_input
    from amp_cli.team import commands, rules

    name = _call("agent_get", name=name)["name"]

    def current() -> list[str]:
        entry = _call("agent_get", name=name)
        if "notes" not in entry:
            raise UsageError(f"{name} is a group, and has no notes.", hint="Name a member.")
        return list(entry["notes"])

    if (add is not None) + (remove is not None) + edit > 1:
        raise UsageError("--add, --remove and --edit each change the notes.", hint="Give only one.")
    if edit:
        before = current()
        lines = team_input.edited(before)
        lines += [note for note in current() if note not in before]  # the agent's, meanwhile
        try:
            rules.checked_notes(lines)
        except Refused:
            output.out("\n".join(lines))  # or the edit would be lost
            raise
        _call("agent_update", name=name, notes=lines)
    elif add is not None:
        _call("remember", agent=name, text=add)
    elif remove is not None:
        _call("forget", agent=name, text=remove)
    lines = current()
    output.report(as_json, {"agent": name, "notes": lines}, commands.notes(name, lines))


def search(
    words: Annotated[list[str], typer.Argument(metavar="WORDS", help="What to look for.")],
    channel: Annotated[
        str | None, typer.Option("--in", metavar="NAME", help="Only this agent's or group's.")
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="ID", help="Only messages older than this one.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many messages, 1 to 50.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Search everything that was said in the team, newest first.

    \b
    amp team search budget --in coordinator
    """
    from amp_cli.team import commands

    where = {"channel": channel, "before": before, "limit": limit}
    result = _call("history_search", query=" ".join(words), **where)
    output.report(as_json, result, commands.found(result))


def set_(
    parallel: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=64, help="How many turns may run at once.")
    ] = None,
    turn_timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long any agent's turn may take.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Change the team's limits. They hold from the next turn on.

    \b
    amp team set --parallel 8 --turn-timeout 1800
    """
    from amp_cli.team import commands

    result = _call("team_update", parallel=parallel, turn_timeout=turn_timeout)
    output.report(as_json, result, commands.limits(result))
