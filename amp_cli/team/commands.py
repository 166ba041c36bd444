"""The commands that people type among their messages, in the terminal and on Discord alike."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from amp_cli.errors import UsageError
from amp_cli.protocol.text import one_line
from amp_cli.protocol.usage import Usage
from amp_cli.team.core import Team
from amp_cli.team.model import ToolCaller
from amp_cli.team.store import USAGE_FIELDS

COMMANDS = {
    "status": ("", "show who is working, what is queued or failed, and the cost"),
    "stop": ("[NAME]", "give up one agent's or group's turns, or everyone's"),
    "retry": ("[NAME]", "try the latest failed or stopped turn again"),
    "notes": ("[NAME]", "show an agent's notes"),
    "remember": ("TEXT", "add a note for this channel's agent"),
    "forget": ("TEXT", "remove the note that has these words"),
    "search": ("WORDS", "search all history"),
    "schedules": ("", "show the schedules"),
}
MAX_LISTED = 10


def obey(team: Team, command: str, rest: str, channel: str, caller: ToolCaller) -> str:
    """Carry out one of COMMANDS, typed in `channel`, and return what to show."""

    def call(tool: str, **arguments: object) -> dict[str, Any]:
        return team.call(tool, arguments, caller).result

    if not rest and COMMANDS[command][0].isalpha():
        raise UsageError(f"/{command} needs some text.", hint="Write it after the command.")
    named = team.meant(rest) if rest else None
    match command:
        case "status":
            return status(call("team_status"))
        case "stop":
            return f"Turns stopped: {call('turn_stop', name=named)['stopped']}."
        case "retry":
            return f"Trying again: {work(call('turn_retry', name=named))}"
        case "notes":
            return notes(
                named or channel, call("agent_get", name=named or channel).get("notes", ())
            )
        case "remember" | "forget":
            return notes(channel, call(command, text=rest, agent=channel)["notes"])
        case "search":
            return found(call("history_search", query=rest))
        case _:
            return schedules(call("schedule_list"))


def help_lines() -> str:
    """List COMMANDS."""
    return "\n".join(f"{f'/{word} {takes}':17}{does}" for word, (takes, does) in COMMANDS.items())


def duration(seconds: float) -> str:
    """Write a length of time as 42s, 3m05s or 2h10m."""
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def who(entry: Mapping[str, Any]) -> str:
    """Say whose turn an entry of team_status is, and where."""
    if entry["contact"]:
        return f"{entry['agent']} asking {entry['contact']}"
    place = "" if entry["channel"] == entry["agent"] else f" in #{entry['channel']}"
    return f"{entry['agent']}{place}"


def work(entry: Mapping[str, Any]) -> str:
    """Say whose turn an entry of team_status is, and on what."""
    time = f" ({duration(entry['seconds'])})" if "seconds" in entry else ""
    source = "" if entry["contact"] else f", for {entry['from']}"
    return f"{who(entry)}{time}{source}: {one_line(entry['text'], 60)}"


def used(usage: Mapping[str, Any]) -> str:
    """Say what was used, as far as the runtimes told."""
    return str(Usage(*(usage[key] for key in USAGE_FIELDS)))


def status(result: Mapping[str, Any]) -> str:
    """Lay out what team_status returned."""
    failed = [f"{work(one)}\n    {one_line(one['error'])}" for one in result["failed"][::-1]]
    agents = [
        ", ".join(
            filter(
                None,
                [f"{one['agent']}: {one['turns']:,} turn{'s' * (one['turns'] != 1)}", used(one)],
            )
        )
        for one in result["agents"]
    ]
    lines = _section("Working", [*map(work, result["working"])]) or ["Nobody is working."]
    waiting = "Queued" if result["running"] else "Queued, until the team is run"
    lines += _section(waiting, [*map(work, result["queued"])])
    lines += _section("Failed or stopped, newest first", failed)
    lines += _section(f"Used so far{': ' * bool(total := used(result['usage']))}{total}", agents)
    return "\n".join([*lines, limits(result)])


def limits(result: Mapping[str, Any]) -> str:
    """Say what team_update can change."""
    return f"Turns at once: {result['parallel']}. Turn timeout: {result['turn_timeout']:g} seconds."


def _section(title: str, rows: Sequence[str]) -> list[str]:
    more = [f"and {len(rows) - MAX_LISTED:,} more"] * (len(rows) > MAX_LISTED)
    return [title, *(f"  {row}" for row in (*rows[:MAX_LISTED], *more))] if rows else []


def notes(agent: str, lines: Sequence[str]) -> str:
    """Lay out an agent's notes."""
    return "\n".join(f"- {line}" for line in lines) or f"{agent} has no notes."


def found(result: Mapping[str, Any]) -> str:
    """Lay out what history_search returned."""
    lines = [
        f"#{one['channel']}, {_local(one['time'])}, id {one['id']}, {one_line(one['author'])}:\n"
        f"  {one_line(one['text'], 700)}"
        for one in result["messages"]
    ]
    return "\n".join(filter(None, [*lines, result.get("note")])) or "Nothing was found."


def schedules(result: Mapping[str, Any]) -> str:
    """Lay out what schedule_list returned."""
    lines = [
        f"{one['id']}. {one_line(one['title'])}: {one['agent']}, {one['repeats'] or 'once'}, "
        f"next {_local(one['next_run'])}"
        for one in result["schedules"]
    ]
    return "\n".join(lines) or "There are no schedules."


def _local(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}"
