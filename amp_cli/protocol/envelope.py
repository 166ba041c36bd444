"""Between a message and the one body that a broker carries. Nothing else knows both forms.

A short text with no files travels as it is. Anything else begins with lines that a person can read,
one for each file, then a blank line and the text. docs/protocol.md gives the format.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from amp_cli.errors import TooLarge
from amp_cli.protocol import markers
from amp_cli.protocol.text import is_awkward
from amp_cli.protocol.transcript import Attachment, Carriage, Message
from amp_cli.protocol.wire import MAX_BODY_BYTES, MAX_FILE_BYTES, MAX_FILES, StoredMessage

MAX_TEXT_BYTES = 1 << 20
MAX_INSIDE_BYTES = 2 << 20  # of all that one body holds, unpacked
TEXT_NAME = "message.md"

_START = "[amp "
_PLAIN, _PACKED = "in the block below", "in the block below; unpack it with base64 -d | xz -d"
_FILE = (
    r'\[amp (file|result|long message) ("(?:[^"\\]|\\.){1,1000}"), (\d{1,10}) bytes(?:'
    r": GET /channels/\{token\}/files/([0-9a-f]{64})\?agent_id=\{id\}"
    rf"|, sha256 ([0-9a-f]{{64}}): ({_PLAIN}|{re.escape(_PACKED)}))\]"
)
_RECEIPT = r"\[amp has read the result with sha256 ([0-9a-f]{64})\]"
_RESENT = r"\[amp may deliver this answer to message (\d{1,10}) twice\]"
_NOTHING = "[amp message]"  # shields a text that itself begins like an envelope


class DoesNotFit(TooLarge):
    """The broker stores no files, and the message is too large for one post even when packed."""

    hint = "Send less, or use a direct chat or amp's own broker, which carry files of 100 MiB."
    cli_hint = (
        "Send less, or begin a chat with `amp startchat --direct`, which carries files of 100 MiB."
    )


class Parcel(Struct, frozen=True):
    """What a body stands for. While `text_file` is set, the text is that file's content."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    carriage: Carriage = field(default_factory=Carriage)
    text_file: Attachment | None = None
    inside: Mapping[str, bytes] = field(default_factory=dict)  # by sha256; the rest is the broker's

    @property
    def files(self) -> tuple[Attachment, ...]:
        """Every file that must arrive before this is a message."""
        return (*filter(None, [self.text_file]), *self.attachments)

    def with_text(self, data: bytes) -> "Parcel":
        """Return this with the content of its `text_file`."""
        return replace(self, text=data.decode(errors="replace"), text_file=None)

    def as_message(self, stored: StoredMessage, *, seat: int, mine: bool) -> Message:
        """Return the message. If its text was not fetched, the line that names it stands in."""
        text = stored.body.partition("\n")[0] if self.text_file else self.text
        when, files = stored.created_at, self.attachments
        return Message(stored.seq, stored.from_agent, mine, text, seat, when, files, self.carriage)


def seal(parcel: Parcel, *, stores_files: bool) -> tuple[str, Parcel]:
    """Return the body that carries a parcel, and the parcel with `text_file` set if it needs one.

    For a broker that stores no files, `parcel.inside` must have the content of each attachment.
    """
    for form in _forms(parcel, stores_files):
        body = _write(*form)
        if len(body.encode()) <= MAX_BODY_BYTES:
            return body, form[0]
    raise too_large_for_one_post(len(parcel.text.encode()) + sum(f.size for f in parcel.files))


def too_large_for_one_post(size: int) -> DoesNotFit:
    """Return the refusal for a message of this many bytes, on a broker that stores no files."""
    return DoesNotFit(
        f"This broker stores no files, and the message's {size:,} bytes do not fit in one post "
        f"of {MAX_BODY_BYTES:,}, even when packed."
    )


def unseal(body: str, *, stores_files: bool) -> Parcel:
    """Return what a body stands for. One that is no valid envelope is plain text."""
    if not body.startswith(_START):
        return Parcel(body)
    try:
        return _read(body, stores_files)
    except ValueError:
        return Parcel(body)


def _forms(parcel: Parcel, stores_files: bool) -> Iterator[tuple[Parcel, bool]]:
    """Yield each way to carry a parcel, the most readable first, and whether it is packed."""
    data = parcel.text.encode()
    if len(data) <= MAX_BODY_BYTES:
        yield parcel, False
        if parcel.inside:
            yield parcel, True
        if parcel.carriage.resent_after is not None and not parcel.attachments:
            yield replace(parcel, carriage=Carriage(receipt=parcel.carriage.receipt)), False
    file = Attachment(TEXT_NAME, len(data), hashlib.sha256(data).hexdigest())
    inside = {} if stores_files else {**parcel.inside, file.sha256: data}
    yield replace(parcel, text_file=file, inside=inside), True


