"""How channels are shown to their operator: as a list, or one of them live. Tokens never are."""

from collections.abc import Sequence
from datetime import datetime

import typer
from msgspec import to_builtins

from amp_cli.account.operator import Operator, short_id
from amp_cli.chat import events, wording
from amp_cli.cli import output
from amp_cli.cli.chat_printer import show_message
from amp_cli.cli.saved_chats import LATEST_CLOSED
from amp_cli.cli.terminal import Terminal, has_person
from amp_cli.errors import AmpError, Exit
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Message
from amp_cli.protocol.wire import Channel

WATCH_RETRY_SECONDS = 300.0
_STATES = {"pending_human": "paused", "open": "open", "closed": "closed"}
_COMMANDS = "continue, close, or Ctrl-C to leave"


def summary(channel: Channel, now: datetime) -> dict[str, object]:
    """Return the facts about a channel that `--json` prints."""
    return {
        "chat": short_id(channel),
        "channel_id": channel.id,
        "status": channel.status,
        "reason": channel.close_reason and channel.masked(channel.close_reason),
        "closed_by": to_builtins(channel.closed_by),
        "turn_count": channel.turn_count,
        "max_turns": channel.max_turns,
        "seconds_left": wording.seconds_left(channel, now) if channel.status == "open" else None,
        "members": [member.agent_address for member in channel.members],
        "prompt": channel.initial_prompt,
    }


def continued(channel: Channel, now: datetime) -> str:
    """Say that a channel goes on, and for how long."""
    return f"Chat {short_id(channel)} is open again: {_progress(channel, now)}."


def show_channels(operator: Operator, channels: Sequence[Channel], *, as_json: bool) -> None:
    """List every live channel and the latest closed ones. JSON has them all."""
    now = operator.link.patience.clock.now()
    if as_json:
        for channel in channels:
            output.emit({"event": "channel", **summary(channel, now)})
        return
    if not channels:
        where = "the built-in broker. Name another with --broker URL"
        output.note(f"You have no chats on {where if operator.is_builtin else operator.link.url}.")
        return
    shown = channels[: sum(one.status != "closed" for one in channels) + LATEST_CLOSED]
    rows = [
        (
            one_line(short_id(one)),
            _STATES[one.status],
            f"{one.turn_count}/{one.max_turns}",
            ", ".join(one_line(member.agent_address, 30) for member in one.members),
            one_line(one.initial_prompt, 40),
        )
        for one in shown
    ]
    output.out(output.table(("CHAT", "STATE", "TURNS", "MEMBERS", "GOAL"), rows))
    if hidden := len(channels) - len(shown):
        output.note(f"{hidden} older closed chats are not shown; --json lists them all.")


class Watcher:
    """Shows one channel as it goes, and takes the operator's typed commands."""

    def __init__(self, operator: Operator, channel: Channel, *, as_json: bool) -> None:
        self._operator = operator
        self._channel = channel
        self._as_json = as_json
        self._patience = operator.link.patience
        self._terminal = Terminal(on_line=self._obey, hint=_COMMANDS)

    def follow(self, *, stay: bool) -> None:
        """Show the channel until it closes. With nobody there to continue it, a pause ends too."""
        self._patience.seconds, self._patience.notify = WATCH_RETRY_SECONDS, self._terminal.note
        channel, status = self._channel, "open"
        if self._as_json:
            output.emit({"event": "channel", **summary(channel, self._patience.clock.now())})
        else:
            detail = f"goal of chat {short_id(channel)}"
            self._terminal.message(
                channel.creator_agent, channel.initial_prompt, mine=True, detail=detail
            )
        with self._terminal:
            self._terminal.status(self._status)
            for channel, messages in self._operator.follow(self._channel):
                self._channel = channel
                for message in messages:
                    self._message(message)
                if channel.status != status or (messages and status != "open"):
                    status = channel.status
                    self._change()
                if status == "pending_human" and not (stay or has_person()):
                    raise typer.Exit(Exit.PAUSED)

    def _message(self, message: Message) -> None:
        channel = self._channel
        if self._as_json:
            self._terminal.emit(events.message(message) | {"body": channel.masked(message.body)})
        else:
            show_message(
                self._terminal, channel, message, f"turn {message.seq}/{channel.max_turns}"
            )

    def _change(self) -> None:
        channel, now = self._channel, self._patience.clock.now()
        if self._as_json:
            event = "continued" if channel.status == "open" else _STATES[channel.status]
            self._terminal.emit({"event": event, **summary(channel, now)})
        elif channel.status == "open":
            self._terminal.note(continued(channel, now))
        elif channel.status == "closed":
            self._terminal.note(wording.closed(channel))
        else:
            commands = wording.human_needed(short_id(channel))
            self._terminal.note(f"{wording.paused(channel)}\n{commands}")

    def _status(self) -> str:
        if self._channel.status != "open":
            return "Paused: waiting for a human"
        alone = "Nobody has joined yet" if len(self._channel.members) < 2 else "Watching"
        return f"{alone}: {_progress(self._channel, self._patience.clock.now())}"

    def _obey(self, line: str) -> None:
        """Act on a typed line. The next poll shows the outcome."""
        try:
            match line.strip().lower():
                case "continue":
                    self._channel = self._operator.continue_(self._channel)
                case "close":
                    self._channel = self._operator.close(self._channel)
                case _:
                    self._terminal.note(f"Type {_COMMANDS}.")
        except AmpError as error:
            self._terminal.note(f"{error.message} {error.terminal_hint}")


def _progress(channel: Channel, now: datetime) -> str:
    left = wording.duration(wording.seconds_left(channel, now))
    return f"{channel.turn_count} of {channel.max_turns} turns used, {left} left"
