"""Showing a team in a terminal or a pipe: the tree, a channel's history and live messages."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from amp_cli.cli import output
from amp_cli.cli.signals import signals_interrupt
from amp_cli.cli.terminal import Terminal
from amp_cli.errors import Interrupted, RuntimeFailed
from amp_cli.protocol.text import one_line
from amp_cli.team.core import Team
from amp_cli.team.history import as_json
from amp_cli.team.model import Layout, TeamMessage

if TYPE_CHECKING:
    from amp_cli.team.runner import Runner


def tree(layout: Layout) -> str:
    """Return the categories with their channels."""
    width = max(map(len, layout.channels))
    lines = []
    for category, names in layout.categories.items():
        lines.append(category)
        for name in names:
            channel = layout.channels[name]
            members = [f"{one} (host)" if one == channel.host else one for one in channel.members]
            about = f": {', '.join(members)}" if members else ""
            lines.append(f"  #{name:{width}}  {channel.display_name}{about}")
    return "\n".join(lines)


def archived(result: Mapping[str, Any]) -> str:
    """Say what `archive` did."""
    name, *groups = result["archived"]
    lines = [f"Archived {name}."]
    for group in result["left_groups"]:
        too = ", which had too few members left and is archived too" if group in groups else ""
        lines.append(f"It left {group}{too}.")
    if cancelled := result["cancelled_schedules"]:
        lines.append(f"Schedules cancelled: {cancelled}.")
    return "\n".join(lines)


def schedules(result: Mapping[str, Any]) -> str:
    """Lay out what `schedule_list` returned."""
    rows = [
        (
            one["id"],
            one["agent"],
            f"{datetime.fromisoformat(one['next_run']).astimezone():%Y-%m-%d %H:%M}",
            one["repeats"] or "once",
            one_line(one["title"]),
        )
        for one in result["schedules"]
    ]
    header = ("ID", "AGENT", "NEXT", "RUNS", "TITLE")
    return output.table(header, rows) if rows else "There are no schedules."


def show_history(terminal: Terminal, result: Mapping[str, Any]) -> None:
    """Show what `channel_read` returned."""
    for message in result["messages"]:
        time = datetime.fromisoformat(message["time"]).astimezone()
        body = _body(message["text"], message["attachments"])
        terminal.message(
            message["author"], body, detail=f"{time:%Y-%m-%d %H:%M}, id {message['id']}"
        )
    if not result["messages"]:
        terminal.note("There are no messages yet.")
    if threads := result.get("threads"):
        listed = ", ".join(f"{thread['channel']} {thread['name']}" for thread in threads)
        terminal.note(f"\nThreads, which you can read by id: {listed}")


def _body(text: str, attachments: Sequence[str]) -> str:
    return "\n".join([text, *(f"[Attachment: {one_line(name)}]" for name in attachments)])


class MessagePrinter:
    """Shows each new message once."""

    def __init__(self, team: Team, terminal: Terminal, cursor: int, *, as_json: bool) -> None:
        self._team, self._terminal, self._cursor, self._as_json = team, terminal, cursor, as_json

    def catch_up(self, chain: int | None = None) -> None:
        """Show what was posted since last time: all of it, or the replies in one chain."""
        while messages := self._team.feed(self._cursor):
            for message in messages:
                if chain is None or (message.chain == chain and message.author.kind != "human"):
                    self._show(message)
                self._cursor = message.id

    def _show(self, message: TeamMessage) -> None:
        channel = self._team.channel(message.channel)
        if channel.kind == "thread":
            return  # a thread repeats what the target's channel has
        if self._as_json:
            self._terminal.emit({"event": "message", "channel": channel.name, **as_json(message)})
        else:
            self._terminal.message(
                message.author.shown,
                _body(message.text, message.attachments),
                mine=message.author.kind == "human",
                detail=f"#{channel.name}",
            )


@contextmanager
def working(team: Team, **options: Any) -> Iterator["Runner"]:
    """Take turns in the background. A signal stops the agents' processes, and keeps their turns."""
    from amp_cli.team.runner import Runner

    try:
        with signals_interrupt(), Runner(team, **options) as runner:
            yield runner
    except KeyboardInterrupt:
        raise Interrupted("Stopped.", hint=unfinished(team)) from None


def raise_failures(*errors: str | None) -> None:
    """End the command as failed if any of the work that it waited for gave no answer."""
    if failed := [error for error in errors if error]:
        count = f"Failures: {len(failed)}. The first: " if len(failed) > 1 else ""
        raise RuntimeFailed(
            count + failed[0], hint="amp does not try that turn again. Ask with `amp team say`."
        )


def unfinished(team: Team) -> str:
    """Say what work is left, if any is."""
    left = team.unfinished()
    ways = "`amp team run` carries on with them, and `amp team stop` gives them up."
    return f"Unfinished turns: {left}. {ways}" if left else ""


def follow(team: Team, runner: "Runner", chain: int, cursor: int, *, as_json: bool) -> None:
    """Show a chain's messages until it ends."""
    feed = MessagePrinter(team, Terminal(), cursor, as_json=as_json)
    announced: set[tuple[str, str]] = set()
    if runner.adopted:
        output.note("Also finishing work that an earlier command left queued.")
    for _ in runner.progress(chain):
        feed.catch_up(chain)
        if output.is_terminal(sys.stderr):
            composing = {(one.agent.display_name, one.channel.name) for one in team.composing()}
            for agent, channel in composing - announced:
                output.note(f"\n{agent} is working in #{channel}...")
            announced = composing
