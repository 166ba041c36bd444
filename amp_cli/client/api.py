"""A broker's channel routes. Reads retry by themselves; a post never does."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from amp_cli.client import stock
from amp_cli.client.errors import NotLoggedIn
from amp_cli.client.http import Link
from amp_cli.client.retry import Trouble
from amp_cli.errors import BadKey
from amp_cli.protocol.wire import Channel, Created, Feature, NewChannel, NewMessage, Polled, Posted

T = TypeVar("T")


class _Address(msgspec.Struct):
    address: str


class BrokerClient:
    """Speaks to one broker as one agent or, with no `agent_id`, as a logged-in operator."""

    def __init__(
        self, link: Link, agent_id: str | None, release: Callable[[], None] | None = None
    ) -> None:
        self.link = link
        self.agent_id = agent_id
        self._release = release
        self._me = {"agent_id": agent_id} if agent_id else {}
        self._channels = "/channels" if agent_id else "/admin/channels"

    def disconnect(self) -> None:
        """Drop the connection."""
        self.link.close()
        if self._release:
            self._release()

    def address(self) -> str:
        """Return the agent's address as it is today."""
        return self.link.call("GET", f"/agents/{self.agent_id}", _Address).address

    def create(self, request: NewChannel) -> Created:
        """Open a channel. A repeat can only leave an empty one whose token nobody has."""
        return self.link.call("POST", "/channels", Created, body=request)

    def channel(self, token: str) -> Channel:
        """Return the channel's state."""
        return self.link.call("GET", f"/channels/{token}", Channel, query=self._me)

    def channels(self) -> list[Channel]:
        """Return an operator's channels, newest first."""
        return self.link.patience.persist(lambda: self._once("GET", "", list[Channel]))

    def join(self, token: str) -> None:
        """Take a seat, in one try. The history is left to the first poll."""
        self._once("POST", f"/{token}/join", msgspec.Raw, body=self._me, query={"html": 0})

    def post(self, token: str, message: NewMessage) -> None:
        """Post once. Neither success nor failure says for sure whether it was stored."""
        self._once("POST", f"/{token}/messages", Posted, body=message)

    def extend(self, token: str, turns: int | None, minutes: int | None) -> Channel:
        """Continue a paused channel as its operator, in one try."""
        body = {"extend_turns": turns, "extend_minutes": minutes}
        return self._once("POST", f"/{token}/continue", Channel, body=body)

    def poll(self, seen: Channel, since_seq: int, wait_seconds: float = 0) -> Polled:
        """Return the channel and the messages above `since_seq`. The broker may hold the poll."""
        return self.link.patience.persist(lambda: self._poll(seen, since_seq, wait_seconds))

    def close(self, seen: Channel, since_seq: int, reason: str | None) -> Polled:
        """Close a channel, and poll to see that it is: a close that races a post can be undone."""

        def attempt() -> Polled:
            body = {**self._me, "reason": reason}
            self._once("POST", f"/{seen.join_token}/close", Channel, body=body)
            polled = self._poll(seen, since_seq, 0)
            if polled.channel.status != "closed":
                raise Trouble("The broker accepted the close but stayed open.", hint="Try again.")
            return polled

        return self.link.patience.persist(attempt)

    def _poll(self, seen: Channel, since_seq: int, wait_seconds: float) -> Polled:
        try:
            return self._read(seen, since_seq, wait_seconds)
        except Trouble as trouble:
            if trouble.status != 500 or seen.has(Feature.SAFE_MARKDOWN):
                raise
            if polled := stock.step_over_unreadable(lambda seq: self._read(seen, seq), since_seq):
                return polled
            raise

    def _read(self, seen: Channel, since_seq: int, wait_seconds: float = 0) -> Polled:
        path = f"/{seen.join_token}/messages" if self.agent_id else f"/{seen.join_token}"
        query = {
            "since_seq": since_seq,  # the stock broker ignores the next four
            "wait": f"{wait_seconds:g}",
            "seen_status": seen.status,
            "seen_members": len(seen.members),
            "html": 0,
        }
        return self._once("GET", path, Polled, query=query | self._me, held_seconds=wait_seconds)

    def _once(self, method: str, path: str, answer: type[T], **request: Any) -> T:
        try:
            return self.link.once(method, self._channels + path, answer, **request)
        except BadKey as error:
            if self.agent_id:
                raise
            raise NotLoggedIn(
                f"Your login for {self.link.url} has expired or was ended.",
                hint="Log in again.",
                cli_hint=f"Log in again: amp login --broker {self.link.url}",
            ) from error
