"""A chat's messages, and all that follows from them: who speaks, what is proposed and agreed.

Rules speak of seats, so every member, and whoever looks on, reads a transcript the same way.
"""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from enum import Enum
from itertools import groupby, pairwise, takewhile
from typing import Any, Literal

from msgspec import Struct

from amp_cli.protocol import markers

Role = Literal["creator", "joiner"]
SEATS: tuple[Role, ...] = ("creator", "joiner")  # a seat is its role's place here


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A file that goes with a message. Its name is whatever the sender chose."""

    name: str
    size: int
    sha256: str
    path: str = ""  # the checked local copy
    is_result: bool = False  # the message proposes these bytes as the result

    def as_json(self) -> dict[str, Any]:
        """Return the public form."""
        fields = {"name": self.name, "size": self.size, "sha256": self.sha256, "path": self.path}
        return fields | {"result": True} if self.is_result else fields


class Carriage(Struct, frozen=True, omit_defaults=True):
    """What the rules need to know of how a message travelled."""

    text_as_file: bool = False  # so a client that knows no envelopes has not read it
    receipt: str | None = None  # the sha256 of the result that it accepts
    resent_after: int | None = None  # the seq that it answers, if another copy may be on its way


class Message(Struct, frozen=True):
    """One turn. `mine` is for the reader's convenience, and no rule looks at it."""

    seq: int
    author: str
    mine: bool
    body: str
    seat: int = 0
    time: datetime | None = None  # by the broker's clock; amp 0.1.0 saved none
    attachments: tuple[Attachment, ...] = ()
    carriage: Carriage = Carriage()

    def as_json(self) -> dict[str, Any]:
        """Return the public form, which events, MCP tools and `--exec` programs get."""
        return {
            "seq": self.seq,
            "from": self.author,
            "mine": self.mine,
            "body": self.body,
            "time": self.time and self.time.isoformat(),
            "attachments": [file.as_json() for file in self.attachments],
        }

    def says(self, body: str, attachments: Sequence[Attachment]) -> bool:
        """Say whether this has just that text and those files."""
        return self.body == body and _identities(self.attachments) == _identities(attachments)


class Proposal(Struct, frozen=True):
    """A result that a message offers: a block's `text`, or a `file`."""

    seq: int
    sha256: str
    text: str | None
    file: Attachment | None
    needs_receipt: bool  # it is not in the broker's plain text, so not every client can read it


class Agreement(Struct, frozen=True):
    """A proposal, and the message that accepted it."""

    proposal: Proposal
    accepted_seq: int


class Move(Enum):
    """What a seat may do now."""

    SPEAK = "speak"
    WAIT = "wait"
    STOP = "stop"


def next_move(status: str, seat: int, messages: Sequence[Message]) -> Move:
    """Say what a seat may do, given the channel's status and its latest messages."""
    if status != "open":
        return Move.STOP
    speaker = (messages[-1].seat + 1) % len(SEATS) if messages else 0
    return Move.SPEAK if seat == speaker else Move.WAIT


def is_stalled(messages: Sequence[Message], reply: str) -> bool:
    """Say whether two seats each said one thing twice running, and `reply` would begin a third.

    A question that is asked again is still open, and files can differ under the same words.
    """
    last = messages[-4:]
    if len(last) < 4 or any(one.attachments or {*"?？؟"} & {*one.body} for one in last):
        return False
    # Only the edges are forgiven: inside a message, case and spacing can be the whole point.
    said = [body.strip().rstrip(".!。！") for body in (*(one.body for one in last), reply)]
    seats = [one.seat for one in last]
    return seats[0] != seats[1] and seats[:2] == seats[2:] and said[:3] == said[2:]


def is_copy(message: Message, earlier: Sequence[Message]) -> bool:
    """Say whether a broker that cannot refuse a repeated post has stored this one before."""
    after = message.carriage.resent_after
    for one in earlier:
        if one.seat == message.seat and one.says(message.body, message.attachments):
            late_original = after is None and one.carriage.resent_after is not None
            if one is earlier[-1] or late_original or (after is not None and one.seq > after):
                return True
    return False


def flaw(message: Message) -> str | None:
    """Say why a message is ambiguous about the result, if it is."""
    reading = markers.read(message.body)
    files = [file for file in message.attachments if file.is_result]
    if reading.flaw or not files:
        return reading.flaw
    if len(files) > 1 or reading.proposal is not None:
        return "It proposes more than one result. Send only the one that you mean."
    if reading.agrees:
        return f"It both proposes a result and has {markers.AGREE}. Do only one of the two."
    return None if files[0].size else "Its result is empty. Propose the whole result."


def proposal(message: Message) -> Proposal | None:
    """Return what one message proposes."""
    # The first test is only for speed: every turn asks this of a long chat's every message.
    if not (message.attachments or "result" in message.body.lower()) or flaw(message):
        return None
    if file := next((file for file in message.attachments if file.is_result), None):
        return Proposal(message.seq, file.sha256, None, file, needs_receipt=True)
    if (text := markers.read(message.body).proposal) is None:
        return None
    digest = hashlib.sha256(text.encode()).hexdigest()
    return Proposal(message.seq, digest, text, None, message.carriage.text_as_file)


def latest_proposal(messages: Sequence[Message]) -> Proposal | None:
    """Return the last proposal from any seat, whether or not it is still on the table."""
    return next(filter(None, map(proposal, reversed(messages))), None)


def offer(messages: Sequence[Message], seat: int) -> Proposal | None:
    """Return what the messages that a seat has yet to answer propose to it."""
    return _on_the_table(list(takewhile(lambda one: one.seat != seat, reversed(messages)))[::-1])


def agreed(messages: Sequence[Message]) -> Agreement | None:
    """Return the first proposal that the next seat's message accepted."""
    runs = [list(run) for _, run in groupby(messages, key=lambda message: message.seat)]
    for offered, (answer, *_) in pairwise(runs):
        if markers.read(answer.body).agrees and not flaw(answer):
            one, receipt = _on_the_table(offered), answer.carriage.receipt
            if one and (receipt == one.sha256 or not (receipt or one.needs_receipt)):
                return Agreement(one, answer.seq)
    return None


def missed(messages: Sequence[Message]) -> bool:
    """Say whether the last message tried to propose or accept, in a way that does not count."""
    if not messages or proposal(last := messages[-1]) or agreed(messages):
        return False
    reading = markers.read(last.body)
    return bool(flaw(last) or reading.agrees or reading.might_agree)


def _on_the_table(run: Sequence[Message]) -> Proposal | None:
    # Two different proposals count as none, so a second one slipped in just before an `[[agree]]`
    # cannot become the result. An ambiguous message may have been meant as that second one.
    proposals = list(filter(None, map(proposal, run)))
    clear = len({one.sha256 for one in proposals}) == 1 and not any(map(flaw, run))
    return proposals[0] if clear else None


def _identities(attachments: Sequence[Attachment]) -> list[tuple[str, str, bool]]:
    return [(file.name, file.sha256, file.is_result) for file in attachments]
