"""Requests and answers, as both adapters hand them over and take them back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar
from urllib.parse import parse_qsl

import msgspec

from amp_cli.broker import limits
from amp_cli.broker.errors import InvalidField, RequestRefused

T = TypeVar("T")

_HEADERS = (("cache-control", "no-store"), ("x-content-type-options", "nosniff"))


@dataclass(slots=True)
class Request:
    """One HTTP request. The path is percent-decoded and header names are lowercase."""

    method: str
    path: str
    query: dict[str, str]
    headers: Mapping[str, str]
    body: bytes
    client: str = ""
    origin: str | None = None  # scheme and host as the client sees them; None if nobody else can
    json: object = None
    body_offset: int = 0  # how much of an upload's body came before this slice

    def move_on(self, body: bytes) -> None:
        """Go to the next slice of an upload."""
        self.body_offset += len(self.body)
        self.body = body

    def read_json(self) -> None:
        """Decode the body into `json`. Broken JSON is refused before anything else is checked."""
        if len(self.body) > limits.MAX_REQUEST_BYTES:
            raise RequestRefused(
                413, "too_large", f"A request may have {limits.MAX_REQUEST_BYTES} bytes"
            )
        if not self.body or not self._is_json():
            return
        try:
            self.json = msgspec.json.decode(self.body.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise RequestRefused(400, "invalid", "The body is not UTF-8") from error
        except msgspec.DecodeError as error:
            raise InvalidField(str(error), "body") from error
        except RecursionError as error:
            raise InvalidField("The JSON is nested too deeply", "body") from error

    def fields(self, shape: type[T]) -> T:
        """Return the JSON body in this shape. No body counts as an empty object."""
        if self.body and not self._is_json():
            raise InvalidField("Send JSON with Content-Type: application/json", "body")
        return _convert({} if self.json is None else self.json, shape, "body")

    def parameters(self, shape: type[T]) -> T:
        """Return the query in this shape."""
        return _convert(self.query, shape, "query")

    def _is_json(self) -> bool:
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        return kind == "application/json" or kind.endswith("+json")


def parse_query(query: bytes) -> dict[str, str]:
    """Decode a query string. The last of a repeated name wins."""
    return dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)) if query else {}


def _convert(value: object, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidField(str(error), where) from error


class Response(msgspec.Struct, frozen=True):
    """One HTTP response. A long body goes on in `more`, where each step may read the database."""

    status: int
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()
    more: Iterator[bytes] | None = None
    content_type: str = "application/json"

    def all_headers(self) -> list[tuple[str, str]]:
        """Return its own headers, and those of every answer."""
        return [("content-type", self.content_type), *_HEADERS, *self.headers]


class Hold(msgspec.Struct, frozen=True):
    """A poll with nothing to say yet.

    The adapter calls `look(False)` whenever the channel may have changed, until that gives a
    Response. After `seconds` it calls `look(True)`, which always does.
    """

    channel_id: str
    seconds: float
    look: Callable[[bool], "Response | Hold"]


def reply(value: object, *headers: tuple[str, str], status: int = 200) -> Response:
    """Answer with this value as JSON."""
    return Response(status, msgspec.json.encode(value), headers)


def reply_with_list(
    value: object, parts: Iterator[Sequence[object]], count: int | None = None
) -> Response:
    """Answer with this value, and fill the last empty list in it from `parts` as it is sent.

    So no answer is ever in memory whole. `count` items in the first part show that it is the last.
    """
    head, _, tail = msgspec.json.encode(value).rpartition(b"[]")
    parts = filter(None, parts)
    first = next(parts, ())
    if not first or len(first) == count:
        return Response(200, head + msgspec.json.encode(first) + tail)
    rest = (b"," + msgspec.json.encode(part)[1:-1] for part in parts)
    return Response(200, head + msgspec.json.encode(first)[:-1], more=chain(rest, [b"]" + tail]))


def refuse(refusal: RequestRefused, *headers: tuple[str, str]) -> Response:
    """Answer with an error in the stock broker's shapes. Unlike it, never echo the input."""
    body: dict[str, object] = {"detail": refusal.message, "code": refusal.code}
    if isinstance(refusal, InvalidField):
        body["detail"] = [{"type": "value_error", "loc": refusal.where, "msg": refusal.message}]
        body["limit"] = refusal.limit
    if refusal.retry_after_seconds:
        headers += (("retry-after", str(refusal.retry_after_seconds)),)
    return reply(body, *headers, status=refusal.status)
