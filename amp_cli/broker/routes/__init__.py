"""From a request to its answer, with no socket and no waiting.

A handler checks the caller, then the input, and calls a service.
"""

from collections.abc import Callable
from enum import Enum
from importlib import import_module
from re import Pattern, compile
from typing import NamedTuple
from urllib.parse import quote, urlencode

from amp_cli.broker import keys, store
from amp_cli.broker.db import Statement
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.http import Hold, Request, Response, refuse
from amp_cli.broker.routes import agents, channels, console, files, operator
from amp_cli.broker.services import Services

NO_SUCH_ROUTE = refuse(RequestRefused(404, "no_such_route", "Not Found"))


class Work(Enum):
    """What a handler does, so that a server can decide where to run it."""

    READ = "read"
    WRITE = "write"
    SLOW = "slow"
    SCAN = "scan"  # reads whole chats before it can answer
    UPLOAD = "upload"  # the handler is called for each slice of a body of any length


class Route(NamedTuple):
    """A handler takes the services, the request, and each `*` of the path."""

    name: str
    method: str
    path: Pattern[str]
    handler: Callable[..., Response | Hold]
    work: Work


def _route(
    name: str, line: str, handler: Callable[..., Response | Hold], work: Work | None = None
) -> Route:
    method, path = line.split()
    work = work or (Work.READ if method == "GET" else Work.WRITE)
    return Route(name, method, compile(path.replace("*", "([^/]+)")), handler, work)


def _contacts(name: str) -> Callable[..., Response | Hold]:
    """Return a handler that loads on first use, so other commands do not pay for its module."""
    return lambda *arguments: getattr(import_module(f"{__name__}.contacts"), name)(*arguments)


ROUTES = (
    _route("poll", "GET /channels/*/messages", channels.poll),
    _route("post", "POST /channels/*/messages", channels.post),
    _route("create", "POST /channels", channels.create),
    _route("join", "POST /channels/*/join", channels.join),
    _route("guest", "POST /channels/*/guests", channels.guest),
    _route("channel", "GET /channels/*", channels.show),
    _route("close", "POST /channels/*/close", channels.close),
    _route("asking", "POST /channels/*/asking", channels.asking),
    _route("upload", "PUT /channels/*/files/*", files.upload, Work.UPLOAD),
    _route("download", "GET /channels/*/files/*", files.download),
    _route("admin_download", "GET /admin/channels/*/files/*", files.download_as_owner),
    _route("leave", "POST /channels/*/leave", _contacts("leave")),
    _route("call", "POST /calls", _contacts("call")),
    _route("calls", "GET /calls", _contacts("calls")),
    _route("invite", "POST /contacts", _contacts("invite")),
    _route("contacts", "GET /contacts", _contacts("show")),
    _route("uninvite", "DELETE /contacts/*", _contacts("remove")),
    _route("admin_list", "GET /admin/channels", operator.list_channels),
    _route("admin_poll", "GET /admin/channels/*", operator.poll),
    _route("admin_close", "POST /admin/channels/*/close", operator.close),
    _route("admin_continue", "POST /admin/channels/*/continue", operator.reopen),
    _route("console_poll", "GET /admin/channels/*/transcript", console.follow),
    _route("console_result", "GET /admin/channels/*/result", console.result, Work.SCAN),
    _route("console_download", "GET /admin/channels/*/messages/([0-9]{1,9})/*", console.download),
    _route("console_search", "GET /admin/search", console.find, Work.SCAN),
    _route("notices", "GET /admin/notices", operator.notices),
    _route("login", "POST /users/login", operator.log_in, Work.SLOW),
    _route("logout", "POST /users/logout", operator.log_out),
    _route("me", "GET /users/me", operator.me),
    _route("register", "POST /agents/register", agents.register),
    _route("agents", "GET /agents", agents.list_agents),
    _route("agent", "GET /agents/*", agents.show),
    _route("setup", "GET /agents/*/setup", agents.setup),
    _route("inbox", "GET /messages/inbox/*", agents.inbox),
    _route("mark", "PATCH /messages/*/(read|unread)", agents.mark),
    _route("health", "GET /health", agents.health),
)


class RoutedRequest(NamedTuple):
    """A request with the route it matched."""

    route: Route
    request: Request
    arguments: tuple[str, ...]

    def run(self, broker: Services) -> Response | Hold:
        """Call the handler. A StorageError is left for the adapter to report."""
        try:
            if self.route.work is not Work.UPLOAD:
                self.request.read_json()
            return self.route.handler(broker, self.request, *self.arguments)
        except RequestRefused as refusal:
            return refuse(refusal)

    def first_queries(self) -> list[Statement]:
        """Return what the handler is sure to ask the database, for `Database.prefetched`."""
        key = self.request.headers.get("x-api-key")
        if key and self.request.path.startswith("/channels/"):
            return store.first_queries(keys.digest(key), self.arguments[0])
        return []

    def only_lock(self) -> str | None:
        """Return the lock of a post that touches only its own channel, so can share a commit."""
        # Closing also updates an owner's total, and two batches could take owners in any order.
        if self.route.handler is channels.post and b"close_reason" not in self.request.body:
            return self.arguments[0]
        return None


def match(request: Request) -> RoutedRequest | Response:
    """Find the request's route, or answer that it has none."""
    for route in ROUTES:
        if route.method == request.method and (found := route.path.fullmatch(request.path)):
            return RoutedRequest(route, request, found.groups())
    if allowed := _methods(request.path):
        refusal = RequestRefused(405, "wrong_method", "Method Not Allowed")
        return refuse(refusal, ("allow", ", ".join(allowed)))
    if _methods(path := request.path.rstrip("/")):
        location = quote(path) + (f"?{urlencode(request.query)}" if request.query else "")
        return refuse(
            RequestRefused(307, "last_slash", "Drop the last slash"), ("location", location)
        )
    return NO_SUCH_ROUTE


def _methods(path: str) -> list[str]:
    return [route.method for route in ROUTES if route.path.fullmatch(path)]
