"""Fitting text to a terminal's width. Lines break between words, and never inside a command."""

import re
from collections.abc import Sequence

MIN_LAST_COLUMN = 20
# A command stands in backticks or ends its line. One too long for any line gets a line to itself,
# which the terminal folds and still copies as one.
_WORD = r" *(?:(?<=: )amp [a-z-].*|(?:`[^`]*`|[^ ])+)"


def cells(text: str) -> int:
    """Return how many columns the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrap(text: str, width: int, indent: str = "") -> str:
    """Break each line that is too wide. What is carried over begins with `indent`."""
    lines = []
    for source in text.split("\n"):
        line, used = "", 0
        for word in re.findall(_WORD, source.rstrip(" ")):
            if line and used + cells(word) > width:
                lines.append(line)
                line, used, word = "", 0, indent + word.lstrip(" ")
            line, used = line + word, used + cells(word)
        lines.append(line)
    return "\n".join(lines)


def table(rows: Sequence[Sequence[str]], width: int | None) -> str:
    """Lay out one-line cells under a header. The last column is cut to fit, or moves below."""
    widths = [max(map(cells, column)) for column in zip(*rows, strict=True)]
    heads = [
        "".join(
            cell + " " * (w + 2 - cells(cell)) for cell, w in zip(row[:-1], widths, strict=False)
        )
        for row in rows
    ]
    room = widths[-1] if width is None else width - cells(heads[0])
    if width is None or room >= min(widths[-1], MIN_LAST_COLUMN):
        pairs = zip(heads, rows, strict=True)
        return "\n".join((head + _cut(row[-1], room)).rstrip() for head, row in pairs)
    return "\n".join(
        f"{_side_by_side(row[:-1], width)}\n  {_cut(row[-1], width - 2)}" for row in rows[1:]
    )


def _side_by_side(row: Sequence[str], width: int) -> str:
    lines = [row[0]]
    for cell in filter(None, row[1:]):
        if cells(lines[-1]) + 2 + cells(cell) > width:
            lines.append("")
        lines[-1] += f"  {_cut(cell, width - 2)}"
    return "\n".join(lines)


def _cut(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    text = text[:width]
    while text and cells(text) > width - 3:
        text = text[:-1]
    return f"{text}..."
