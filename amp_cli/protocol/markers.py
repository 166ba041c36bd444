"""What one message's text proposes or accepts, read the same way by everyone.

Models nest fences, leave them open and quote markers. Where that leaves two readings, the text has
a flaw: amp does not send it, and it counts for nothing when a peer does.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

AGREE = "[[agree]]"
ASK = "[[ask]]"

_FENCE = r"( {0,3})(`{3,}+(?=[^`]*$)|~{3,}+)(.*)"
_FORMATS = {"csv", "diff", "json", "markdown", "md", "patch", "text", "toml", "xml", "yaml", "yml"}
_ASK = r"(?i)\\?\[\\?\[ ?ask(?:[ _-](?:owner|user|human))? ?(?:\\?\]\\?\]|:)"
_LEADS_IN = r"(?i)(?:[:：]|\b(?:with|reply|write|say|send|type))[*_\s]*$"
# Whatever may have been meant as a counter-proposal, however badly it is written.
_COUNTERS = (
    r"(?im)(?:```|~~~) ?(?:result|revise)(?:[ .:_-]{1,2}[\w/-]{1,80}+){0,3}[: \t\r]*+$"
    r"|\[\[ ?propose\b|<{5} ?SEARCH"
)
LONGER_FENCE = "Open and close the block with more backticks than any other fence in the message."


class Block(Struct, frozen=True):
    """A fenced block. `lines` are its places in the text, fences included."""

    fence: str
    label: str
    content: str
    lines: range
    closed: bool

    @property
    def words(self) -> list[str]:
        """The label's words, in lower case."""
        return self.label.lower().replace(":", " ").split()

    @property
    def is_result(self) -> bool:
        """Whether it is labelled `result`, perhaps with a format. A `test result` is none."""
        words = self.words
        return words[:1] == ["result"] or (words[1:] == ["result"] and words[0] in _FORMATS)


class Reading(Struct, frozen=True):
    """What a text says about the result."""

    proposal: str | None = None
    agrees: bool = False
    flaw: str | None = None  # why it is ambiguous, and how to mend it
    might_agree: bool = False  # the marker stands where it does not count, yet may be meant


def blocks(text: str) -> Iterator[Block]:
    """Yield a text's outermost fenced blocks.

    A labelled fence inside one of the same length nests, as its writer meant. Strict Markdown
    would end the outer block there, and so cut a result short.
    """
    lines, fence, label, first, depth, indent = text.split("\n"), "", "", 0, 0, 0

    def block(end: int, closed: bool) -> Block:
        inner = (
            line[:indent].lstrip(" ") + line[indent:] + "\n" for line in lines[first + 1 : end]
        )
        return Block(fence, label, "".join(inner), range(first, end + closed), closed)

    for number, line in enumerate(lines):
        found = re.fullmatch(_FENCE, line.rstrip()) if "```" in line or "~~~" in line else None
        if found and not depth:
            indent, fence, label, first, depth = len(found[1]), found[2], found[3], number, 1
        elif found and found[2].startswith(fence):
            depth += 1 if found[3] else -1
            if not depth:
                yield block(number, True)
    if depth:
        yield block(len(lines), False)


def fenced(label: str, content: str) -> str:
    """Return a block that holds `content`, which ends in a line break, whatever is in it."""
    fence = "`" * (1 + max(map(len, re.findall("`{3,}", content)), default=2))
    return f"{fence}{label}\n{content}{fence}"


@lru_cache(maxsize=32)  # the rules read the latest messages again at every step
def read(text: str) -> Reading:
    """Say what a text proposes or accepts."""
    found = list(blocks(text))
    if flaw := _flaw_in_blocks(found):
        return Reading(flaw=flaw)
    proposal = next((block.content for block in found if block.is_result), None)
    before, _, last = text.rstrip().rpartition("\n")
    ends_in_marker = re.fullmatch(r" {0,3}\[\[agree\]\]", last) and all(b.closed for b in found)
    meant, doubtful = marker_use(text, "agree")
    if (ends_in_marker or meant) and (proposal is not None or re.search(_COUNTERS, text)):
        return Reading(
            flaw=f"It both proposes a result and has {AGREE}. To accept, send no result and no "
            "edits. To propose, mention that marker only inside a sentence."
        )
    if ends_in_marker and leads_in(before):
        return Reading(
            flaw=f"Its last line, {AGREE}, may be a quotation. To accept, end the sentence before "
            "it with a full stop. Otherwise mention that marker only inside a sentence."
        )
    might_agree = proposal is None and not ends_in_marker and (meant or doubtful)
    return Reading(proposal, bool(ends_in_marker), might_agree=might_agree)


