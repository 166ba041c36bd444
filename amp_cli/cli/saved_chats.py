"""`chats`, `status` and `transcript`: looking, without taking a turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from amp_cli.cli import output
from amp_cli.cli.options import ChatId
from amp_cli.cli.output import JsonFlag

if TYPE_CHECKING:
    from amp_cli.chat.conversation import Conversation

LATEST_CLOSED = 10


def chats(
    everything: Annotated[
        bool, Option("--all", help=f"Every closed chat, not only the last {LATEST_CLOSED}.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """List this workdir's chats, as amp last saw them.

    \b
    amp chats --all
    """
    from amp_cli.chat.status import saved_statuses
    from amp_cli.protocol.text import one_line

    found = saved_statuses(Path.cwd(), closed_limit=-1 if everything else LATEST_CLOSED)
    if json:
        for one in found:
            output.emit(one)
    elif not found:
        output.note("No chats here yet. Begin one with `amp startchat` or `amp joinchat`.")
    else:
        rows = [
            (
                one["chat"],
                _state(one),
                f"{one['turn_count']}/{one['max_turns']}",
                one_line(one["contact"] or one["peer"] or "-", 32),
                one_line(one["prompt"], 48),
            )
            for one in found
        ]
        output.out(output.table(("CHAT", "STATE", "TURNS", "PEER", "GOAL"), rows))


def status(chat: ChatId = None, json: JsonFlag = False) -> None:
    """Show whose turn it is, and what is left of the limits.

    \b
    amp status --json
    """
    from amp_cli.chat import wording
    from amp_cli.protocol.text import one_line

    with _refreshed(chat) as saved:
        facts = saved.status()
        if json:
            output.emit(facts)
            return
        about = filter(None, ("guest" if facts["peer_is_guest"] else None, facts["peer_state"]))
        peer = [one_line(facts["peer"] or "nobody has joined"), *about]
        rows = {
            "Chat": f"{saved.id} on {facts['broker']}",
            "Goal": one_line(saved.channel.masked(facts["prompt"])),
            "You": f"{one_line(saved.seat.address)}, {saved.seat.role}",
            "Peer": ", ".join(peer),
            "State": _state(facts),
            "Turns": f"{facts['turn_count']}/{facts['max_turns']}",
        }
        if facts["seconds_left"] is not None:
            rows["Time"] = f"{wording.duration(facts['seconds_left'])} left"
        if facts["after"]:
            rows["After"] = facts["after"]
        if "host" in facts:
            running = "process {pid}, on UDP port {port}"
            rows["Host"] = running.format(**facts["host"]) if facts["host"] else "not running"
        if facts["draft_kept"]:
            rows["Draft"] = f"kept; `amp resume --chat {saved.id} --review` shows it"
        output.out("\n".join(f"{name:6} {value}" for name, value in rows.items()))
        if ending := wording.ending(saved.channel, saved.id):
            output.out(ending)


def transcript(chat: ChatId = None, json: JsonFlag = False) -> None:
    """Print the whole chat as Markdown or JSON.

    \b
    amp transcript > chat.md
    """
    from amp_cli.chat import events, wording
    from amp_cli.protocol.text import harmless, one_line

    def quoted(heading: str, body: str) -> str:
        lines = harmless(body).removesuffix("\n").split("\n")
        return f"## {heading}\n\n" + "\n".join(f"> {line}".rstrip(" ") for line in lines)

    with _refreshed(chat) as saved:
        saved.mark_read()
        if json:
            for event in (saved.status(), *map(events.message, saved.messages())):
                output.emit(event)
            return
        parts = [f"# Chat {saved.id}", quoted("Goal", saved.channel.initial_prompt)]
        for line in saved.messages():
            heading = f"{line.seq}. {one_line(line.author)}{' (you)' if line.mine else ''}"
            parts += [quoted(heading, line.body), *map(wording.file_line, line.attachments)]
        parts.append(wording.ending(saved.channel, saved.id))
        output.out(saved.channel.masked("\n\n".join(filter(None, parts))))


@contextmanager
def _refreshed(chat: str | None) -> Iterator["Conversation"]:
    """Give the chat with the latest news. With no broker, give what is saved, and then fail."""
    from amp_cli.chat.connect import resume
    from amp_cli.client.retry import FIRST_CONTACT_SECONDS
    from amp_cli.errors import BrokerError

    with resume(chat) as saved, saved.patience.lasting(FIRST_CONTACT_SECONDS):
        try:
            saved.refresh()
        except BrokerError as error:
            yield saved
            error.message += " What is shown is the saved copy."
            raise
        yield saved


def _state(facts: dict[str, Any]) -> str:
    if facts["turn"]:
        return "your turn" if facts["turn"] == "yours" else "peer's turn"
    return "closed" if facts["status"] == "closed" else "paused"
