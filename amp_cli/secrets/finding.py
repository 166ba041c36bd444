"""Finding secrets in a text or a file, and taking them out of a text.

`known` secrets are the workdir's own, by label. Any other is found by its shape.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from amp_cli.secrets.keys import KEY_PREFIX
from amp_cli.secrets.shapes import SHAPES, Span, shaped_secrets

REMOVED = "[secret removed]"
DISTINCTIVE_CHARS = 16  # a shorter secret could be part of an innocent word, so must stand alone
LONG_TEXT_CHARS = 256 * 1024  # from here on, RE2 saves more time than it takes to load
BLOCK_BYTES = 1024 * 1024
OVERLAP_BYTES = 16 * 1024  # more than any shape needs, so none hides between two blocks
BEFORE_BYTES, AFTER_BYTES = 48, 512  # what a closer look takes in around a match of the sieve
KNOWN_CHARS = 200  # a longer secret is known by its start


def find_secret(text: str, known: Mapping[str, str]) -> str | None:
    """Describe a secret in `text` and give its line, or return None. The secret is not quoted."""
    if len(text) > LONG_TEXT_CHARS:
        return find_secret_in_file(text.encode(errors="replace"), known)
    span = next(_spans(text, known), None)
    return span and _describe(span, text.count("\n", 0, span.start))


def find_secret_in_file(file: Path | bytes, known: Mapping[str, str]) -> str | None:
    """Do as `find_secret` for any bytes, in bounded memory. Archives are not unpacked."""
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as stream:
        size = stream.seek(0, io.SEEK_END)
        # One character a byte, in the data and in the secrets alike.
        known = {label: v.encode(errors="replace").decode("latin-1") for label, v in known.items()}
        sieve = _sieve(tuple(known.values()))
        offset, data = 0, b""
        for block in _blocks(stream):
            offset += max(len(data) - OVERLAP_BYTES, 0)
            data = data[-OVERLAP_BYTES:] + block
            # What touches an edge may be cut, and is whole in the block before or after.
            first = BEFORE_BYTES if offset else 0
            last = len(data) - (OVERLAP_BYTES // 2 if stream.tell() < size else 0)
            for span in _sifted(sieve, data, known, first, last):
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
        spans = _sifted(_sieve(()), text.encode("ascii", "replace"), {}, 0, len(text))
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


def _spans(text: str, known: Mapping[str, str]) -> Iterator[Span]:
    squeezed = "".join(text.split()) if known else ""  # a wrapped key is still the key
    for label, value in known.items():
        if (core := _core(value)) and core in squeezed:
            spaced = r"\s*".join(map(re.escape, core))
            pattern = spaced if len(core) >= DISTINCTIVE_CHARS else _standing_alone(value)
            yield from (Span(*found.span(), label) for found in re.finditer(pattern, text))
    yield from shaped_secrets(text)


def _core(value: str) -> str:
    return "".join(value.removeprefix(KEY_PREFIX).split())[:KNOWN_CHARS]


def _standing_alone(value: str) -> str:
    before = r"(?:(?<![0-9A-Za-z])|(?<=\\[nrt]))" if value[:1].isalnum() else ""
    return before + re.escape(value) + ("(?![0-9A-Za-z])" if value[-1:].isalnum() else "")


@lru_cache(maxsize=4)
def _sieve(values: tuple[str, ...]) -> Any:
    """Return one automaton that finds, in a single pass, each place that deserves a closer look."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.encoding, options.never_capture = re2.Options.Encoding.LATIN1, True
    options.max_mem = 16 * 1024 * 1024
    patterns = [shape.pattern for shape in SHAPES]
    for core in filter(None, map(_core, values)):
        patterns.append(r"[\s\x85\xa0]*".join(f"\\x{ord(char):02x}" for char in core[:24]))
    return re2.compile("|".join(patterns).encode(), options)


def _sifted(
    sieve: Any, data: bytes, known: Mapping[str, str], first: int, last: int
) -> Iterator[Span]:
    """Yield the secrets that start between `first` and `last`, looking only near the matches."""
    found = sieve.search(data, first)
    while found and found.start() < last:
        start, end = found.span()
        while (found := sieve.search(data, end)) and found.start() < min(end + AFTER_BYTES, last):
            end = found.end()
        base = max(start - BEFORE_BYTES, 0)
        for span in _spans(data[base : end + AFTER_BYTES].decode("latin-1"), known):
            if start <= base + span.start < end:
                yield Span(base + span.start, base + span.end, span.what)


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    is_wide = not json.detect_encoding(stream.read(4)).startswith("utf-8")
    stream.seek(0)
    while block := stream.read(BLOCK_BYTES):
        yield block.replace(b"\0", b"") if is_wide else block  # which leaves UTF-16's ASCII


def _lines_before(stream: BinaryIO, offset: int) -> int:
    lines = 0
    for block in _blocks(stream):
        lines += block.count(b"\n", 0, offset)
        if (offset := offset - len(block)) <= 0:
            break
    return lines
