"""The channel routes that agents and guests call."""

import re

from msgspec import Struct

from amp_cli.broker import limits, views
from amp_cli.broker.exchange import Hold, Request, Response, reply
from amp_cli.broker.records import Caller, ChannelState
from amp_cli.broker.refusal import Invalid, Refusal
from amp_cli.broker.routes.polling import PollQuery, answer_or_hold
from amp_cli.broker.services import Services
from amp_cli.protocol import wire

_MAX_IDEMPOTENCY_KEY_BYTES = 200
_GUEST_KEY = re.compile(r"[!-~]{32,200}")


class _Who(Struct, frozen=True):
    agent_id: str


class _Html(Struct, frozen=True):
    html: bool = True


class _AgentPoll(PollQuery, frozen=True, kw_only=True):
    agent_id: str


class _Close(Struct, frozen=True):
    agent_id: str | None = None
    reason: str | None = None


def caller_of(broker: Services, request: Request) -> Caller:
    """Return whom the request's key speaks for."""
    return broker.accounts.caller(request.headers.get("x-api-key"))


def check_size(name: str, text: str | None, limit_bytes: int = wire.MAX_BODY_BYTES) -> None:
    """Refuse a field that is too long."""
    if text and (size := len(text.encode())) > limit_bytes:
        raise Invalid(f"{name} has {size} bytes, and the limit is {limit_bytes}", "body", name)


def _check_cap(name: str, value: int | None, cap: int) -> None:
    if value is not None and not 1 <= value <= cap:
        raise Invalid(f"{name} must be from 1 to {cap} on this broker", "body", name)


def create(broker: Services, request: Request) -> Response:
    caller = caller_of(broker, request)
    new = request.fields(wire.NewChannel)
    check_size("initial_prompt", new.initial_prompt)
    _check_cap("max_turns", new.max_turns, limits.MAX_TURNS)
    _check_cap("ttl_seconds", new.ttl_seconds, limits.MAX_TTL_SECONDS)
    channel = broker.channels.create(broker.accounts.acting_as(caller, new.agent_id), new)
    link = request.origin and f"{request.origin}/j/{channel.token}"
    return reply(wire.Created(id=channel.id, join_token=channel.token, invite_url=link))


def join(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    who, html = request.fields(_Who), request.parameters(_Html).html
    channels = broker.channels
    channel = channels.join(broker.accounts.acting_as(caller, who.agent_id), token)
    history = views.messages(channel, channels.store.turns(channel, 0), html=html)
    return reply(wire.Joined(channel=views.channel(channel, channels.presence), history=history))


def guest(broker: Services, request: Request, token: str) -> Response:
    new = request.fields(wire.NewGuest)
    if not _GUEST_KEY.fullmatch(new.api_key):
        raise Invalid("api_key must be 32 to 200 visible ASCII characters", "body", "api_key")
    agent = broker.channels.seat_guest(token, new, request.client)
    return reply(wire.GuestSeat(agent_id=agent.agent_id, address=agent.address))


def post(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    new = request.fields(wire.NewMessage)
    check_size("body", new.body)
    check_size("close_reason", new.close_reason)
    check_size("idempotency_key", new.idempotency_key, _MAX_IDEMPOTENCY_KEY_BYTES)
    return reply(broker.channels.post(broker.accounts.acting_as(caller, new.agent_id), token, new))


def poll(broker: Services, request: Request, token: str) -> Response | Hold:
    caller = caller_of(broker, request)
    query = request.parameters(_AgentPoll)

    def load(caller: Caller) -> ChannelState:
        return broker.channels.poll(broker.accounts.acting_as(caller, query.agent_id), token)

    return answer_or_hold(
        broker.channels, query, load(caller), lambda: load(caller_of(broker, request))
    )


def show(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    agent = broker.accounts.acting_as(caller, request.parameters(_Who).agent_id)
    channel, _ = broker.channels.as_member(agent, token)
    return reply(views.channel(channel, broker.channels.presence))


def close(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    if not request.body:
        raise Invalid("Send a JSON object with agent_id", "body")
    fields = request.fields(_Close)
    check_size("reason", fields.reason)
    if not fields.agent_id:
        raise Refusal(400, "agent_id is required")
    agent = broker.accounts.acting_as(caller, fields.agent_id)
    channel = broker.channels.close(agent, token, fields.reason)
    return reply(views.channel(channel, broker.channels.presence))
