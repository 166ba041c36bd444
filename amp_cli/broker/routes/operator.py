"""The routes that a person calls with a login. An agent's key opens none of them."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from amp_cli.broker import limits, views
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.http import Hold, Request, Response, reply, reply_with_list
from amp_cli.broker.routes.channels import CloseRequest, PollQuery, answer_or_hold, check_size
from amp_cli.broker.services import Services

_COOKIE = re.compile(r"(?:^|;)\s*session_token=([^;\s]*)")


class _Password(Struct, frozen=True):
    username: str
    password: str


class _Extension(Struct, frozen=True):
    extend_turns: Annotated[int, Meta(ge=1, le=100)] | None = None
    extend_minutes: Annotated[int, Meta(ge=1, le=1440)] | None = None


def _session_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    cookie = _COOKIE.search(request.headers.get("cookie", ""))
    if cookie and request.method != "GET":
        _refuse_other_sites(request)
    return cookie[1] if cookie else None


def _refuse_other_sites(request: Request) -> None:
    # SameSite cookies still travel from another port or subdomain, so ask the browser who sent
    # this. A request with neither header is not from a browser.
    if site := request.headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    else:
        hosts = (request.headers.get("host"), (request.origin or "").partition("://")[2])
        origin = request.headers.get("origin")
        ours = origin is None or (origin.partition("://")[2] or origin) in hosts
    if not ours:
        raise RequestRefused(403, "other_site", "This request came from another site")


def owner_of(broker: Services, request: Request) -> str:
    """Return who is logged in."""
    return broker.accounts.session_owner(_session_token(request))


def _cookie(request: Request, token: str, seconds: int) -> tuple[str, str]:
    secure = "; Secure" if (request.origin or "").startswith("https:") else ""
    attributes = f"Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"
    return "set-cookie", f"session_token={token}; {attributes}"


def log_in(broker: Services, request: Request) -> Response:
    _refuse_other_sites(request)
    login = request.fields(_Password)
    name = login.username.strip().lower()  # as every owner's is, whatever a phone made of it
    token = broker.accounts.log_in(name, login.password, request.client)
    if "origin" in request.headers and (replaced := _session_token(request)):
        # A browser has one cookie for all its tabs, so nobody could log the old one out later.
        broker.accounts.log_out(replaced)
    user = views.user(broker.accounts.owner(name))
    return reply({"token": token, "user": user}, _cookie(request, token, limits.SESSION_SECONDS))


def log_out(broker: Services, request: Request) -> Response:
    _refuse_other_sites(request)
    if token := _session_token(request):
        broker.accounts.log_out(token)
    return reply({"detail": "Logged out"}, _cookie(request, "", 0))


def me(broker: Services, request: Request) -> Response:
    return reply(views.user(broker.accounts.owner(owner_of(broker, request))))


def notices(broker: Services, request: Request) -> Response:
    listed = broker.notices.store.newest(owner_of(broker, request), read_too=True)
    return reply_with_list([], map(views.mail, broker.notices.store.load(listed)))


def list_channels(broker: Services, request: Request) -> Response:
    parts, presence = broker.channels.of_owner(owner_of(broker, request)), broker.channels.presence
    return reply_with_list([], ([views.channel(each, presence) for each in part] for part in parts))


def poll(broker: Services, request: Request, token: str) -> Response | Hold:
    owner, query = owner_of(broker, request), request.parameters(PollQuery)
    return answer_or_hold(
        broker.channels,
        query,
        broker.channels.as_owner(owner, token),
        lambda: broker.channels.as_owner(owner_of(broker, request), token),
    )


def close(broker: Services, request: Request, token: str) -> Response:
    owner, reason = owner_of(broker, request), request.fields(CloseRequest).reason
    check_size("reason", reason)
    channel = broker.channels.close_as_owner(owner, token, reason)
    return reply(views.channel(channel, broker.channels.presence))


def reopen(broker: Services, request: Request, token: str) -> Response:
    owner, more = owner_of(broker, request), request.fields(_Extension)
    channel = broker.channels.reopen(owner, token, more.extend_turns, more.extend_minutes)
    return reply(views.channel(channel, broker.channels.presence))
