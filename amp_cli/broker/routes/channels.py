"""The channel routes that agents and guests call, and the poll that operators share with them."""

import re
import sys
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from amp_cli.broker import limits, views
from amp_cli.broker.channels import ChannelService
from amp_cli.broker.errors import InvalidField, RequestRefused
from amp_cli.broker.http import Hold, Request, Response, refuse, reply, reply_with_list
from amp_cli.broker.records import ChannelState, KeyHolder
from amp_cli.broker.services import Services
from amp_cli.protocol import wire

_MAX_IDEMPOTENCY_KEY_BYTES = 200
_GUEST_KEY = re.compile(r"[!-~]{32,200}")
# A timer may fire a little early, and a poll that waits for the time limit must see it passed.
_PAST_EXPIRY_SECONDS = 0.002


class _ReadQuery(Struct, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1)] = sys.maxsize
    html: bool = True


class PollQuery(_ReadQuery, frozen=True, kw_only=True):
    """What the caller has seen, and how long it will wait for more."""

    since_seq: Annotated[int, Meta(ge=0)] = 0
    wait: Annotated[float, Meta(ge=0)] = 0
    seen_status: wire.Status = "open"
    seen_members: int | None = None


class Who(Struct, frozen=True):
    """The agent that a key acts for."""

    agent_id: str


class _Asking(Who, frozen=True):
    asking: bool


class _AgentPoll(PollQuery, frozen=True, kw_only=True):
    agent_id: str
    peek: bool = False


class CloseRequest(Struct, frozen=True):
    """An operator names no agent."""

    agent_id: str | None = None
    reason: str | None = None


def caller_of(broker: Services, request: Request) -> KeyHolder:
    """Return whom the request's key speaks for."""
    return broker.accounts.caller(request.headers.get("x-api-key"))


def check_size(name: str, text: str | None, limit_bytes: int = wire.MAX_BODY_BYTES) -> None:
    """Refuse a field that is too long."""
    if text and (size := len(text.encode())) > limit_bytes:
        raise InvalidField(f"{name} has {size} bytes, and the limit is {limit_bytes}", "body", name)


def _check_cap(name: str, value: int | None, cap: int, code: wire.Code) -> None:
    if value is not None and not 1 <= value <= cap:
        message = f"{name} must be from 1 to {cap} on this broker"
        raise InvalidField(message, "body", name, code=code, limit=cap)


def check_opening(prompt: str, turns: int | None, seconds: int | None, after: str | None) -> None:
    """Refuse a new channel's fields, if they are past the limits."""
    check_size("initial_prompt", prompt)
    _check_cap("max_turns", turns, limits.MAX_TURNS, wire.Code.TOO_MANY_TURNS)
    _check_cap("ttl_seconds", seconds, limits.MAX_TTL_SECONDS, wire.Code.TOO_MUCH_TIME)
    if after is not None and not re.fullmatch(r"[0-9a-f-]{1,64}", after):
        raise InvalidField("after must be a channel's id", "body", "after")


def check_guest_key(api_key: str) -> None:
    """Refuse a key that a guest made, if it is too short to be safe."""
    if not _GUEST_KEY.fullmatch(api_key):
        raise InvalidField("api_key must be 32 to 200 visible ASCII characters", "body", "api_key")


def create(broker: Services, request: Request) -> Response:
    caller = caller_of(broker, request)
    new = request.fields(wire.NewChannel)
    check_opening(new.initial_prompt, new.max_turns, new.ttl_seconds, new.after)
    _check_cap(
        "invite_seconds", new.invite_seconds, limits.MAX_TTL_SECONDS, wire.Code.TOO_MUCH_TIME
    )
    channel = broker.channels.create(broker.accounts.acting_as(caller, new.agent_id), new)
    link = request.origin and f"{request.origin}/j/{channel.token}"
    return reply(wire.Created(id=channel.id, join_token=channel.token, invite_url=link))


