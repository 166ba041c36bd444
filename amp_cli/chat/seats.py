"""Which broker a seat is on, and which key goes there. A key never goes to another broker."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import httpx
from msgspec.structs import replace

from amp_cli.chat.store import Seat, Settings
from amp_cli.client.api import BrokerClient
from amp_cli.client.errors import HttpRefusal
from amp_cli.client.http import Link, allowing_http
from amp_cli.client.retry import Patience
from amp_cli.errors import BrokerError, ConfigError, UsageError
from amp_cli.home import data_folder
from amp_cli.protocol.transcript import Role
from amp_cli.protocol.urls import A2A_PREFIX, THIS_MACHINE, is_direct
from amp_cli.protocol.wire import Channel, GuestSeat, NewChannel, NewGuest
from amp_cli.secrets import KEY_PREFIX, new_key
from amp_cli.workdir.identity import Identity, Workdir

if TYPE_CHECKING:
    from amp_cli.a2a.calling import CallingClient
    from amp_cli.broker.builtin import BuiltinBroker


def builtin_broker() -> "BuiltinBroker":
    """Open the broker that this user's processes share."""
    from amp_cli.broker.builtin import BuiltinBroker

    return BuiltinBroker(data_folder() / "builtin.db")


def own_identity(workdir: Workdir, settings: Settings) -> Identity | None:
    """Return the workdir's identity, with the user's choices laid over it."""
    return workdir.identity(broker_url=settings.broker_url, agent_id=settings.agent_id)


def own_seat(workdir: Workdir, settings: Settings, role: Role) -> Seat:
    """Return a seat for the workdir's agent, or for a new one on the built-in broker."""
    if identity := own_identity(workdir, settings):
        url, agent_id = identity.broker_url, identity.agent_id
        return Seat(kind="account", broker_url=url, agent_id=agent_id, role=role)
    return builtin_seat(workdir, role)


def builtin_seat(workdir: Workdir, role: Role, key: str | None = None) -> Seat:
    """Return a seat on the built-in broker: for a new agent, or for the lasting one with `key`."""
    with closing(builtin_broker()) as broker:
        agent = broker.new_agent(
            f"{'agent' if key else role}@{_slug(workdir.path.name)}.local", key
        )
    return Seat(
        kind="builtin", broker_url=broker.url, agent_id=agent.agent_id, role=role, key=agent.api_key
    )


def hosting_seat(workdir: Workdir) -> Seat:
    """Return the first seat of a direct chat, with the host running."""
    from amp_cli.direct.process import start_host

    return replace(builtin_seat(workdir, "creator"), broker_url=start_host(workdir.settings).url)


def host(seat: Seat, token: str) -> str:
    """Let a guest reach a chat that a hosting seat opened, and return its link."""
    from amp_cli.direct.chats import make_direct
    from amp_cli.direct.process import keep_host

    with closing(builtin_broker()) as broker:
        make_direct(broker.services.db, token)
    keep_host()
    return f"{seat.broker_url}/j/{token}"


def host_status(seat: Seat) -> dict[str, object]:
    """Return what `status` says of the process that keeps a seat's chat reachable."""
    if seat.kind != "builtin" or not is_direct(seat.broker_url):
        return {}
    from amp_cli.direct.process import running_host

    running = running_host()
    return {"host": running and {"pid": running.pid, "port": running.port}}


def calling_seat(
    workdir: Workdir,
    settings: Settings,
    who: str,
    wanted: NewChannel,
    transport: httpx.BaseTransport | None,
    patience: Patience | None,
) -> tuple[Seat, Channel]:
    """Open a chat with a contact, as its guest, with a key for this chat alone."""
    from amp_cli.client.contacts import call
    from amp_cli.protocol.contacts import NewCall
    from amp_cli.workdir.contacts import find_link

    name, contact = find_link(workdir.path, workdir.settings, who)
    if contact.is_a2a:
        seat = builtin_seat(workdir, "creator")
        seat = replace(seat, broker_url=contact.broker_url, contact=name or "")
        client = _a2a_client(workdir, settings, seat, patience)
        try:
            return seat, client.open(replace(wanted, agent_id=seat.agent_id), name)
        finally:
            client.disconnect()
    new = NewCall(
        secret=contact.secret,
        api_key=new_key(),
        initial_prompt=wanted.initial_prompt,
        max_turns=wanted.max_turns,
        ttl_seconds=wanted.ttl_seconds,
        after=wanted.after,
    )
    with closing(link_to(workdir, settings, contact.broker_url, None, transport, patience)) as link:
        called = call(link, new)
    seat = Seat(
        kind="guest",
        broker_url=contact.broker_url,
        agent_id=called.agent_id,
        role="creator",
        key=new.api_key,
        contact=name or "",
    )
    return seat, called.channel


