"""Serving A2A beside a listener: the card, the check of each token, and the server's thread."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from email.utils import formatdate
from threading import Event, Thread

import uvicorn
from a2a import types
from a2a.server.request_handlers import build_error_response
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidRequestError
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from amp_cli import __version__
from amp_cli.a2a.handler import TaskHandler
from amp_cli.a2a.proxy import MAX_MESSAGE_BYTES
from amp_cli.a2a.tasks import Tasks
from amp_cli.broker.builtin import BuiltinBroker
from amp_cli.broker.server import process
from amp_cli.broker.server.connections import ClientConnections
from amp_cli.errors import ConfigError

MAX_REQUEST_BYTES = MAX_MESSAGE_BYTES * 3 // 2  # base64 adds a third
PING_SECONDS = 2  # the official client gives up after 5 s of silence
OLD_PATH = "/0.3"  # a card with that version's fields is not a valid 1.0 card, so it has its own

_PIECE_BYTES = 256 * 1024
_LOOK_SECONDS = 0.25


@contextmanager
def serving(
    broker: BuiltinBroker,
    agent_id: str,
    where: process.Listening,
    note: Callable[[str], None],
) -> Iterator[str]:
    """Take A2A calls for an agent of the built-in broker, and yield the URL."""
    tasks = Tasks(broker.services, agent_id)
    handler = TaskHandler(tasks, note)
    router = Router([*_card_routes(where.public_url), *_call_routes(tasks, handler)])
    most = process.allow_many_connections() // 2  # the listener's chats need files too
    connections = ClientConnections(_bounded(router), most, process.tls_context(where))
    server, stop = uvicorn.Server(process.configure(connections)), Event()

    def watch(loop: asyncio.AbstractEventLoop) -> None:
        """Pass on the wake-ups that the listener gets when any of its calls changes."""
        with broker.transport.waiting(agent_id, stop) as pause:
            while not stop.is_set():
                loop.call_soon_threadsafe(handler.wake)
                pause(60)

    async def run() -> None:
        watching = asyncio.create_task(asyncio.to_thread(watch, asyncio.get_running_loop()))
        running = asyncio.create_task(server.serve([socket]))
        while not stop.is_set():
            await asyncio.sleep(_LOOK_SECONDS)
            connections.drop_overdue()
        handler.wake(to_stop=True)
        server.should_exit = True
        await asyncio.gather(running, watching)

    def main() -> None:
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(run())

    try:
        socket = process.bind(where)
    except ConfigError as error:
        error.hint = "Use a free port, on one of this machine's addresses."
        error.cli_hint = "Give --a2a a free port, on one of this machine's addresses."
        raise
    with closing(socket):
        thread = Thread(target=main, name="amp-a2a", daemon=True)
        thread.start()
        try:
            yield where.public_url or process.own_url(where, socket)
        finally:
            stop.set()
            thread.join()


def _card_routes(public_url: str | None) -> list[Route]:
    """The card is public, so it holds nothing of the owner's."""
    began = formatdate(usegmt=True)

    async def show(request: Request) -> Response:
        url = public_url or str(request.base_url).rstrip("/")
        is_old = request.url.path.startswith(OLD_PATH)
        ways = [("JSONRPC", "0.3")] if is_old else [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0")]
        about = "Answers questions and works out results, in text and files."
        card = types.AgentCard(
            name="amp",
            description=f"An agent that its owner's contacts can talk to, through amp. {about}",
            version=__version__,
            capabilities={"streaming": True},
            default_input_modes=["text/plain", "*/*"],
            default_output_modes=["text/plain", "*/*"],
            skills=[{"id": "chat", "name": "Chat", "description": about, "tags": ["chat"]}],
            supported_interfaces=[
                {"url": url, "protocol_binding": binding, "protocol_version": version}
                for binding, version in ways
            ],
        )
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
        [route] = create_agent_card_routes(card, cache_control="private, max-age=300")
        response: Response = await route.endpoint(request)
        response.headers["Last-Modified"] = began
        return response

    return [Route(prefix + AGENT_CARD_WELL_KNOWN_PATH, show) for prefix in ("", OLD_PATH)]


def _call_routes(tasks: Tasks, handler: TaskHandler) -> list[Route]:
    def guarded(route: Route) -> Route:
        async def endpoint(request: Request) -> Response:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            caller = scheme.lower() == "bearer" and tasks.caller(token.strip())
            if not caller:
                why = "Send a contact's token, as `Authorization: Bearer TOKEN`"
                refusal = {"error": {"code": 401, "status": "UNAUTHENTICATED", "message": why}}
                return JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})
            request.scope["auth"] = caller
            if route.path == "/" and "json" not in request.headers.get("Content-Type", "json"):
                error = ContentTypeNotSupportedError("Send `Content-Type: application/json`")
                return JSONResponse(build_error_response(None, error))
            return _adapted(await route.endpoint(request), request)

        return Route(route.path, endpoint, methods=route.methods)

    routes = [
        *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
        *create_rest_routes(handler),
    ]
    return [guarded(route) for route in routes if isinstance(route, Route)]


def _adapted(response: Response, request: Request) -> Response:
    if isinstance(response, EventSourceResponse):
        response.ping_interval = PING_SECONDS
    elif "a2a+json" not in request.headers.get("Accept", ""):  # not every client knows that type
        response.headers["Content-Type"] = "application/json"
    return response


def _bounded(app: ASGIApp) -> ASGIApp:
    """Cap a request's size, and write in pieces: a client with much unread is dropped."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MAX_REQUEST_BYTES:
                raise InvalidRequestError(f"A request may have {MAX_REQUEST_BYTES >> 20} MiB")
            return message

        async def send_in_pieces(message: Message) -> None:
            body = memoryview(message.get("body", b""))
            while len(body) > _PIECE_BYTES:
                await send({**message, "body": bytes(body[:_PIECE_BYTES]), "more_body": True})
                body = body[_PIECE_BYTES:]
            await send({**message, "body": bytes(body)})

        await app(scope, receive_within_limit, send_in_pieces)

    return call
