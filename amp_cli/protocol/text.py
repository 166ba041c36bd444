"""Making other people's text safe to show."""

import re
from itertools import accumulate

# Controls but tab and newline, line and paragraph separators, Unicode's default ignorable code
# points, annotation marks, and surrogates, which no stream can encode. The console's text.js has
# the same rule, and tests/protocol/invisible_cases.json holds both to it.
_INVISIBLE = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0"
    "\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# Emoji and several scripts need one joiner or variation selector after a character.
_JOINERS = {"\ufe0e", "\ufe0f", "\u200c", "\u200d", "\ufe0e\u200d", "\ufe0f\u200d"}
# The flags of England, Scotland and Wales are a black flag and tag characters.
_FLAGS = {"".join(chr(0xE0000 + ord(c)) for c in f"gb{land}\x7f") for land in ("eng", "sct", "wls")}

MAX_NESTING = 30
MAX_OPEN_MARKERS = 200
_DEEP = rf"(?m)^(?:[ \t]*(?:>|[-*+][ \t]|\d{{1,9}}[.)][ \t])){{{MAX_NESTING}}}"


def harmless(text: str) -> str:
    """Spell out every character that is invisible, or could steer a terminal or reorder a line."""
    return re.sub(_INVISIBLE, _spelled, text.replace("\r\n", "\n"))


def _spelled(found: re.Match[str]) -> str:
    run, start, end = found[0], found.start(), found.end()
    before, after = found.string[start - 1 : start], found.string[end : end + 1]
    needed = (
        (run in _JOINERS and not before.isascii())
        or (run == "\ufe0f" and after == "\u20e3")  # a keycap
        or (run in _FLAGS and before == "\U0001f3f4")
    )
    return run if needed else ascii(run)[1:-1]


def one_line(text: str, width: int = 200) -> str:
    """Return harmless text on a single line of at most `width` characters."""
    line = harmless(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 3] + "..."


def is_awkward(markdown: str) -> bool:
    """Say whether this has nesting or open markers that stall or break Markdown renderers."""
    backticks = sum(map(len, set(re.findall("`+", markdown))))
    brackets = accumulate(re.findall(r"[][]", markdown), _still_open, initial=0)
    return max(backticks, *brackets) >= MAX_OPEN_MARKERS or bool(re.search(_DEEP, markdown))


def _still_open(count: int, bracket: str) -> int:
    return count + 1 if bracket == "[" else max(0, count - 1)
