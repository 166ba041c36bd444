"""Showing a team in a terminal or a pipe: the tree, a channel's history and live messages."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from amp_cli.cli import output
from amp_cli.cli.signals import signals_interrupt
from amp_cli.cli.terminal import Terminal
from amp_cli.errors import Interrupted, RuntimeFailed
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Attachment
from amp_cli.team import commands
from amp_cli.team.core import Team
from amp_cli.team.history import as_json
from amp_cli.team.model import Layout, TeamMessage

if TYPE_CHECKING:
    from amp_cli.team.runner import Runner

RECAP_CHARS = 1500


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


def activity(status: Mapping[str, Any]) -> Callable[[], str] | None:
    """Return the live status line for what `team_status` returned. Its times keep running."""
    if not (status["working"] or status["queued"]):
        return None
    began = time.monotonic()

    def line() -> str:
        since, alone = time.monotonic() - began, len(status["working"]) == 1
        parts = [
            f"{commands.who(one)} {commands.duration(one['seconds'] + since)}"
            + (f": {one_line(one['text'], 30)}" if alone else "")
            for one in status["working"]
        ]
        queued = f"{len(status['queued'])} queued" if status["queued"] else ""
        return " | ".join(filter(None, [", ".join(parts), queued, commands.used(status["usage"])]))

    return line


def show_history(terminal: Terminal, result: Mapping[str, Any]) -> None:
    """Show what `channel_read` returned."""
    for message in result["messages"]:
        moment = datetime.fromisoformat(message["time"]).astimezone()
        body = _body(message["text"], message["attachments"])
        terminal.message(
            message["author"], body, detail=f"{moment:%Y-%m-%d %H:%M}, id {message['id']}"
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

    def recap(self, limit: int) -> None:
        """Show the newest messages from before this printer began."""
        earlier = [one for one in self._team.recent(limit * 3) if one.id <= self._cursor]
        for message in [one for one in earlier if self._place(one)][-limit:]:
            text = message.text
            if len(text) > RECAP_CHARS:
                text = f"{text[:RECAP_CHARS]}\n\n[Shortened. /read shows all of it.]"
            when = f", {message.time.astimezone():%Y-%m-%d %H:%M}"
            self._show(replace(message, text=text), when)

    def _place(self, message: TeamMessage) -> tuple[str, str | None] | None:
        """Return a message's channel and contact, or None if it only repeats another."""
        channel = self._team.channel(message.channel)
        if channel.parent is None:
            return channel.name, None
        return (
            (self._team.channel(channel.parent).name, channel.contact) if channel.contact else None
        )

    def _shown_path(self, file: Attachment) -> str:
        return str(Path(file.path).relative_to(self._team.workdir))

    def _show(self, message: TeamMessage, when: str = "") -> None:
        if not (place := self._place(message)):
            return
        channel, contact = place
        if self._as_json:
            more: dict[str, object] = {"contact": contact} if contact else {}
            if message.files:
                more["files"] = [file.as_json() for file in message.files]
            self._terminal.emit(
                {"event": "message", "channel": channel, **as_json(message), **more}
            )
        else:
            theirs = message.author.kind == "contact"  # the owner has no other copy of these
            self._terminal.message(
                message.author.shown,
                _body(
                    message.text, [self._shown_path(f) if theirs else f.name for f in message.files]
                ),
                mine=message.author.kind == "human",
                detail=f"#{channel}{f' → {contact}' if contact else ''}{when}",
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
            count + failed[0], hint="`amp team retry` tries the latest such turn again."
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
            composing = {
                (one.agent.display_name, one.channel.name)
                for one in team.composing()
                if one.channel.name
            }
            for agent, channel in composing - announced:
                output.note(f"\n{agent} is working in #{channel}...")
            announced = composing
