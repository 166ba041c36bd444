"""Hiding the bundled additions, so that the fake can stand in for the stock broker."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from amp_cli.broker.app import Call
from amp_cli.broker.exchange import Response, reply

_ROUTES = {"guest", "notices"}
_PARAMETERS = {"wait", "seen_status", "seen_members", "html"}
_FIELDS_IN = {"max_turns", "ttl_seconds", "idempotency_key", "answers_seq", "close_reason"}
_FIELDS_OUT = {"invite_url", "idempotent", "guest", "last_polled_at", "read_seq", "channel_id"}


def answer_as_stock(call: Call, handle: Callable[[Call], Response]) -> Response:
    """Handle a call with the additions taken out of the request and of the answer."""
    if call.route.name in _ROUTES:
        return reply({"detail": "Not Found"}, status=404)
    request = call.request
    request.query = {name: v for name, v in request.query.items() if name not in _PARAMETERS}
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # the route refuses it
        request.body = _without(_FIELDS_IN, request.body)
    response = handle(call)
    return Response(response.status, _without(_FIELDS_OUT, response.body), response.headers)


def _without(names: set[str], json: bytes) -> bytes:
    def prune(value: object) -> object:
        if isinstance(value, dict):
            return {name: prune(inner) for name, inner in value.items() if name not in names}
        return [prune(inner) for inner in value] if isinstance(value, list) else value

    return msgspec.json.encode(prune(msgspec.json.decode(json)))
