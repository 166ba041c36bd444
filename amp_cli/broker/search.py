"""Finding an owner's chats by what the owner remembers: words in any order, an agent, an id.

The words are matched here and not in SQL, where the two databases fold case differently and
neither does so for bytes.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct

from amp_cli.broker import limits
from amp_cli.broker.records import ChannelState
from amp_cli.protocol.transcript import Message

_LEAST_CHARACTERS = 256  # that a message counts as, since even an empty one takes time to read
_WORDS_BEFORE, _WORDS_AFTER = 2, 12


class Hit(Struct, frozen=True):
    """A channel that has every word. Where that took its messages, the one that has most."""

    id: str
    seq: int | None = None
    excerpt: str = ""


class Found(Struct, frozen=True):
    """The hits, and whether every message could be read."""

    hits: list[Hit]
    complete: bool


def search(
    query: str, channels: Iterable[ChannelState], read: Callable[[ChannelState], Iterable[Message]]
) -> Found:
    """Look through these channels in order. Past the limit, their messages are left unread."""
    words = {word.strip("\"'“”#") for word in query.casefold().split()}
    hits, room = [], limits.MAX_SCANNED_CHARACTERS
    for channel in channels:
        label = _label(channel)
        wanted = missing = {word for word in words if word not in label}
        hit, most = Hit(channel.id), 0
        for message in read(channel) if missing and room > 0 else ():
            text = " ".join([message.body, *(file.name for file in message.attachments)])
            folded = text.casefold()
            present = {word for word in wanted if word in folded}
            if len(present) > most:
                hit, most = Hit(channel.id, message.seq, _excerpt(text, present)), len(present)
            missing, room = missing - present, room - max(len(text), _LEAST_CHARACTERS)
            if not missing or room <= 0:
                break
        if not missing:
            hits.append(hit)
    return Found(hits, complete=room > 0)


def _label(channel: ChannelState) -> str:
    joiners_id = f"{channel.id[:8]}j"
    addresses = (seat.address for seat in channel.seats)
    reason = channel.close_reason if channel.status == "closed" else None
    return " ".join([channel.prompt, channel.id, joiners_id, *addresses, reason or ""]).casefold()


def _excerpt(text: str, words: set[str]) -> str:
    """Return whole words only: the console could not mask a token that was cut in two."""
    parts = text.split()
    at = next(n for n, part in enumerate(parts) if any(word in part.casefold() for word in words))
    start = max(0, at - _WORDS_BEFORE)
    shown = (part if len(part) <= 200 else "…" for part in parts[start : at + _WORDS_AFTER])
    return ("… " if start else "") + " ".join(shown)
