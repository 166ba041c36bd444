"""The routes that upload and download a channel's files."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from amp_cli.broker.errors import InvalidField, RequestRefused
from amp_cli.broker.http import Request, Response, refuse, reply
from amp_cli.broker.records import ChannelState
from amp_cli.broker.routes.channels import Who, caller_of
from amp_cli.broker.routes.operator import owner_of
from amp_cli.broker.services import Services
from amp_cli.protocol import wire

_SHA256 = re.compile(r"[0-9a-f]{64}")
_RANGE = re.compile(r"bytes=(?:([0-9]{1,18})-([0-9]{1,18})?|-([0-9]{1,18}))")

# A peer chose these bytes, so no browser may show or run them on the console's origin.
DOWNLOAD_HEADERS = (
    ("content-disposition", "attachment"),
    ("content-security-policy", "sandbox; default-src 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("accept-ranges", "bytes"),
)


class _Part(Struct, frozen=True, kw_only=True):
    agent_id: str
    offset: Annotated[int, Meta(ge=0)] = 0
    size: Annotated[int, Meta(ge=0)] | None = None


def upload(broker: Services, request: Request, token: str, digest: str) -> Response:
    """Take one slice of the body. The adapter calls again with the next, unless this refuses."""
    caller, part = caller_of(broker, request), request.parameters(_Part)
    if not _SHA256.fullmatch(digest):
        raise InvalidField("Name a file by its SHA-256, as 64 lowercase hex digits", "path")
    size, offset = _size(request, part), part.offset + request.body_offset
    if size > wire.MAX_FILE_BYTES:
        raise RequestRefused(
            413, wire.Code.FILE_TOO_LARGE, f"A file may have {wire.MAX_FILE_BYTES >> 20} MiB"
        )
    if offset + len(request.body) > size:
        raise InvalidField(f"This part goes past the size of {size} bytes", "query", "size")
    agent = broker.accounts.acting_as(caller, part.agent_id)
    file = broker.files.receive(agent, token, digest, size, offset, request.body)
    answer = wire.Uploaded(size=file.size, stored=file.stored, complete=bool(file.is_complete))
    return reply(answer, status=200 if file.is_complete else 202)


def _size(request: Request, part: _Part) -> int:
    if part.size is not None:
        return part.size
    if length := re.fullmatch(r"[0-9]{1,18}", request.headers.get("content-length", "")):
        return part.offset + int(length[0])
    raise InvalidField("Give the file's size, or a Content-Length", "query", "size")


def download(broker: Services, request: Request, token: str, digest: str) -> Response:
    caller = caller_of(broker, request)
    agent = broker.accounts.acting_as(caller, request.parameters(Who).agent_id)
    return _send(broker, request, broker.channels.as_member(agent, token)[0], digest)


def download_as_owner(broker: Services, request: Request, token: str, digest: str) -> Response:
    channel = broker.channels.as_owner(owner_of(broker, request), token)
    return _send(broker, request, channel, digest)


def _send(broker: Services, request: Request, channel: ChannelState, digest: str) -> Response:
    file = broker.files.find(channel, digest)
    headers = [*DOWNLOAD_HEADERS, ("etag", f'"{digest}"')]
    wanted = _range(request.headers.get("range", ""), file.size)
    start, end = wanted or (0, file.size)
    if wanted:
        if start >= end:
            refusal = RequestRefused(416, "wrong_range", f"The file has {file.size} bytes")
            return refuse(refusal, ("content-range", f"bytes */{file.size}"))
        headers.append(("content-range", f"bytes {start}-{end - 1}/{file.size}"))
    return Response(
        206 if wanted else 200,
        b"",
        (*headers, ("content-length", str(end - start))),
        more=broker.files.read(file, start, end),
        content_type=wire.FILE_TYPE,
    )


def _range(header: str, size: int) -> tuple[int, int] | None:
    """Return the start and end of one range. HTTP lets a server ignore any other form."""
    found = _RANGE.fullmatch(header)
    if found is None:
        return None
    first, last, suffix = found.groups()
    if suffix:
        return max(size - int(suffix), 0), size
    return int(first), min(int(last) + 1, size) if last else size
