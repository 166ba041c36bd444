"""The routes by which an agent invites contacts, they call it, and it hears of their calls."""

import hashlib
from typing import Annotated

import msgspec

from amp_cli.broker import forgetting, limits, views
from amp_cli.broker.errors import NotForGuests, RequestRefused
from amp_cli.broker.http import Hold, Request, Response, refuse, reply
from amp_cli.broker.records import KeyHolder
from amp_cli.broker.routes.channels import Who, caller_of, check_guest_key, check_opening
from amp_cli.broker.services import Services
from amp_cli.protocol.contacts import Called, Calls, Contacts, NewCall, NewContact


class _CallsQuery(msgspec.Struct, frozen=True, kw_only=True):
    agent_id: str
    seen: str = ""
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0


def _agent(broker: Services, caller: KeyHolder, agent_id: str) -> KeyHolder:
    if caller.owner is None:
        raise NotForGuests
    return broker.accounts.acting_as(caller, agent_id)


def _listed(broker: Services, request: Request, agent: KeyHolder) -> Response:
    return reply(Contacts(contacts=broker.contacts.of(agent), public_url=request.origin))


def invite(broker: Services, request: Request) -> Response:
    caller, new = caller_of(broker, request), request.fields(NewContact)
    agent = _agent(broker, caller, new.agent_id)
    broker.contacts.invite(agent, new)
    return _listed(broker, request, agent)


def show(broker: Services, request: Request) -> Response:
    agent = _agent(broker, caller_of(broker, request), request.parameters(Who).agent_id)
    return _listed(broker, request, agent)


def remove(broker: Services, request: Request, name: str) -> Response:
    agent = _agent(broker, caller_of(broker, request), request.parameters(Who).agent_id)
    broker.contacts.remove(agent, name)
    return _listed(broker, request, agent)


def call(broker: Services, request: Request) -> Response:
    new = request.fields(NewCall)
    check_guest_key(new.api_key)
    check_opening(new.initial_prompt, new.max_turns, new.ttl_seconds, new.after)
    guest, channel = broker.contacts.call(new, request.client)
    shown = views.channel(channel, broker.channels.presence)
    return reply(Called(agent_id=guest.agent_id, channel=shown))


def calls(broker: Services, request: Request) -> Response | Hold:
    caller_of(broker, request)
    query = request.parameters(_CallsQuery)

    def look(final: bool) -> Response | Hold:
        try:  # checked at each look, since the key may be revoked meanwhile
            agent = _agent(broker, caller_of(broker, request), query.agent_id)
        except RequestRefused as refusal:
            return refuse(refusal)
        found = broker.contacts.calls_to(agent)
        version = hashlib.sha256(msgspec.json.encode(found)).hexdigest()[:16]
        if final or version != query.seen:
            return reply(Calls(version=version, calls=found))
        return Hold(agent.agent_id, min(query.wait, limits.MAX_WAIT_SECONDS), look)

    return look(not query.wait)


def leave(broker: Services, request: Request, token: str) -> Response:
    caller = caller_of(broker, request)
    broker.contacts.leave(broker.accounts.acting_as(caller, request.fields(Who).agent_id), token)
    forgetting.erase_unneeded(broker)
    return reply({})
