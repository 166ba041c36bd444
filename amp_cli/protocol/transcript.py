"""A chat's messages, and all that follows from them: who speaks, what is proposed and agreed.

Rules speak of seats, so every member, and whoever looks on, reads a transcript the same way.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import groupby, pairwise, takewhile
from typing import Any, Literal

AGREE = "[[agree]]"

Role = Literal["creator", "joiner"]
SEATS: tuple[Role, ...] = ("creator", "joiner")  # a seat is its role's place here

_FENCE = r"( {0,3})(`{3,}(?=[^`]*$)|~{3,})(.*)"


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. `mine` is for the reader's convenience, and no rule looks at it."""

    seq: int
    author: str
    mine: bool
    body: str
    seat: int = 0

    def as_json(self) -> dict[str, Any]:
        """Return the public form, which events, MCP tools and `--exec` programs get."""
        return {"seq": self.seq, "from": self.author, "mine": self.mine, "body": self.body}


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
    """Say whether two seats each said one thing twice running, and `reply` would begin a third."""
    said = [(message.seat, _gist(message.body)) for message in messages[-4:]]
    in_turns = len(said) == 4 and said[0][0] != said[1][0]
    return in_turns and said[:2] == said[2:] and said[0][1] == _gist(reply)


def _gist(body: str) -> str:
    # Only the edges are forgiven: inside a message, case and spacing can be the whole point.
    return body.strip().rstrip(".!。！")


def fenced_blocks(markdown: str) -> Iterator[tuple[list[str], str]]:
    """Yield the words after each closed fence's opening, and its content.

    A labelled fence inside one of the same length nests, as its writer meant. Strict Markdown
    would end the outer block there, and so cut a result short.
    """
    fence, words, content, depth, indent = "", list[str](), "", 0, 0
    for line in markdown.split("\n"):
        found = re.fullmatch(_FENCE, line.rstrip())
        if found and not depth:
            indent, fence, words, content, depth = len(found[1]), found[2], found[3].split(), "", 1
            continue
        if found and found[2].startswith(fence):
            depth += 1 if found[3] else -1
            if not depth:
                yield [word.lower() for word in words], content
        content += line[:indent].lstrip(" ") + line[indent:] + "\n"


def proposal(body: str) -> str | None:
    """Return the content of a message's last `result` block."""
    blocks = [content for words, content in fenced_blocks(body) if "result" in words[:2]]
    return blocks[-1] if blocks else None


def agrees(body: str) -> bool:
    """Say whether a message ends in the line that accepts a proposal."""
    return body.rstrip().rpartition("\n")[2].strip() == AGREE


def offer(messages: Sequence[Message], seat: int) -> str | None:
    """Return what the messages that a seat has yet to answer propose to it."""
    return _on_the_table(list(takewhile(lambda one: one.seat != seat, reversed(messages))))


def agreed(messages: Sequence[Message]) -> str | None:
    """Return the first proposal that the next seat's message accepted."""
    runs = [list(run) for _, run in groupby(messages, key=lambda message: message.seat)]
    for offered, answer in pairwise(runs):
        if agrees(answer[0].body) and (text := _on_the_table(offered)) is not None:
            return text
    return None


def _on_the_table(run: Sequence[Message]) -> str | None:
    # Two different proposals count as none, so a second one slipped in just before an `[[agree]]`
    # cannot become the result.
    proposals = {proposal(message.body) for message in run} - {None}
    return proposals.pop() if len(proposals) == 1 else None