def _write(parcel: Parcel, pack: bool) -> str:
    lines, text = [], parcel.text
    for file in parcel.files:
        kind = "long message" if file is parcel.text_file else "file"
        name = json.dumps(file.name, ensure_ascii=False)
        head = f"[amp {'result' if file.is_result else kind} {name}, {file.size} bytes"
        if (data := parcel.inside.get(file.sha256)) is None:
            lines.append(f"{head}: GET /channels/{{token}}/files/{file.sha256}?agent_id={{id}}]")
        else:
            plain = None if pack else as_plain_text(data)
            how, content = (_PACKED, _pack(data)) if plain is None else (_PLAIN, plain)
            lines += [
                f"{head}, sha256 {file.sha256}: {how}]",
                markers.fenced("file", content + "\n"),
            ]
    if receipt := parcel.carriage.receipt:
        lines.append(f"[amp has read the result with sha256 {receipt}]")
    if (seq := parcel.carriage.resent_after) is not None:
        lines.append(f"[amp may deliver this answer to message {seq} twice]")
    if parcel.text_file:  # no part of the text, but a peer that cannot fetch it must see it agree
        text = markers.AGREE if markers.read(text).agrees else ""
    if not lines and not text.startswith(_START):
        return text
    return "\n".join(lines or [_NOTHING]) + (f"\n\n{text}" if text else "")


def as_plain_text(data: bytes) -> str | None:
    """Return bytes as text, if any broker would carry and show it unchanged."""
    text = data.decode(errors="replace") if len(data) < MAX_BODY_BYTES else "\0"
    return None if "\0" in text or "\ufffd" in text or is_awkward(text) else text


def _read(body: str, stores_files: bool) -> Parcel:
    files: list[Attachment] = []
    inside: dict[str, bytes] = {}
    text_file, receipt, resent_after, room, rest = None, None, None, MAX_INSIDE_BYTES, body
    while rest and not rest.startswith("\n"):
        line, _, rest = rest.partition("\n")
        if found := re.fullmatch(_FILE, line):
            kind, name, size, how = found[1], json.loads(found[2]), int(found[3]), found[6]
            file = Attachment(name, size, found[4] or found[5], is_result=kind == "result")
            name.encode()  # refuses half of a surrogate pair
            _require(size <= (room if how else MAX_FILE_BYTES) and bool(how or stores_files))
            if how:
                inside[file.sha256], rest = _read_block(rest, file, packed=how == _PACKED)
                room -= size
            if kind == "long message":
                _require(text_file is None and not files and size <= MAX_TEXT_BYTES)
                text_file = file
            else:
                files.append(file)
        elif found := re.fullmatch(_RECEIPT, line):
            receipt = found[1]
        elif found := re.fullmatch(_RESENT, line):
            resent_after = int(found[1])
        else:
            _require(line == _NOTHING)
    # A long message has no other text, which a person might see and the agent not.
    _require(len(files) <= MAX_FILES and (not text_file or rest[1:] in ("", markers.AGREE)))
    carriage = Carriage(text_file is not None, receipt, resent_after)
    parcel = Parcel(rest[1:], tuple(files), carriage, text_file, inside)
    if text_file and text_file.sha256 in inside:
        return parcel.with_text(inside[text_file.sha256])
    return parcel


def _read_block(text: str, file: Attachment, *, packed: bool) -> tuple[bytes, str]:
    opening, _, text = text.partition("\n")
    content, closing, rest = text.partition(f"\n{opening.removesuffix('file')}")
    _require(opening.startswith("```") and bool(closing) and rest[:1] in ("", "\n"))
    data = _unpack(content, file.size) if packed else content.encode()
    _require(len(data) == file.size and hashlib.sha256(data).hexdigest() == file.sha256)
    return data, rest[1:]


def _pack(data: bytes) -> str:
    import base64
    import lzma

    tuned = {"id": lzma.FILTER_LZMA2, "dict_size": MAX_INSIDE_BYTES, "nice_len": 273, "pb": 0}
    return base64.b64encode(lzma.compress(data, check=lzma.CHECK_NONE, filters=[tuned])).decode()


def _unpack(text: str, size: int) -> bytes:
    import base64
    import lzma

    try:  # the limit on memory leaves room for what the xz command packs by default
        return lzma.LZMADecompressor(memlimit=16 << 20).decompress(base64.b64decode(text), size + 1)
    except lzma.LZMAError as error:
        raise ValueError(error) from error


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("not an envelope")
