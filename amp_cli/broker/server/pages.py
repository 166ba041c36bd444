"""The console's static files. None of them depends on who asks, or on the token in the URL."""

from collections.abc import Mapping
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

_FOLDER = Path(__file__).parent.parent / "console"

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "x-robots-tag": "noindex",
}

_files = StaticFiles(directory=_FOLDER, check_dir=False)


async def _index(request: Request) -> Response:
    return await _files.get_response("index.html", request.scope)


async def _invite(request: Request) -> Response:
    return await _files.get_response("invite.html", request.scope)


async def _asset(request: Request) -> Response:
    return await _files.get_response(request.path_params["name"], request.scope)


async def _unknown(request: Request, error: Exception) -> Response:
    if is_visit(request.headers):
        return RedirectResponse("/", 303)
    return PlainTextResponse("Not Found", 404)


_app = Starlette(
    routes=[
        Route("/", _index),
        Route("/j/{token}", _invite),
        Route("/console/{name:path}", _asset),
    ],
    exception_handlers={404: _unknown},
)


def is_visit(headers: Mapping[str, str]) -> bool:
    """Say whether a browser wants a page. One that guessed, say `/login`, gets the console."""
    return headers.get("accept", "").startswith("text/html,")


def is_page(path: str) -> bool:
    """Say whether this path is the console's rather than the protocol's."""
    return path == "/" or path.startswith(("/j/", "/console/"))


async def serve_page(scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request for a page or one of its assets."""

    async def send_guarded(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(_HEADERS)
        await send(message)

    await _app(scope, receive, send_guarded)
