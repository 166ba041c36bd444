"""Cutting Markdown into messages that Discord accepts, each with whole code fences."""

import re
from collections.abc import Iterator

MAX_POST_CHARS = 2000
_OPENING = re.compile(r" {0,20}(`{3,20})[^`]{0,80}")


def split(text: str) -> list[str]:
    """Return the parts to post. A code block is cut only if it cannot fit in one."""
    if len(text) <= MAX_POST_CHARS:
        return [text] if text.strip() else []
    parts: list[str] = []
    for piece in _pieces(text):
        if parts and len(parts[-1]) + 1 + len(piece) <= MAX_POST_CHARS:
            parts[-1] += f"\n{piece}"
        else:
            parts.append(piece)
    return [part.strip("\n") for part in parts if part.strip()]


def _pieces(text: str) -> Iterator[str]:
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    prose: list[str] = []
    for line in lines:
        if not (opening := _OPENING.fullmatch(line)):
            prose.append(line)
            continue
        if prose:
            yield from _cut("\n".join(prose), MAX_POST_CHARS, ("\n\n", "\n", " "))
        prose, fence = [], opening[1]
        code: list[str] = []
        for inner in lines:
            if inner.rstrip().endswith(fence):  # Discord also ends a block at the end of a line
                code += filter(str.strip, [inner.rstrip().rstrip("`")])
                break
            if inner.lstrip().startswith(f"{fence} "):  # and before the words that follow a fence
                prose.append(inner.lstrip()[len(fence) + 1 :])
                break
            code.append(inner)
        closing = line[: opening.end(1)]
        room = MAX_POST_CHARS - len(line) - len(closing) - 2
        for chunk in _cut("\n".join(code), room, ("\n",)):
            yield f"{line}\n{chunk}\n{closing}"
    if prose:
        yield from _cut("\n".join(prose), MAX_POST_CHARS, ("\n\n", "\n", " "))


def _cut(text: str, room: int, breaks: tuple[str, ...]) -> Iterator[str]:
    """Cut at the best kind of break that leaves a fair piece, or else at the last of any kind."""
    start = 0
    while len(text) - start > room:
        found = [text.rfind(mark, start + 1, start + room + 1) for mark in breaks]
        end = next((at for at in found if at >= start + room // 2), max(found))
        if end < 0:
            yield text[start : start + room]
            start += room
        else:
            yield text[start:end]
            start = end + 1
    yield text[start:]
