"""Making other people's text safe to show."""

import re
from itertools import accumulate

# C0 and C1 controls but tab and newline, line and paragraph separators, direction marks and
# overrides, and surrogates, which no stream can encode.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"

MAX_NESTING = 30
MAX_OPEN_MARKERS = 200
_DEEP = rf"(?m)^(?:[ \t]*(?:>|[-*+][ \t]|\d{{1,9}}[.)][ \t])){{{MAX_NESTING}}}"


def harmless(text: str) -> str:
    """Spell out every character that could steer a terminal or reorder a line."""
    return re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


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
