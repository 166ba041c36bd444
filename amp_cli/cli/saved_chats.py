"""`chats`, `status`, `transcript` and `forget`: saved chats, without taking a turn."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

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
    search: Annotated[
        str, Option(metavar="TEXT", help="Only chats that hold all these words, in any order.")
    ] = "",
    json: JsonFlag = False,
) -> None:
    """List this workdir's chats, or search them.

    \b
    amp chats --search "orders cursor"
    """
    from amp_cli.chat import saved, wording
    from amp_cli.protocol.text import one_line

    found = saved.chats(search, closed_limit=-1 if everything else LATEST_CLOSED)
    searching = bool(search.strip())
    if json:
        for one in found:
            output.emit(one)
    elif not found and searching:
        output.note("No chat here has all of those words.")
    elif not found:
        output.note("No chats here yet. Begin one with `amp startchat` or `amp joinchat`.")
    else:
        rows = [
            (
                one["chat"],
                _state(one) + ("" if one["fresh"] else "?"),
                f"{one['turn_count']}/{one['max_turns']}",
                wording.date(datetime.fromisoformat(one["updated_at"])),
                one_line(one["contact"] or one["peer"] or "-", 32),
                one_line(one["match"] if searching else one["prompt"], 72),
            )
            for one in found
        ]
        header = ("CHAT", "STATE", "TURNS", "LAST", "PEER", "MATCH" if searching else "GOAL")
        output.out(output.table(header, rows))
        if not all(one["fresh"] for one in found):
            output.note("? marks the saved copy of a chat that its broker did not give.")


def status(chat: ChatId = None, json: JsonFlag = False) -> None:
    """Show whose turn it is, what has been read, and what is left of the limits.

    \b
    amp status --json
    """
    from amp_cli.chat import wording
    from amp_cli.protocol.text import one_line

    with _refreshed(chat, reads=False) as saved:
        facts, channel = saved.status(), saved.channel
        if json:
            output.emit(facts)
            return
        now = channel.broker_time(saved.patience.clock.now())
        doing = "waiting for a person" if facts["peer_state"] == "asking" else facts["peer_state"]
        about = filter(None, ("guest" if facts["peer_is_guest"] else None, doing))
        rows = {
            "Chat": f"{saved.id} on {facts['broker']}",
            "Goal": facts["prompt"],
            "You": f"{saved.seat.address}, {saved.seat.role}",
            "Peer": ", ".join([facts["peer"] or "nobody has joined", *about]),
            "Began": _when(facts["created_at"], now),
            "State": _state(facts),
            "Sent": facts["sent_at"] and _when(facts["sent_at"], now),
            "Read": facts["sent_at"] and _read(facts, now),
            "Turns": f"{facts['turn_count']}/{facts['max_turns']}",
        }
        if facts["seconds_left"] is not None:
            rows["Time"] = f"{wording.duration(facts['seconds_left'])} left"
            if after_join := channel.ttl_from_join_seconds:
                rows["Time"] += f" to join, then {wording.duration(after_join)}"
        if facts["after"]:
            rows["After"] = facts["after"]
        if "host" in facts:
            running = "process {pid}, on UDP port {port}"
            rows["Host"] = running.format(**facts["host"]) if facts["host"] else "not running"
        rows["Used"] = str(saved.usage)
        if facts["draft_kept"]:
            rows["Draft"] = f"kept; `amp resume --chat {saved.id} --review` shows it"
        lines = [
            f"{name:6} {one_line(channel.masked(value))}" for name, value in rows.items() if value
        ]
        output.out(output.fitted("\n".join(lines), sys.stdout, indent=" " * 7))
        after = [wording.ending(saved)]
        if facts["question"]:
            asked = "| " + channel.masked(facts["question"]).replace("\n", "\n| ")
            after += ["Your agent asks you:", asked, wording.answer_needed(saved.id)]
        if any(after):
            output.out(output.fitted("\n".join(filter(None, after)), sys.stdout))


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

    with _refreshed(chat, reads=True) as saved:
        saved.mark_read()
        if json:
            for event in (saved.status(), *map(events.message, saved.messages())):
                output.emit(event)
            return
        parts = [f"# Chat {saved.id}", quoted("Goal", saved.channel.initial_prompt)]
        for line in saved.messages():
            heading = f"{line.seq}. {one_line(line.author)}{' (you)' if line.mine else ''}"
            heading += f", {wording.date(line.time, zone=True)}" if line.time else ""
            parts += [quoted(heading, line.body), *map(wording.file_line, line.attachments)]
        parts.append(wording.ending(saved))
        output.out(saved.channel.masked("\n\n".join(filter(None, parts))))


def forget(
    chat: Annotated[str, Argument(metavar="ID", help="The chat, as `amp chats` lists it.")],
    force: Annotated[bool, Option("--force", help="Even if the chat is not closed.")] = False,
    json: JsonFlag = False,
) -> None:
    """Erase this workdir's copy of a chat, with its notes and files.

    The peer and a hosted broker keep theirs, and a --result file stays. The built-in broker's
    copy goes too, once the other seat has no need of it.

    \b
    amp forget 1a2b3c4d
    """
    from amp_cli.chat import saved

    erased = saved.forget(chat, force=force)
    said = f"Chat {erased} is erased from this folder. The peer and any hosted broker keep theirs."
    output.report(json, {"event": "forgotten", "chat": erased}, said)


@contextmanager
def _refreshed(chat: str | None, *, reads: bool) -> Iterator["Conversation"]:
    """Give the chat with the latest news. With no broker, give what is saved, and then fail."""
    from amp_cli.chat.connect import resume
    from amp_cli.client.retry import FIRST_CONTACT_SECONDS
    from amp_cli.errors import BrokerError

    with resume(chat) as saved, saved.patience.lasting(FIRST_CONTACT_SECONDS):
        try:
            (saved.refresh if reads else saved.peek)()
        except BrokerError as error:
            yield saved
            error.message += " What is shown is the saved copy."
            raise
        yield saved


def _when(time: str, now: datetime) -> str:
    from amp_cli.chat import wording

    then = datetime.fromisoformat(time)
    return f"{wording.date(then)}, {wording.duration(max(0, (now - then).total_seconds()))} ago"


def _read(facts: dict[str, Any], now: datetime) -> str:
    if facts["peer_read_at"]:
        return _when(facts["peer_read_at"], now)
    return {True: "yes", False: "not yet", None: "this broker does not say"}[facts["peer_read"]]


def _state(facts: dict[str, Any]) -> str:
    if facts["turn"] is None:
        state = "closed" if facts["status"] == "closed" else "paused"
    elif facts["question"]:
        state = "asks you"
    else:
        state = "your turn" if facts["turn"] == "yours" else "peer's turn"
    return f"{state}, {facts['unread']} unread" if facts["unread"] else state
