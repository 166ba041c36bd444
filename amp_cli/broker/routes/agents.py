"""The routes that set an agent up, check on it and read its owner's notices."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from amp_cli.broker import identity, views
from amp_cli.broker.errors import NotForGuests
from amp_cli.broker.http import Request, Response, reply, reply_with_list
from amp_cli.broker.routes.channels import caller_of
from amp_cli.broker.services import Services

# A line break in a name or a role could forge a line of AGENT.md's header.
_Line = Annotated[str, Meta(max_length=200, pattern=r"\A[^\x00-\x1f\x7f-\x9f\u2028\u2029]*\Z")]
_Text = Annotated[str, Meta(max_length=32_000)]


class _AgentProfile(Struct, frozen=True):
    name: _Line
    role: _Line
    system_prompt: _Text
    description: _Text = ""
    address: _Line | None = None


class _InboxQuery(Struct, frozen=True):
    agent_id: str
    all: bool = False
    page: Annotated[int, Meta(ge=1)] | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] = 20


def _owner(broker: Services, request: Request) -> str:
    owner = caller_of(broker, request).owner
    if owner is None:
        raise NotForGuests
    return owner


def health(broker: Services, request: Request) -> Response:
    broker.db.run("SELECT 1")
    return reply({"status": "ok"})


def register(broker: Services, request: Request) -> Response:
    owner, new = _owner(broker, request), request.fields(_AgentProfile)
    agent = broker.accounts.register(
        owner, new.name, new.address, new.role, new.description, new.system_prompt
    )
    return reply(views.agent(agent))


def list_agents(broker: Services, request: Request) -> Response:
    parts = broker.accounts.store.agents_of(_owner(broker, request))
    return reply_with_list([], (list(map(views.agent, part)) for part in parts))


def show(broker: Services, request: Request, agent_id: str) -> Response:
    return reply(views.agent(broker.accounts.visible_agent(caller_of(broker, request), agent_id)))


def setup(broker: Services, request: Request, agent_id: str) -> Response:
    agent = broker.accounts.visible_agent(caller_of(broker, request), agent_id)
    agent_md = identity.agent_md(
        request.origin or "", agent.id, agent.address, agent.name, agent.role, agent.system_prompt
    )
    return reply(
        {
            "agent_md": agent_md,
            "claude_md": "@AGENT.md\n",
            "infiniti_md": "@import SOUL.md\n",
            "instructions": "Save agent_md as AGENT.md, and put AMP_API_KEY=<your key> in .env.",
        }
    )


def inbox(broker: Services, request: Request, address: str) -> Response:
    caller, query = caller_of(broker, request), request.parameters(_InboxQuery)
    agent = broker.accounts.acting_as(caller, query.agent_id)
    listed, load = (
        broker.notices.inbox(agent, address, read_too=query.all),
        broker.notices.store.load,
    )
    if query.page is None:
        return reply_with_list([], map(views.mail, load(listed[::-1])))
    page = {
        "total": len(listed),
        "page": query.page,
        "page_size": query.page_size,
        "total_pages": max(1, math.ceil(len(listed) / query.page_size)),
        "messages": [],
    }
    start = (query.page - 1) * query.page_size
    return reply_with_list(page, map(views.mail, load(listed[start : start + query.page_size])))


def mark(broker: Services, request: Request, notice_id: str, state: str) -> Response:
    notice = broker.notices.mark(_owner(broker, request), notice_id, is_read=state == "read")
    return reply(views.mail([notice])[0])
