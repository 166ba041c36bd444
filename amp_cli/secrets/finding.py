"""Finding secrets in a text or a file, and taking them out of a text.

`known` secrets are the workdir's own, by label. Any other is found by its shape.
"""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from amp_cli.secrets.keys import KEY_PREFIX
from amp_cli.secrets.shapes import SHAPES, Span, shaped_secrets

REMOVED = "[secret removed]"
DISTINCTIVE_CHARS = 16  # a shorter secret could be part of an innocent word, so must stand alone
LONG_TEXT_CHARS = 32 * 1024  # from here on, RE2 is worth the time that it takes to load
BLOCK_BYTES = 1024 * 1024
OVERLAP_BYTES = 32 * 1024  # so that no secret hides between two blocks
LEAD_BYTES = 1024  # more than any shape looks at before its cue
KNOWN_CHARS = 200  # a longer secret is known by its end, as many begin alike


def find_secret(text: str, known: Mapping[str, str]) -> str | None:
    """Describe a secret in `text` and give its line, or return None. The secret is not quoted."""
    if len(text) > LONG_TEXT_CHARS:
        return find_secret_in_file(text.encode(errors="replace"), known)
    span = next(chain(_known_secrets(text, known), shaped_secrets(text)), None)
    return span and _describe(span, text.count("\n", 0, span.start))


def find_secret_in_file(file: Path | bytes, known: Mapping[str, str]) -> str | None:
    """Do as `find_secret` for any bytes, in bounded memory. Archives are not unpacked."""
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream:
        size = stream.seek(0, io.SEEK_END)
        # One character a byte, in the data and in the secrets alike.
        known = {label: v.encode(errors="replace").decode("latin-1") for label, v in known.items()}
        offset, data = 0, b""
        for block in _blocks(stream):
            offset += max(len(data) - OVERLAP_BYTES, 0)
            data = data[-OVERLAP_BYTES:] + block
            # What touches an edge may be cut, and is whole in the block before or after.
            first = LEAD_BYTES if offset else 0
            last = len(data) - (OVERLAP_BYTES // 2 if stream.tell() < size else 0)
            for span in _sifted(data, known, first, last):
                return _describe(span, _lines_before(stream, offset + span.start))
    return None


def redact(text: str, secrets: Iterable[str]) -> str:
    """Replace each of these secrets in `text` with a notice."""
    # Longest first, or a secret that holds another would be left in part.
    for secret in sorted((s for s in secrets if s and s in text), key=len, reverse=True):
        if len(secret) < DISTINCTIVE_CHARS:
            text = re.sub(_standing_alone(secret), REMOVED, text)
        else:
            text = text.replace(secret, REMOVED)
    return text


def remove_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace these secrets, and whatever is shaped like one, with a notice."""
    text = redact(text, secrets)
    if len(text) > LONG_TEXT_CHARS:  # one byte a character, so that the places agree
        spans = _sifted(text.encode("ascii", "replace"), {}, 0, len(text))
    else:
        spans = shaped_secrets(text)
    pieces, done = [], 0
    for start, end, _ in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REMOVED]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _describe(span: Span, lines_before: int) -> str:
    return f"{span.what}, on its line {lines_before + 1}"


def _known_secrets(text: str, known: Mapping[str, str]) -> Iterator[Span]:
    squeezed = "".join(text.split()) if known else ""
    for label, value in known.items():
        if (core := _core(value)) and core in squeezed:
            yield from (Span(*found.span(), label) for found in re.finditer(_pattern(value), text))


def _pattern(value: str) -> str:
    if len(core := _core(value)) < DISTINCTIVE_CHARS:
        return _standing_alone(value.strip())
    return r"\s*".join(map(re.escape, core))  # a wrapped key is still the key


def _core(value: str) -> str:
    return "".join(value.removeprefix(KEY_PREFIX).split())[-KNOWN_CHARS:]


def _standing_alone(value: str) -> str:
    before = r"(?:(?<![0-9A-Za-z])|(?<=\\[nrt]))" if value[:1].isalnum() else ""
    return before + re.escape(value) + ("(?![0-9A-Za-z])" if value[-1:].isalnum() else "")


@lru_cache(maxsize=4)
def _sieve(values: tuple[str, ...]) -> tuple[Any, Any]:
    """Return automata that find the next cue of any secret, and say whose cues stand there."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.encoding, options.never_capture = re2.Options.Encoding.LATIN1, True
    options.max_mem, options.log_errors = 16 * 1024 * 1024, False
    starts = ((f"\\x{ord(char):02x}" for char in _core(value)[:12]) for value in values)
    cues = [r"[\s\x85\xa0]*".join(start) for start in starts]
    cues += [shape.cue or shape.pattern for shape in SHAPES]
    which = re2.Set.MatchSet(options)
    for cue in cues:
        which.Add(cue.encode())
    which.Compile()
    return re2.compile("|".join(cues).encode(), options), which


def _sifted(data: bytes, known: Mapping[str, str], first: int, last: int) -> Iterator[Span]:
    """Yield the secrets whose cues start between `first` and `last`."""
    ours = [(label, value) for label, value in known.items() if _core(value)]
    cues, which = _sieve(tuple(value for _, value in ours))
    text, ends = "", dict.fromkeys(SHAPES, 0)
    while (cue := cues.search(data, first)) and (start := cue.start()) < last:
        text = text or data.decode("latin-1")
        for index in sorted(which.Match(data[start : cue.end() + LEAD_BYTES]) or ()):
            if index < len(ours):
                if found := re.compile(_pattern(ours[index][1])).match(text, start):
                    yield Span(*found.span(), ours[index][0])
                continue
            shape = SHAPES[index - len(ours)]
            if start >= ends[shape] and (found := shape.match_at_cue(text, start)):
                ends[shape] = found.end()  # nothing is judged twice, so the time stays linear
                if shape.confirm(found):
                    yield shape.span(found)
        first = start + 1


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    decode = codecs.getincrementaldecoder(encoding)("replace").decode
    while block := stream.read(BLOCK_BYTES):
        if encoding in ("utf-16", "utf-32"):  # it has a byte order mark
            yield decode(block).encode()
        else:  # without one it may be any binary file, so ASCII must be seen in either width
            yield block if encoding.startswith("utf-8") else block.translate(None, b"\0")


def _lines_before(stream: BinaryIO, offset: int) -> int:
    lines = 0
    for block in _blocks(stream):
        lines += block.count(b"\n", 0, offset)
        if (offset := offset - len(block)) <= 0:
            break
    return lines