def question(text: str) -> str | None:
    """Return a text less its `[[ask]]`, if it has one.

    Unlike the other markers it counts wherever it stands, since a wrong guess would tell the peer
    what was meant for the owner.
    """
    if not (found := re.search(_ASK, text)):
        return None
    before, after = text[: found.start()], text[found.end() :]
    if found[0].endswith(":"):  # the question is inside the brackets
        after = "".join(after.rsplit("]]", 1))
    if dress := before[len(before.rstrip("*_`")) :]:
        before, after = before.removesuffix(dress), after.removeprefix(dress[::-1])
    return (before + after.lstrip(": ")).strip() or "(It gave no question.)"


def could_end_later(block: Block, found: list[Block]) -> bool:
    """Say whether a later bare fence may be a block's real end, its own having opened another."""
    later = found[found.index(block) + 1 :]
    return any(not other.label and other.fence.startswith(block.fence) for other in later)


def leads_in(text: str) -> bool:
    """Say whether a text ends as if a quotation were to follow."""
    return re.search(_LEADS_IN, text.rstrip()[-40:]) is not None


def marker_use(text: str, word: str) -> tuple[bool, bool]:
    """Say whether a marker stands as if it were meant, and whether it stands as if it might be.

    In the middle of a sentence, or among other lines in a closed block, it is only mentioned.
    """
    if word not in text.lower():
        return False, False
    lines = text.split("\n")
    for block in blocks(text):
        if block.closed:
            kept = not block.is_result and re.fullmatch(r"\W*+\w++\W*", block.content)
            lines[block.lines.start : block.lines.stop] = [""] * len(block.lines)
            lines[block.lines.start] = block.content.strip() if kept else "(code)"
    prose = [line.replace("\\", "") for line in lines if line.strip()]
    meant = doubtful = False
    for number, line in enumerate(prose):
        for found in re.finditer(rf"(?i)\[\[ ?{word} ?\]\]", line):
            head, tail = line[: found.start()][-80:], line[found.end() : found.end() + 80]
            opens, ends = not re.search(r"[^\W_]", head), not re.search(r"[^\W_]", tail)
            if opens and number and leads_in(prose[number - 1]):
                doubtful |= ends
            elif opens or (ends and re.search(r"[.!。！][\s*_`]*$", head)):
                meant = True
            else:
                doubtful |= ends and number == len(prose) - 1
    return meant, doubtful


def _flaw_in_blocks(found: list[Block]) -> str | None:
    results = [block for block in found if block.is_result]
    if found and not (last := found[-1]).closed and (last.is_result or _opens_result(last, "")):
        return f"A fence is left open, so the result has no clear end. {LONGER_FENCE}"
    if not results:
        return None
    result = results[0]
    if any(other.content != result.content for other in results):
        return "It has several different result blocks. Send only the one that you propose."
    if len(result.words) > 2:
        return "Its result block's label says more than `result` and a format. Label it `result`."
    if not result.content.strip():
        return "Its result block is empty. Put the whole result in it."
    if could_end_later(result, found) or _opens_result(result, result.fence):
        return f"Its result block could end at more than one fence. {LONGER_FENCE}"
    return None


def _opens_result(block: Block, fence: str) -> bool:
    """Say whether a block holds the opening of a result, with at least this fence."""
    fences = (re.fullmatch(_FENCE, line.rstrip()) for line in block.content.split("\n"))
    inner = (Block(found[2], found[3], "", range(0), False) for found in fences if found)
    return any(one.is_result and one.fence.startswith(fence) for one in inner)
