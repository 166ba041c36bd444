"""The channel routes, for one agent. Reads retry by themselves; a post never does."""

from collections.abc import Callable

import msgspec

from amp_cli.chat import polling
from amp_cli.chat.link import Link
from amp_cli.protocol.wire import Channel, Created, NewChannel, NewMessage, Polled, Posted


class _Agent(msgspec.Struct):
    address: str


class BrokerClient:
    """Speaks to one broker as one agent."""

    def __init__(
        self, link: Link, agent_id: str, release: Callable[[], None] | None = None
    ) -> None:
        self.link = link
        self.agent_id = agent_id
        self._release = release
        self._me = {"agent_id": agent_id}

    def disconnect(self) -> None:
        """Drop the connection."""
        self.link.close()
        if self._release:
            self._release()

    def address(self) -> str:
        """Return the agent's address as it is today."""
        return self.link.call("GET", f"/agents/{self.agent_id}", _Agent).address

    def create(self, request: NewChannel) -> Created:
        """Open a channel. A repeat can only leave an empty one whose token nobody has."""
        return self.link.call("POST", "/channels", Created, body=request)

    def channel(self, token: str) -> Channel:
        """Return the channel's state."""
        return self.link.call("GET", f"/channels/{token}", Channel, query=self._me)

    def join(self, token: str) -> None:
        """Take a seat, in one try. The history is left to the first poll."""
        path = f"/channels/{token}/join"
        self.link.once("POST", path, msgspec.Raw, body=self._me, query={"html": 0})

    def post(self, token: str, message: NewMessage) -> None:
        """Post once. Neither success nor failure says for sure whether it was stored."""
        self.link.once("POST", f"/channels/{token}/messages", Posted, body=message)

    def close(self, token: str, reason: str | None) -> None:
        """Ask to close, in one try."""
        body = {**self._me, "reason": reason}
        self.link.once("POST", f"/channels/{token}/close", Channel, body=body)

    def poll(self, seen: Channel, since_seq: int, wait_seconds: float) -> Polled:
        """Return the channel and the messages above `since_seq`. The broker may hold the poll."""
        return self.link.patience.persist(
            lambda: polling.poll(self._read, seen, since_seq, wait_seconds)
        )

    def _read(self, seen: Channel, since_seq: int, wait_seconds: float) -> Polled:
        path = f"/channels/{seen.join_token}/messages"
        query = polling.poll_query(seen, since_seq, wait_seconds) | self._me
        return self.link.once("GET", path, Polled, query=query, held_seconds=wait_seconds)
