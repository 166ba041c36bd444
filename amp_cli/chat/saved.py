"""A workdir's saved chats as a whole: listing them, finding one by its words, and erasing one."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from amp_cli.chat.lookup import find_chat
from amp_cli.chat.status import status
from amp_cli.chat.store import ChatStore, SavedChat, Seat
from amp_cli.clock import Clock
from amp_cli.database import storage_errors
from amp_cli.errors import AmpError, BadToken, Refused, UsageError
from amp_cli.protocol import envelope
from amp_cli.protocol.transcript import Message
from amp_cli.protocol.urls import THIS_MACHINE
from amp_cli.protocol.wire import Feature, Polled

if TYPE_CHECKING:
    from amp_cli.client.api import BrokerClient

PEEK_SECONDS = 2.0
_EXCERPT_CHARS = 120
_LEAD_CHARS = 16  # before the word that was found


class StillOpen(Refused):
    """Forgetting this chat would leave its peer waiting."""

    code = "still_open"


def chats(
    search: str = "", *, workdir: str | PathLike[str] = ".", closed_limit: int = -1
) -> list[dict[str, Any]]:
    """Return the status of every open chat, then of the latest closed ones.

    The open ones' brokers are asked for a moment, and where one does not answer, `fresh` is false.
    With `search`, only the chats that hold all of its words are given, each with a `match`.
    """
    if not ChatStore.exists(root := Path(workdir).resolve()):
        return []
    words, listed = search.casefold().split(), []
    with closing(ChatStore(root)) as store:
        unclosed = store.newest(closed=False)
        news, now = _peek(root, store, unclosed), Clock().now()
        for chat in unclosed + store.newest(closed=True, limit=-1 if words else closed_limit):
            polled = news.get(chat.id)
            chat = replace(chat, channel=polled.channel) if polled else chat
            recent = store.messages(chat) if words else store.latest(chat, 2)
            unsaved = _messages(chat, polled, after=recent[-1].seq if recent else 0)
            if (match := _match(chat, recent + unsaved, words) if words else "") is None:
                continue
            unread = store.count_unread(chat) + sum(not message.mine for message in unsaved)
            facts = status(chat, recent + unsaved, unread, now)
            facts["fresh"] = bool(polled) or chat.channel.status == "closed"
            if not polled:  # these may have changed since they were saved
                facts |= {"peer_state": None, "peer_read": facts["peer_read"] or None}
            listed.append(facts | {"match": match} if words else facts)
    return listed


def forget(chat: str, *, workdir: str | PathLike[str] = ".", force: bool = False) -> str:
    """Erase this workdir's copy of a chat, with its notes and files, and return its id.

    One that is not closed needs `force`. The peer and a hosted broker keep their copies. The
    built-in broker's goes once the other seat has no need of it.
    """
    from amp_cli.chat.conversation import Conversation

    if not chat.strip():
        raise UsageError("No chat was named.", hint="Give the id of the one to forget.")
    store, saved = find_chat(root := Path(workdir).resolve(), chat)
    with closing(store):
        if not (force or saved.channel.status == "closed"):
            polled = _peek(root, store, [saved]).get(saved.id)
            if not (polled and polled.channel.status == "closed"):
                raise StillOpen(
                    f"Chat {saved.id} is not known to be closed, and its peer would go on waiting.",
                    hint="Close it first, or force this.",
                    cli_hint=f"Run `amp close --chat {saved.id}` first, or add --force.",
                )
        Conversation.erase(saved, store, root)
    if saved.seat.kind == "builtin" or saved.seat.broker_url == THIS_MACHINE:
        from amp_cli.broker import forgetting
        from amp_cli.chat.seats import builtin_broker

        with closing(builtin_broker()) as broker, storage_errors(broker.path):
            forgetting.forget(broker.services, saved.channel.join_token, saved.seat.agent_id)
    return saved.id


def only_as_guest(workdir: Path) -> str | None:
    """Return the id of the workdir's one open chat, if we are a guest in it."""
    if not ChatStore.exists(workdir):
        return None
    with closing(ChatStore(workdir)) as store:
        found = store.newest(closed=False, limit=2)
    return found[0].id if len(found) == 1 and found[0].seat.kind == "guest" else None


def _match(chat: SavedChat, messages: Sequence[Message], words: list[str]) -> str | None:
    """Return the passage with the most of the words, if the chat has them all, in any order."""
    channel = chat.channel
    texts = [channel.initial_prompt]
    for message in messages:
        texts += [message.body, *(file.name for file in message.attachments)]
    texts += [
        chat.id,
        chat.seat.contact or "",
        *(member.agent_address for member in channel.members),
    ]
    hits = [[word for word in words if word in text] for text in map(str.casefold, texts)]
    if not set(words) <= {word for hit in hits for word in hit}:
        return None
    text, hit = max(zip(texts, hits, strict=True), key=lambda pair: len(pair[1]))
    text = " ".join(channel.masked(text).split())
    found = text.casefold().find(hit[0])
    start = max(0, found - _LEAD_CHARS)
    if start:
        start = text.find(" ", start, found) + 1 or start
    return ("..." if start else "") + text[start : start + _EXCERPT_CHARS]


def _messages(chat: SavedChat, polled: Polled | None, *, after: int) -> list[Message]:
    """Return what a peek brought, without fetching its files."""
    found = []
    for stored in polled.messages if polled else ():
        parcel = envelope.unseal(stored.body, stores_files=chat.channel.has(Feature.FILES))
        mine = stored.from_agent == chat.seat.address
        found.append(parcel.as_message(stored, seat=chat.seat.number_of(mine), mine=mine))
    return [message for message in found if message.seq > after]


def _peek(workdir: Path, store: ChatStore, wanted: list[SavedChat]) -> dict[str, Polled]:
    """Return the news that the chats' brokers give in time. It is neither saved nor marked read."""
    if not wanted:
        return {}
    from amp_cli.chat.seats import client_for
    from amp_cli.client.retry import Patience
    from amp_cli.workdir.identity import read_workdir

    found: dict[str, Polled] = {}
    seqs = {chat.id: max((one.seq for one in store.latest(chat, 1)), default=0) for chat in wanted}
    by_seat: dict[Seat, list[SavedChat]] = {}
    for chat in wanted:
        by_seat.setdefault(chat.seat, []).append(chat)

    def ask(client: "BrokerClient", group: list[SavedChat]) -> None:
        with suppress(AmpError):
            for chat in group:
                with suppress(BadToken):  # erased there
                    if time.monotonic() < deadline:
                        found[chat.id] = client.peek(chat.channel, seqs[chat.id])
        client.disconnect()

    threads, deadline = [], time.monotonic() + PEEK_SECONDS
    with suppress(AmpError):  # a faulty identity does not hide what is saved
        place = read_workdir(workdir)
        for seat, group in by_seat.items():
            if time.monotonic() >= deadline:
                break
            with suppress(AmpError):
                client = client_for(place, group[0].settings, seat, None, Patience(seconds=0))
                # A pool's threads would hold up the exit for as long as a broker hangs.
                threads.append(Thread(target=ask, args=(client, group), daemon=True))
                threads[-1].start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(found)
