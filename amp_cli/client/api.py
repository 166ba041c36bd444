"""A broker's channel routes. Reads retry by themselves; a post never does."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from amp_cli.client import stock
from amp_cli.client.errors import NotLoggedIn
from amp_cli.client.http import Link
from amp_cli.client.retry import Trouble
from amp_cli.errors import BadKey, BrokerError
from amp_cli.protocol.wire import (
    Channel,
    Created,
    Feature,
    NewChannel,
    NewMessage,
    Polled,
    Posted,
    StoredMessage,
    Uploaded,
)

T = TypeVar("T")

PAGE_MESSAGES = 64
MAX_BACKLOG_BYTES = 256 * 1024 * 1024  # over 30,000 full messages: only an endless broker has more

_GATEWAY_TIMEOUTS = (408, 504, 524)
_SHORTEST_HOLD_SECONDS = 0.5
_SHORT_HOLDS_FOR_SECONDS = 600


class _Address(msgspec.Struct):
    address: str


class BrokerClient:
    """Speaks to one broker as one agent or, with no `agent_id`, as a logged-in operator."""

    def __init__(self, link: Link, agent_id: str | None, *, is_guest: bool = False) -> None:
        self._is_guest = is_guest
        self.link = link
        self.agent_id = agent_id
        self._me = {"agent_id": agent_id} if agent_id else {}
        self._channels = "/channels" if agent_id else "/admin/channels"
        self._short_holds: tuple[float, datetime] | None = None  # how short, and since when

    def disconnect(self) -> None:
        """Drop the connection."""
        self.link.close()

    def address(self) -> str:
        """Return the agent's address as it is today."""
        return self.link.call("GET", f"/agents/{self.agent_id}", _Address).address

    def create(self, request: NewChannel) -> Created:
        """Open a channel. A repeat can only leave an empty one whose token nobody has."""

        def attempt() -> Created:
            with stock.blaming_nul("prompt", request.initial_prompt):
                return self._once("POST", "", Created, body=request)

        return self.link.patience.persist(attempt)

    def channel(self, token: str) -> Channel:
        """Return the channel's state."""
        return self._timed(self.link.call("GET", f"/channels/{token}", Channel, query=self._me))

    def channels(self) -> list[Channel]:
        """Return an operator's channels, newest first."""
        listed = self.link.patience.persist(lambda: self._once("GET", "", list[Channel]))
        return list(map(self._timed, listed))

    def join(self, token: str) -> None:
        """Take a seat, in one try. The history is left to the first poll."""
        self._once(
            "POST", f"/{token}/join", msgspec.Raw, body=self._me, query={"html": 0, "limit": 1}
        )

    def post(self, token: str, message: NewMessage) -> None:
        """Post once. Neither success nor failure says for sure whether it was stored."""
        with stock.blaming_nul("message", message.body):
            self._once("POST", f"/{token}/messages", Posted, body=message)

    def show_asking(self, token: str, asking: bool) -> None:
        """Tell the peer that we wait for our person, or no longer do, in one try."""
        self._once("POST", f"/{token}/asking", msgspec.Raw, body={**self._me, "asking": asking})

    def put_part(self, token: str, sha256: str, size: int, offset: int, data: bytes) -> Uploaded:
        """Upload some of a file, in one try."""
        query = {**self._me, "size": size, "offset": offset}
        return self._once("PUT", f"/{token}/files/{sha256}", Uploaded, body=data, query=query)

    def read_file(self, token: str, sha256: str, offset: int) -> Generator[bytes, None, None]:
        """Yield a file's bytes from `offset`, unchecked and in one try."""
        with self._naming_the_login():
            path = f"{self._channels}/{token}/files/{sha256}"
            yield from self.link.read_file(path, self._me, offset)

    def leave(self, token: str) -> None:
        """Say, in one try, that all of a closed channel is saved here."""
        self._once("POST", f"/{token}/leave", msgspec.Raw, body=self._me)

    def extend(self, token: str, turns: int | None, minutes: int | None) -> Channel:
        """Continue a paused channel as its operator, in one try."""
        body = {"extend_turns": turns, "extend_minutes": minutes}
        return self._timed(self._once("POST", f"/{token}/continue", Channel, body=body))

    def poll(self, seen: Channel, since_seq: int, wait_seconds: float = 0) -> Polled:
        """Return the channel and the messages above `since_seq`. The broker may hold the poll."""
        waits = iter([wait_seconds])  # a retry is not held, in case the hold is what failed
        first = self.link.patience.persist(lambda: self._hold(seen, since_seq, next(waits, 0)))
        return self._with_later_pages(first)

    def peek(self, seen: Channel, since_seq: int) -> Polled:
        """Poll without waiting, and without telling the peer that we are here and have read."""
        first = self.link.patience.persist(lambda: self._poll(seen, since_seq, 0, peek=True))
        return self._with_later_pages(first, peek=True)

    def close(self, seen: Channel, since_seq: int, reason: str | None) -> Polled:
        """Close a channel, and poll to see that it is: a close that races a post can be undone."""

        def attempt() -> Polled:
            body = {**self._me, "reason": reason}
            with stock.blaming_nul("reason", reason):
                self._once("POST", f"/{seen.join_token}/close", Channel, body=body)
            polled = self._poll(seen, since_seq, 0)
            if polled.channel.status != "closed":
                raise Trouble("The broker accepted the close but stayed open.", hint="Try again.")
            return polled

        return self._with_later_pages(self.link.patience.persist(attempt))

    def _with_later_pages(self, page: Polled, *, peek: bool = False) -> Polled:
        """Read on to the end, so that nobody takes a page's last message for the latest."""
        messages: list[StoredMessage] = list(page.messages)
        size_bytes = 0
        while page.messages and page.channel.has(Feature.PAGES):
            if (seq := page.messages[-1].seq) >= page.channel.turn_count:
                break
            page = self.link.patience.persist(partial(self._poll, page.channel, seq, 0, peek=peek))
            messages += page.messages
            size_bytes += sum(len(one.body) + 1024 for one in page.messages)
            if size_bytes > MAX_BACKLOG_BYTES:
                raise BrokerError(
                    f"{self.link.url} sent over {MAX_BACKLOG_BYTES >> 20} MiB of new messages.",
                    hint="Check that the broker URL is right.",
                )
        return replace(page, messages=tuple(messages))

    def _hold(self, seen: Channel, since_seq: int, wait_seconds: float) -> Polled:
        """Poll once or, for a while after a proxy has cut off a hold, in several shorter ones."""
        patience = self.link.patience
        while True:
            hold, began = wait_seconds, patience.clock.now()
            if (
                self._short_holds
                and patience.seconds_since(self._short_holds[1]) < _SHORT_HOLDS_FOR_SECONDS
            ):
                hold = min(hold, self._short_holds[0])
            try:
                polled = self._poll(seen, since_seq, hold)
            except Trouble as trouble:
                took = patience.seconds_since(began)
                if not hold or not (trouble.status in _GATEWAY_TIMEOUTS or 1 <= took <= hold):
                    raise
                self._short_holds = (max(_SHORTEST_HOLD_SECONDS, min(took, hold) / 2), began)
                hold, polled = 0, self._poll(seen, since_seq, 0)
            took = patience.seconds_since(began)
            news = polled.messages or polled.channel.differs(seen)
            if news or hold == wait_seconds or not _SHORTEST_HOLD_SECONDS / 2 < took < wait_seconds:
                return polled
            wait_seconds = round(wait_seconds - took, 3)
            patience.sleep(0)  # raises if asked to stop

    def _poll(
        self, seen: Channel, since_seq: int, wait_seconds: float, *, peek: bool = False
    ) -> Polled:
        try:
            return self._read(seen, since_seq, wait_seconds, peek=peek)
        except Trouble as trouble:
            if trouble.status != 500 or seen.has(Feature.SAFE_MARKDOWN):
                raise
            if polled := stock.step_over_unreadable(lambda seq: self._read(seen, seq), since_seq):
                return polled
            raise

    def _read(
        self, seen: Channel, since_seq: int, wait_seconds: float = 0, *, peek: bool = False
    ) -> Polled:
        path = f"/{seen.join_token}/messages" if self.agent_id else f"/{seen.join_token}"
        query = {
            "since_seq": since_seq,  # the stock broker ignores the rest
            "wait": f"{wait_seconds:g}",
            "seen_status": seen.status,
            "seen_members": len(seen.members),
            "limit": PAGE_MESSAGES,
            "html": 0,
            **({"peek": 1} if peek else {}),
        }
        polled = self._once("GET", path, Polled, query=query | self._me, held_seconds=wait_seconds)
        return replace(polled, channel=self._timed(polled.channel))

    def _timed(self, channel: Channel) -> Channel:
        return replace(channel, clock_ahead_seconds=self.link.clock_ahead_seconds or msgspec.UNSET)

    def _once(self, method: str, path: str, answer: type[T], **request: Any) -> T:
        with self._naming_the_login():
            return self.link.once(method, self._channels + path, answer, **request)

    @contextmanager
    def _naming_the_login(self) -> Iterator[None]:
        try:
            yield
        except BadKey as error:
            if self._is_guest:
                raise BadKey(
                    "The other side has taken back your seat, or erased the chat.",
                    hint="Close the chat, and ask them for a new link.",
                    cli_hint="`amp close` ends it here. Ask them for a new link.",
                ) from error
            if self.agent_id:
                raise
            raise NotLoggedIn(
                f"Your login for {self.link.url} has expired or was ended.",
                hint="Log in again.",
                cli_hint=f"Log in again: amp login --broker {self.link.url}",
            ) from error
