"""Whose turn it is, and when a chat only repeats itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal

Role = Literal["creator", "joiner"]


@dataclass(frozen=True, slots=True)
class Line:
    """A message as one side sees it."""

    seq: int
    author: str
    mine: bool
    body: str


class Move(Enum):
    """What a seat may do now."""

    SPEAK = "speak"
    WAIT = "wait"
    STOP = "stop"


def next_move(status: str, role: Role, last: Line | None) -> Move:
    """Say what the seat with this role may do, given the channel's status and last message."""
    if status != "open":
        return Move.STOP
    speaks = role == "creator" if last is None else not last.mine
    return Move.SPEAK if speaks else Move.WAIT


def is_stalled(lines: Sequence[Line], reply: str) -> bool:
    """Say whether each side said the same thing twice running, and `reply` would be our third."""
    recent = lines[-4:]
    if [line.mine for line in recent] != [True, False, True, False]:
        return False
    ours, theirs, ours_again, theirs_again = (_gist(line.body) for line in recent)
    return ours == ours_again == _gist(reply) and theirs == theirs_again


def _gist(body: str) -> str:
    # Only the edges are forgiven: inside a message, case and spacing can be the whole point.
    return body.strip().rstrip(".!。！")
