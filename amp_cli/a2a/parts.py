"""Between a message's content and A2A's parts."""

import json
import mimetypes
from collections.abc import Iterable

from a2a.types import Part
from google.protobuf.json_format import MessageToDict

from amp_cli.a2a.proxy import Content, File
from amp_cli.protocol import markers
from amp_cli.protocol.text import one_line
from amp_cli.protocol.wire import FILE_TYPE

# Keys in `metadata`.
CLOSE_REASON = "amp/closeReason"  # of a message or task: the chat has ended
_IS_RESULT = "amp/result"  # of a file: it is proposed as the result
_IS_THOUGHT = "adk_thought"  # Google's ADK sends its model's reasoning beside the answer


def to_parts(content: Content) -> list[Part]:
    """Return the text, and then each file."""
    parts = [Part(text=content.text)] if content.text else []
    for file in content.files:
        media_type, packing = mimetypes.guess_type(file.name)
        part = Part(raw=file.data, filename=file.name)
        part.media_type = media_type if media_type and not packing else FILE_TYPE
        if file.is_result:
            part.metadata[_IS_RESULT] = True
        parts.append(part)
    return parts


def to_content(parts: Iterable[Part], between: str = "\n") -> Content:
    """Return what parts hold, with `between` where text follows text. No URL is fetched."""
    text: list[str] = []
    files, was_plain = [], False
    for part in parts:
        is_thought = _IS_THOUGHT in part.metadata and part.metadata[_IS_THOUGHT]
        kind = None if is_thought else part.WhichOneof("content")
        if kind == "raw":
            name = part.filename or f"file{mimetypes.guess_extension(part.media_type) or ''}"
            files.append(File(name, part.raw, _IS_RESULT in part.metadata))
        elif kind:
            if text:
                text.append(between if was_plain and kind == "text" else "\n\n")
            text.append(_as_text(part, kind))
            was_plain = kind == "text"
    return Content("".join(text), tuple(files))


def _as_text(part: Part, kind: str) -> str:
    if kind == "data":
        data = json.dumps(MessageToDict(part.data), ensure_ascii=False, sort_keys=True)
        return markers.fenced("json", data + "\n")
    if kind == "url":
        what = one_line(part.filename) or "a file"
        return f"[A link to {what}, which amp did not fetch: {one_line(part.url, 4000)}]"
    return part.text
