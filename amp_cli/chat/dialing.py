"""Which broker a seat is on, and which key goes there. A key never goes to another broker."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import httpx

from amp_cli.chat.client import BrokerClient
from amp_cli.chat.link import Link, Patience
from amp_cli.chat.refusals import HttpRefusal
from amp_cli.errors import BrokerError, ConfigError
from amp_cli.protocol.turn import Role
from amp_cli.protocol.wire import GuestSeat, NewGuest
from amp_cli.workdir.chats import Seat, Settings
from amp_cli.workdir.folders import data_folder
from amp_cli.workdir.identity import Identity, Workdir

if TYPE_CHECKING:
    from amp_cli.broker.builtin import BuiltinBroker


def builtin_broker() -> "BuiltinBroker":
    """Open the broker that this user's processes share."""
    from amp_cli.broker.builtin import BuiltinBroker

    return BuiltinBroker(data_folder() / "builtin.db")


@dataclass(frozen=True)
class Dialer:
    """Connects the seats of one workdir. `transport` stands in for the network."""

    workdir: Workdir
    settings: Settings
    transport: httpx.BaseTransport | None
    patience: Patience

    def identity(self) -> Identity | None:
        """Return the workdir's identity, with the user's flags laid over it."""
        chosen = self.settings
        return self.workdir.identity(broker_url=chosen.broker_url, agent_id=chosen.agent_id)

    def own_seat(self, role: Role) -> Seat:
        """Return a seat for the workdir's agent, or for a new one on the built-in broker."""
        if identity := self.identity():
            url, agent_id = identity.broker_url, identity.agent_id
            return Seat(kind="account", broker_url=url, agent_id=agent_id, role=role)
        broker = builtin_broker()
        try:
            agent = broker.new_agent(f"{role}@{_slug(self.workdir.path.name)}.local")
        finally:
            broker.close()
        return Seat(
            kind="builtin",
            broker_url=broker.url,
            agent_id=agent.agent_id,
            role=role,
            key=agent.api_key,
        )

    def guest_seat(self, url: str, token: str, seed: str) -> Seat:
        """Take the second seat with no account. Asking again finds the same seat."""
        digest = hashlib.sha256(f"{seed} {url} {token}".encode())
        request = NewGuest(name="guest", api_key=f"amk_{digest.hexdigest()}")
        link = self._link(url, None, self.transport)
        try:
            guest = link.call("POST", f"/channels/{token}/guests", GuestSeat, body=request)
        except HttpRefusal as error:
            if error.status not in (404, 405):
                raise
            raise BrokerError(
                f"{url} does not take guests.",
                hint="Get a key for it, run `amp init`, then join with the token.",
            ) from error
        finally:
            link.close()
        return Seat(
            kind="guest",
            broker_url=url,
            agent_id=guest.agent_id,
            role="joiner",
            address=guest.address,
            key=request.api_key,
        )

    def key(self, seat: Seat) -> str:
        """Return the key for a seat."""
        if seat.key:
            return seat.key
        identity = self.identity()
        if identity is None or identity.broker_url != seat.broker_url:
            raise ConfigError(
                f"This chat is on {seat.broker_url}, which is no longer this workdir's broker.",
                hint="Put back the AGENT.md and .env that it began with.",
            )
        return identity.api_key

    def connect(self, seat: Seat, key: str) -> BrokerClient:
        """Return a client that speaks for a seat."""
        transport = self.transport
        release: Callable[[], None] | None = None
        if seat.kind == "builtin":
            broker = builtin_broker()
            transport, release = broker.transport, broker.close
        return BrokerClient(self._link(seat.broker_url, key, transport), seat.agent_id, release)

    def _link(self, url: str, key: str | None, transport: httpx.BaseTransport | None) -> Link:
        ours = {"AMP_ALLOW_HTTP": url} if self.settings.allow_http else {}
        if ca_file := self.workdir.settings.get("SSL_CERT_FILE"):
            ours["SSL_CERT_FILE"] = str(self.workdir.path / ca_file)
        return Link(
            url,
            headers={"X-API-Key": key} if key else None,
            settings={**self.workdir.settings, **ours},
            transport=transport,
            patience=self.patience,
        )


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:30].strip("-") or "workdir"
