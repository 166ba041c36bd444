"""`channel_read`: from the team's own file, or from the surface that is showing the team.

The caller may be an agent's child process, far from the surface's connection. So the question
and its answer pass through the file.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from amp_cli.errors import AmpError
from amp_cli.team import liveness
from amp_cli.team.model import A_CONTACT, Person, ReadRequest, TeamChannel, TeamMessage, TeamRefused
from amp_cli.team.rules import quoted
from amp_cli.team.store import TeamStore
from amp_cli.tools import Result

SURFACE_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.01
_LOCAL_ID = "[0-9]{1,18}"  # more digits would overflow SQLite's integers


Reader = Callable[[ReadRequest], Sequence[Mapping[str, Any]]]
"""Returns {id, time, author, text, attachments} for each message, oldest first, or refuses."""


def read(
    store: TeamStore, reference: str, around: str | None, limit: int, person: Person
) -> Result:
    """Return the latest messages of a channel or thread, or those around one."""
    key = re.sub(r"^<#(.*)>$|^#(.*)$", r"\1\2", reference.strip())
    with store.reading():
        channel, surface = _resolve(store, key), store.setting("surface")
        # history_search gives the team's own ids, which no surface knows.
        found = (
            store.after(int(around) - 1, 1)
            if re.fullmatch(_LOCAL_ID, around or "") and around
            else []
        )
    ours = channel and found and (str(found[0].id), found[0].channel) == (around, channel.id)
    outside = channel.outside_id if channel else key
    # A surface reads with the speaker's own access there, and a contact has none.
    if (
        outside
        and surface
        and not ours
        and person != A_CONTACT
        and liveness.is_alive(store.path, surface)
    ):
        return _ask_surface(store, ReadRequest(outside, around, limit, person))
    if channel is None:
        raise TeamRefused(
            f"There is no channel or thread {quoted(reference)}.",
            hint="agent_list shows the channels.",
            cli_hint="`amp team list` shows the channels.",
        )
    with store.reading():
        return _read_stored(store, channel, around, limit)


def _resolve(store: TeamStore, key: str) -> TeamChannel | None:
    found = store.channels(outside_id=key)
    if not found and re.fullmatch(_LOCAL_ID, key):
        found = store.channels(id=int(key))
    return found[0] if found else store.find(key)


def _read_stored(store: TeamStore, channel: TeamChannel, around: str | None, limit: int) -> Result:
    """Read from the team's file. A channel's newest threads come too, so they can be found."""
    if around is None:
        messages = store.before(None, limit, channel=channel.id)[::-1]
    else:
        middle = int(around) if re.fullmatch(_LOCAL_ID, around) else 0
        later = store.after(middle - 1, limit, channel=channel.id)
        if not later or later[0].id != middle:
            raise TeamRefused(
                f"around {quoted(around)} is not a message of this channel.",
                hint="Give an id that channel_read returned for it.",
            )
        earlier = store.before(middle, limit, channel=channel.id)
        before = min(len(earlier), max(limit // 2, limit - len(later)))
        messages = earlier[:before][::-1] + later[: limit - before]
    threads = store.channels(limit, parent=channel.id)
    return {
        "messages": [as_json(message) for message in messages],
        "threads": [
            {"channel": thread.shown_id, "name": thread.display_name, "archived": thread.archived}
            for thread in threads
        ],
    }


def as_json(message: TeamMessage) -> Result:
    """Return a message as tools show it."""
    return {
        "id": str(message.id),
        "time": message.time.isoformat(timespec="seconds"),
        "author": message.author.shown,
        "text": message.text,
        "attachments": message.file_names,
    }


def _ask_surface(store: TeamStore, request: ReadRequest) -> Result:
    with store.writing():
        id = store.add_read(request)
    deadline, answer = time.monotonic() + SURFACE_TIMEOUT_SECONDS, None
    while answer is None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with store.reading():
            answer = store.read_answer(id)
    with store.writing():
        store.remove_read(id)
    if answer is None:
        raise TeamRefused(
            f"Channel {request.channel} could not be read in time.", hint="Try again."
        )
    if "messages" not in answer:
        raise TeamRefused(answer["message"], hint=answer["hint"])
    return dict(answer)


def answer(store: TeamStore, id: int, request: ReadRequest, reader: Reader) -> None:
    """Have the surface read, and leave its answer or its refusal for the asker."""
    try:
        result: Result = {"messages": list(reader(request))}
    except AmpError as error:
        result = {"message": error.message, "hint": error.hint}
    with store.writing():
        store.answer_read(id, result)
