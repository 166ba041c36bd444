"""How two agents agree on a result, in plain message text. Both sides read it the same way."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from amp_cli.protocol.turn import Line

AGREE = "[[agree]]"

_FENCE = r"( {0,3})(`{3,}(?=[^`]*$)|~{3,})(.*)"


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


def on_the_table(run: Sequence[Line]) -> str | None:
    """Return what one side's unanswered messages propose.

    Two different proposals count as none, so a second one slipped in just before our `[[agree]]`
    cannot become the result.
    """
    proposals = {proposal(line.body) for line in run} - {None}
    return proposals.pop() if len(proposals) == 1 else None


def agreed(lines: Sequence[Line]) -> str | None:
    """Return the first proposal that the other side's next message accepted."""
    runs = [list(run) for _, run in groupby(lines, key=lambda line: line.mine)]
    for offer, answer in pairwise(runs):
        if agrees(answer[0].body) and (text := on_the_table(offer)) is not None:
            return text
    return None
