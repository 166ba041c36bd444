"""The channel routes, for one agent. Reads retry by themselves; a post never does."""

from collections.abc import Callable

import msgspec

from amp_cli.chat.link import Link
from amp_cli.chat.refusals import Trouble
from amp_cli.protocol.wire import (
    Channel,
    Created,
    Message,
    NewChannel,
    NewMessage,
    Polled,
    Posted,
)

UNREADABLE = "[amp: the broker fails on this message. Ask for it again in plainer Markdown.]"
_PROOFS = 10  # so many failures in step with successes are not chance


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

        def attempt() -> Polled:
            try:
                return self._read(seen, since_seq, wait_seconds)
            except Trouble as trouble:
                stock_fault = trouble.status == 500 and not seen.idempotent
                if stock_fault and (polled := self._step_over_unreadable(seen, since_seq)):
                    return polled
                raise

        return self.link.patience.persist(attempt)

    def _read(self, seen: Channel, since_seq: int, wait_seconds: float = 0) -> Polled:
        query: dict[str, str | int] = {
            **self._me,
            "since_seq": since_seq,
            "wait": f"{wait_seconds:g}",
            "seen_status": seen.status,
            "seen_members": len(seen.members),
            "html": 0,
        }
        path = f"/channels/{seen.join_token}/messages"
        return self.link.once("GET", path, Polled, query=query, held_seconds=wait_seconds)

    def _fails(self, seen: Channel, since_seq: int) -> bool:
        try:
            self._read(seen, since_seq)
        except Trouble as trouble:
            if trouble.status != 500:
                raise
            return True
        return False

    def _step_over_unreadable(self, seen: Channel, since_seq: int) -> Polled | None:
        """The stock broker stores some Markdown that then fails every read which covers it."""
        now = self.link.once("GET", f"/channels/{seen.join_token}", Channel, query=self._me)
        candidates = range(since_seq + 1, now.turn_count + 1)
        bad = next((seq for seq in candidates if not self._fails(seen, seq)), None)
        if bad is None or not all(
            self._fails(seen, bad - 1) and not self._fails(seen, bad) for _ in range(_PROOFS)
        ):
            return None
        rest = self._read(seen, bad)
        stand_ins = (
            Message(seq=seq, from_agent="unknown", body=UNREADABLE, created_at=now.created_at)
            for seq in range(since_seq + 1, bad + 1)
        )
        return Polled(channel=rest.channel, messages=(*stand_ins, *rest.messages))