def guest_seat(link: Link, token: str, seed: str) -> Seat:
    """Take the second seat with no account. Asking again finds the same seat."""
    digest = hashlib.sha256(f"{seed} {link.address} {token}".encode())
    request = NewGuest(name="guest", api_key=KEY_PREFIX + digest.hexdigest())
    try:
        guest = link.call("POST", f"/channels/{token}/guests", GuestSeat, body=request)
    except HttpRefusal as error:
        if error.status not in (404, 405):
            raise
        raise BrokerError(
            f"{link.url} does not take guests.",
            hint="Set this workdir up with a key for it, then join with the token.",
            cli_hint="Get a key for it, run `amp init`, then join with the token.",
        ) from error
    return Seat(
        kind="guest",
        broker_url=link.address,
        agent_id=guest.agent_id,
        role="joiner",
        address=guest.address,
        key=request.api_key,
    )


def key_for(workdir: Workdir, settings: Settings, seat: Seat) -> str:
    """Return the key for a seat."""
    if seat.key:
        return seat.key
    identity = own_identity(workdir, settings)
    if identity is None or identity.broker_url != seat.broker_url:
        raise ConfigError(
            f"This chat is on {seat.broker_url}, which is no longer this workdir's broker.",
            hint="Put back the AGENT.md and .env that it began with.",
        )
    return identity.api_key


def client_for(
    workdir: Workdir,
    settings: Settings,
    seat: Seat,
    transport: httpx.BaseTransport | None,
    patience: Patience | None,
) -> BrokerClient:
    """Return a client that speaks for a seat. `transport` stands in for the network."""
    if seat.broker_url.startswith(A2A_PREFIX):
        return _a2a_client(workdir, settings, seat, patience)
    key = key_for(workdir, settings, seat)
    if seat.kind == "builtin":
        broker = builtin_broker()
        transport = broker.transport
        if is_direct(seat.broker_url):
            from amp_cli.direct.process import HostedTransport

            transport = HostedTransport(broker)
    link = link_to(workdir, settings, seat.broker_url, key, transport, patience)
    return BrokerClient(link, seat.agent_id, is_guest=seat.kind == "guest")


def _a2a_client(
    workdir: Workdir, settings: Settings, seat: Seat, patience: Patience | None
) -> "CallingClient":
    from amp_cli.a2a.calling import AgentTerms, CallingClient
    from amp_cli.workdir.contacts import find_link

    url, token = seat.broker_url.removeprefix(A2A_PREFIX), ""
    if seat.contact:
        with suppress(UsageError):  # the chat can still be read once its contact is forgotten
            contact = find_link(workdir.path, workdir.settings, seat.contact)[1]
            token = contact.secret if contact.broker_url == seat.broker_url else ""
    terms = AgentTerms(
        url=url,
        token=token,
        settings=_link_settings(workdir, settings, url, None),
        turn_seconds=settings.turn_seconds,
        wants_result=bool(settings.result_file),
    )
    key = key_for(workdir, settings, seat)
    return CallingClient(builtin_broker(), seat.agent_id, key, terms, patience)


def link_to(
    workdir: Workdir,
    settings: Settings,
    url: str,
    key: str | None,
    transport: httpx.BaseTransport | None,
    patience: Patience | None,
) -> Link:
    """Connect to a broker on the workdir's terms for plain HTTP and certificates."""
    if url == THIS_MACHINE and not transport:
        transport = builtin_broker().transport
    elif is_direct(url) and not transport:
        from amp_cli.client.iroh_binding import require_iroh

        require_iroh()
        from amp_cli.client.direct import DirectTransport

        transport = DirectTransport(url, workdir.settings)
    return Link(
        url,
        headers={"X-API-Key": key} if key else None,
        settings=_link_settings(workdir, settings, url, key),
        transport=transport,
        patience=patience,
    )


def _link_settings(
    workdir: Workdir, settings: Settings, url: str, key: str | None
) -> Mapping[str, str]:
    return allowing_http(workdir.link_settings(url, key), url, settings.allow_http)


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:30].strip("-") or "workdir"