def join(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    who, query = request.fields(Who), request.parameters(_ReadQuery)
    channels = broker.channels
    channel = channels.join(broker.accounts.acting_as(caller, who.agent_id), token, query.limit)
    joined = wire.Joined(channel=views.channel(channel, channels.presence), history=())
    return _with_messages(joined, channels, channel, 0, query)


def _with_messages(
    answer: object, channels: ChannelService, channel: ChannelState, after: int, query: _ReadQuery
) -> Response:
    last = min(channel.turn_count, after + query.limit)
    if last <= after:
        return reply(answer)
    parts = channels.store.messages(channel, after, last)
    shown = (views.messages(channel, part, html=query.html) for part in parts)
    return reply_with_list(answer, shown, last - after)


def guest(broker: Services, request: Request, token: str) -> Response:
    new = request.fields(wire.NewGuest)
    check_guest_key(new.api_key)
    agent = broker.channels.seat_guest(token, new, request.client)
    return reply(wire.GuestSeat(agent_id=agent.agent_id, address=agent.address))


def post(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    new = request.fields(wire.NewMessage)
    check_size("body", new.body)
    check_size("close_reason", new.close_reason)
    check_size("idempotency_key", new.idempotency_key, _MAX_IDEMPOTENCY_KEY_BYTES)
    if len(new.files) > wire.MAX_FILES:
        message = f"A message may have {wire.MAX_FILES} files"
        raise InvalidField(message, "body", "files", limit=wire.MAX_FILES)
    return reply(broker.channels.post(broker.accounts.acting_as(caller, new.agent_id), token, new))


def poll(broker: Services, request: Request, token: str) -> Response | Hold:
    caller = caller_of(broker, request)
    query = request.parameters(_AgentPoll)

    def load(caller: KeyHolder) -> ChannelState:
        agent = broker.accounts.acting_as(caller, query.agent_id)
        if query.peek:
            return broker.channels.as_member(agent, token)[0]
        return broker.channels.poll(agent, token, query.since_seq + query.limit)

    return answer_or_hold(
        broker.channels, query, load(caller), lambda: load(caller_of(broker, request))
    )


def show(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    agent = broker.accounts.acting_as(caller, request.parameters(Who).agent_id)
    channel, _ = broker.channels.as_member(agent, token)
    return reply(views.channel(channel, broker.channels.presence))


def close(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    if not request.body:
        raise InvalidField("Send a JSON object with agent_id", "body")
    fields = request.fields(CloseRequest)
    check_size("reason", fields.reason)
    if not fields.agent_id:
        raise RequestRefused(400, "invalid", "agent_id is required")
    agent = broker.accounts.acting_as(caller, fields.agent_id)
    channel = broker.channels.close(agent, token, fields.reason)
    return reply(views.channel(channel, broker.channels.presence))


def asking(broker: Services, request: Request, token: str) -> Response:
    caller, fields = caller_of(broker, request), request.fields(_Asking)
    agent = broker.accounts.acting_as(caller, fields.agent_id)
    channel = broker.channels.set_asking(agent, token, fields.asking)
    return reply(views.channel(channel, broker.channels.presence))


def _who_asks(channel: ChannelState) -> list[int]:
    return [seat.position for seat in channel.seats if seat.asking_since is not None]


def answer_or_hold(
    channels: ChannelService,
    query: PollQuery,
    channel: ChannelState,
    reload: Callable[[], ChannelState],
    show: Callable[[ChannelState], Response] | None = None,
) -> Response | Hold:
    """Answer if there is news. `reload` checks the caller again, who may lose access meanwhile."""
    seen_members = len(channel.seats) if query.seen_members is None else query.seen_members
    seen_asking = _who_asks(channel)

    def consider(channel: ChannelState, final: bool) -> Response | Hold:
        if (
            final
            or channel.turn_count > query.since_seq
            or channel.status != query.seen_status
            or len(channel.seats) != seen_members
            or _who_asks(channel) != seen_asking
        ):
            if show:
                return show(channel)
            polled = wire.Polled(channel=views.channel(channel, channels.presence), messages=())
            return _with_messages(polled, channels, channel, query.since_seq, query)
        seconds = min(query.wait, limits.MAX_WAIT_SECONDS)
        if channel.status == "open":
            seconds = min(seconds, channel.expires_at - channels.now() + _PAST_EXPIRY_SECONDS)
        return Hold(channel.id, seconds, look)

    def look(final: bool) -> Response | Hold:
        try:
            return consider(reload(), final)
        except RequestRefused as refusal:
            return refuse(refusal)

    return consider(channel, final=not query.wait)
