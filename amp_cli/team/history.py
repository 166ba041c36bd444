"""`channel_read`: from the team's own file, or from the surface that is showing the team.

The caller may be an agent's child process, far from the surface's connection. So the question
and its answer pass through the file.
"""

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amp_cli.errors import AmpError
from amp_cli.team import presence
from amp_cli.team.model import Channel, Message, Person, TeamRefused
from amp_cli.team.rules import quoted
from amp_cli.team.store import Store, decode_person, encode_person

SURFACE_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.01
_LOCAL_ID = "[0-9]{1,18}"  # more digits would overflow SQLite's integers


@dataclass(frozen=True)
class ReadRequest:
    """What a surface is asked to read: its own id for a channel, for this person."""

    channel: str
    around: str | None
    limit: int
    person: Person


Reader = Callable[[ReadRequest], Sequence[Mapping[str, Any]]]
"""Returns {id, time, author, text, attachments} for each message, oldest first, or refuses."""


def read(
    store: Store, reference: str, around: str | None, limit: int, person: Person
) -> dict[str, Any]:
    """Return the latest messages of a channel or thread, or those around one."""
    key = re.sub(r"^<#(.*)>$|^#(.*)$", r"\1\2", reference.strip())
    with store.reading():
        channel, surface = _resolve(store, key), store.setting("surface")
    outside_id = channel.outside_id if channel else key if re.fullmatch("[0-9]+", key) else None
    if outside_id and surface and presence.is_alive(store.path, surface):
        return _ask_surface(store, ReadRequest(outside_id, around, limit, person))
    if channel is None:
        raise TeamRefused(
            f"There is no channel or thread {quoted(reference)}.",
            hint="agent_list (`amp team list`) shows the channels.",
        )
    with store.reading():
        return _read_stored(store, channel, around, limit)


def _resolve(store: Store, key: str) -> Channel | None:
    found = store.channels("outside_id = ?", key)
    if not found and re.fullmatch(_LOCAL_ID, key):
        found = store.channels("id = ?", int(key))
    return found[0] if found else store.find(key)


def _read_stored(store: Store, channel: Channel, around: str | None, limit: int) -> dict[str, Any]:
    """Read from the team's file. A channel's newest threads come too, so they can be found."""
    newest_first = "ORDER BY id DESC LIMIT ?"
    if around is None:
        messages = store.messages(f"channel = ? {newest_first}", channel.id, limit)[::-1]
    else:
        middle = int(around) if re.fullmatch(_LOCAL_ID, around) else 0
        later = store.messages(
            "channel = ? AND id >= ? ORDER BY id LIMIT ?", channel.id, middle, limit
        )
        if not later or later[0].id != middle:
            raise TeamRefused(
                f"around {quoted(around)} is not a message of this channel.",
                hint="Give an id that channel_read returned for it.",
            )
        earlier = store.messages(
            f"channel = ? AND id < ? {newest_first}", channel.id, middle, limit
        )
        before = min(len(earlier), max(limit // 2, limit - len(later)))
        messages = earlier[:before][::-1] + later[: limit - before]
    threads = store.channels(f"parent = ? {newest_first}", channel.id, limit)[::-1]
    return {
        "messages": [as_json(message) for message in messages],
        "threads": [
            {"channel": thread.shown_id, "name": thread.display_name, "archived": thread.archived}
            for thread in threads
        ],
    }


def as_json(message: Message) -> dict[str, Any]:
    """Return a message as tools show it."""
    return {
        "id": str(message.id),
        "time": message.time.isoformat(timespec="seconds"),
        "author": message.author.shown,
        "text": message.text,
        "attachments": list(message.attachments),
    }


def _ask_surface(store: Store, request: ReadRequest) -> dict[str, Any]:
    fields = [request.channel, request.around, request.limit, encode_person(request.person)]
    with store.writing():
        id = store.insert("reads", request=json.dumps(fields))
    deadline, answer = time.monotonic() + SURFACE_TIMEOUT_SECONDS, None
    while answer is None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with store.reading():
            answer = store.value("SELECT answer FROM reads WHERE id = ?", id)
    with store.writing():
        store.sql("DELETE FROM reads WHERE id = ?", id)
    if answer is None:
        raise TeamRefused(
            f"Channel {request.channel} could not be read in time.", hint="Try again."
        )
    result: dict[str, Any] = json.loads(answer)
    if "messages" not in result:
        raise TeamRefused(result["message"], hint=result["hint"])
    return result


def questions(store: Store, after: int) -> list[tuple[int, ReadRequest]]:
    """Return the unanswered requests with an id above `after`."""
    rows = store.sql("SELECT id, request FROM reads WHERE id > ? AND answer IS NULL", after)
    parsed = [(id, json.loads(request)) for id, request in rows]
    return [(id, ReadRequest(c, a, n, decode_person(p))) for id, (c, a, n, p) in parsed]


def answer(store: Store, id: int, request: ReadRequest, reader: Reader) -> None:
    """Have the surface read, and leave its answer or its refusal for the asker."""
    try:
        result: dict[str, Any] = {"messages": list(reader(request))}
    except AmpError as error:
        result = {"message": error.message, "hint": error.hint}
    with store.writing():
        store.sql("UPDATE reads SET answer = ? WHERE id = ?", json.dumps(result), id)
