"""The route table. A handler checks the caller, then the input, and calls a service."""

from collections.abc import Callable
from enum import Enum
from re import Pattern, compile
from typing import NamedTuple

from amp_cli.broker.exchange import Hold, Response
from amp_cli.broker.routes import agents, channels, operator


class Work(Enum):
    """What a handler does, so that a server can decide where to run it."""

    READ = "read"
    WRITE = "write"
    SLOW = "slow"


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


ROUTES = (
    _route("poll", "GET /channels/*/messages", channels.poll),
    _route("post", "POST /channels/*/messages", channels.post),
    _route("create", "POST /channels", channels.create),
    _route("join", "POST /channels/*/join", channels.join),
    _route("guest", "POST /channels/*/guests", channels.guest),
    _route("channel", "GET /channels/*", channels.show),
    _route("close", "POST /channels/*/close", channels.close),
    _route("admin_list", "GET /admin/channels", operator.list_channels),
    _route("admin_poll", "GET /admin/channels/*", operator.poll),
    _route("admin_close", "POST /admin/channels/*/close", operator.close),
    _route("admin_continue", "POST /admin/channels/*/continue", operator.reopen),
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
