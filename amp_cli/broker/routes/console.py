"""What the console reads beyond the operator's routes. It ships with them, so they may change.

Messages go through the envelope and the rules that the agents use, so that the page needs no copy
of either.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated

from msgspec import Meta, Struct, convert, to_builtins
from msgspec.structs import replace

from amp_cli.broker import limits, views
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.http import Hold, Request, Response, reply, reply_with_list
from amp_cli.broker.records import ChannelState
from amp_cli.broker.routes import files
from amp_cli.broker.routes.channels import PollQuery, answer_or_hold
from amp_cli.broker.routes.operator import owner_of
from amp_cli.broker.search import search
from amp_cli.broker.services import Services
from amp_cli.protocol import envelope, markers, transcript, wire
from amp_cli.protocol.presence import presence
from amp_cli.protocol.transcript import Message

PAGE_CHARACTERS = 512 * 1024

_LACKS_A_FILE = "[amp cannot deliver this post: the broker lacks a file that it names.]\n"


class _SearchQuery(Struct, frozen=True):
    words: Annotated[str, Meta(max_length=200)]


def follow(broker: Services, request: Request, token: str) -> Response | Hold:
    """Poll, for a page of messages as the agents read them, and for what each seat is doing."""
    owner, query = owner_of(broker, request), request.parameters(PollQuery)
    channels = broker.channels

    def show(channel: ChannelState) -> Response:
        shown = views.channel(channel, channels.presence)
        seats = [
            {"yours": seat.owner == owner, "state": state}
            for seat, state in zip(channel.seats, _states(broker, channel, shown), strict=True)
        ]
        page = _page(_messages(broker, channel, after=query.since_seq))
        return reply_with_list({"channel": shown, "seats": seats, "messages": []}, page)

    def reload() -> ChannelState:
        return channels.as_owner(owner_of(broker, request), token)

    return answer_or_hold(channels, query, channels.as_owner(owner, token), reload, show)


def result(broker: Services, request: Request, token: str) -> Response:
    channel = broker.channels.as_owner(owner_of(broker, request), token)
    messages, room = [], limits.MAX_SCANNED_CHARACTERS
    for message in _messages(broker, channel):
        if (room := room - len(message.body)) < 0:
            why = "This chat has too much text to look for its result here. Run `amp result`"
            raise RequestRefused(413, "too_large", why)
        messages.append(message)
    return reply(transcript.agreed(messages))


def download(broker: Services, request: Request, token: str, seq: str, digest: str) -> Response:
    """Send a message's file, whether it is stored apart or travelled inside the post."""
    channel = broker.channels.as_owner(owner_of(broker, request), token)
    for _, stored in _posts(broker, channel, int(seq) - 1, int(seq)):
        data = envelope.unseal(stored.body, stores_files=True).inside.get(digest)
        if data is not None:
            return Response(200, data, files.DOWNLOAD_HEADERS, content_type=wire.FILE_TYPE)
    return files.download_as_owner(broker, request, token, digest)


def find(broker: Services, request: Request) -> Response:
    owner, words = owner_of(broker, request), request.parameters(_SearchQuery).words
    channels = chain.from_iterable(broker.channels.of_owner(owner))
    return reply(search(words, channels, lambda channel: _messages(broker, channel)))


def _states(broker: Services, channel: ChannelState, shown: wire.Channel) -> Iterator[str | None]:
    now = datetime.fromtimestamp(broker.channels.now(), UTC)
    latest = dict(_posts(broker, channel, channel.turn_count - 1, channel.turn_count))
    shown = convert(to_builtins(shown), wire.Channel)  # the view has its times as text
    for seat, member in enumerate(shown.members):
        # A post wakes the console before its sender polls again, so it counts as a sign of life.
        if post := latest.get(seat):
            seen_at = max(post.created_at, member.last_polled_at or post.created_at)
            member = replace(member, last_polled_at=seen_at)
        yield presence(shown, member, now, speaks=seat not in latest if latest else None)


def _posts(
    broker: Services, channel: ChannelState, after: int, last: int
) -> Iterator[tuple[int, wire.StoredMessage]]:
    """Yield the seat and the record of each post above seq `after` and up to `last`."""
    parts = broker.channels.store.messages(channel, max(after, 0), min(last, channel.turn_count))
    for row in chain.from_iterable(parts):
        author = channel.seats[row.position].address
        at = datetime.fromtimestamp(row.created_at, UTC)
        post = wire.StoredMessage(seq=row.seq, from_agent=author, body=row.body, created_at=at)
        yield row.position, post


def _messages(broker: Services, channel: ChannelState, after: int = 0) -> Iterator[Message]:
    for seat, stored in _posts(broker, channel, after, channel.turn_count):
        yield _opened(broker, channel, stored.body).as_message(stored, seat=seat, mine=False)


def _opened(broker: Services, channel: ChannelState, body: str) -> envelope.Parcel:
    """Return what a post stands for. As for an agent, one that lacks a file counts for nothing."""
    parcel = envelope.unseal(body, stores_files=True)
    for named in parcel.files:
        if named.sha256 in parcel.inside:
            continue
        try:
            file = broker.files.find(channel, named.sha256)
        except RequestRefused:
            file = None
        if file is None or file.size != named.size:
            return envelope.Parcel(_LACKS_A_FILE + markers.fenced("post", body + "\n"))
        if named is parcel.text_file:
            parcel = parcel.with_text(b"".join(broker.files.read(file, 0, file.size)))
    return parcel


def _page(messages: Iterable[Message]) -> Iterator[list[object]]:
    room = PAGE_CHARACTERS
    for message in messages:
        proposes = transcript.proposal(message) is not None
        agrees = markers.read(message.body).agrees
        yield [message.as_json() | {"seat": message.seat, "proposes": proposes, "agrees": agrees}]
        if (room := room - len(message.body)) <= 0:
            return
