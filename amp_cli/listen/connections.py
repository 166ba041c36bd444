"""The databases that a listener opens once, and lends to each of its chats.

A connection for each chat would read the schema anew, and find the file locked by its neighbours.
"""

from pathlib import Path

import httpx

from amp_cli.chat import seats
from amp_cli.chat.store import ChatStore, Seat, Settings
from amp_cli.client.api import BrokerClient
from amp_cli.client.retry import Patience
from amp_cli.workdir.contacts import ContactBook
from amp_cli.workdir.identity import Workdir


class _LentStore(ChatStore):
    def close(self) -> None:
        """Stay open for the other chats."""


class _LentTransport(httpx.BaseTransport):
    """Passes requests on, but not a close."""

    def __init__(self, transport: httpx.BaseTransport) -> None:
        self._transport = transport

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._transport.handle_request(request)


class SharedConnections:
    """The contacts, the saved chats and the built-in broker. Any thread may use them."""

    def __init__(self, workdir: Path, network: httpx.BaseTransport | None) -> None:
        self._network = network
        self.book = ContactBook(workdir)
        self.store = _LentStore(workdir)
        self.broker = seats.builtin_broker()

    def client(
        self, workdir: Workdir, settings: Settings, seat: Seat, patience: Patience
    ) -> BrokerClient:
        """Return a client for one chat."""
        if seat.kind != "builtin":
            return seats.client_for(workdir, settings, seat, self._network, patience)
        transport = _LentTransport(self.broker.transport)
        link = seats.link_to(workdir, settings, seat.broker_url, seat.key, transport, patience)
        return BrokerClient(link, seat.agent_id)

    def close(self) -> None:
        """Let go of the files."""
        self.broker.close()
        ChatStore.close(self.store)
        self.book.close()
