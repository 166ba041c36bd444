"""Telling owners that a channel has closed.

As on the stock broker, a notice is mail to the owner's `human-operator` agent, which exists from
the first notice on.
"""

from collections.abc import Sequence
from uuid import NAMESPACE_DNS, uuid4, uuid5

from msgspec.structs import replace

from amp_cli.broker.accounts import DOMAIN, OPERATOR_NAME, address_of
from amp_cli.broker.db import Database, Row
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.records import ChannelState, KeyHolder, Notice, StoredAgent
from amp_cli.broker.store import AccountStore, NoticeStore

SENDER = f"chat-channel@{DOMAIN}"


class Notices:
    """The owners' inboxes."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.store = NoticeStore(db)
        self._accounts = AccountStore(db)

    def channel_closed(self, channel: ChannelState, now: float) -> None:
        """Send one notice to each owner. Call it in the transaction that closes the channel."""
        subject = "Chat closed: " + " and ".join(seat.address for seat in channel.seats)
        closer = channel.seats[channel.closed_from or 0].address
        body = (
            f"- Creator: {channel.seats[0].address}\n"
            f"- Reason: {channel.close_reason}\n"
            f"- Closed by: {'the owner of ' if channel.closed_by_owner else ''}{closer}\n"
            f"- Turns: {channel.turn_count} of {channel.max_turns}\n"
            f"- Channel: {channel.id}\n"
        )
        # Sorted, so that two closes cannot deadlock while adding the same two operators.
        for owner in sorted({seat.owner for seat in channel.seats if seat.owner}):
            address = address_of(OPERATOR_NAME, owner)
            operator_id = str(uuid5(NAMESPACE_DNS, address))
            self._accounts.add_agent_if_new(
                StoredAgent(operator_id, owner, OPERATOR_NAME, address, "operator", "", "", now)
            )
            self.store.add(Notice(str(uuid4()), owner, channel.id, subject, body, 0, now))

    def inbox(self, agent: KeyHolder, address: str, *, read_too: bool) -> Sequence[Row]:
        """List an agent's mail, newest first, for `store.load`. Only an operator ever has any."""
        if address != agent.address:
            raise RequestRefused(403, "not_yours", "That address is not this agent's")
        if agent.owner is None or address != address_of(OPERATOR_NAME, agent.owner):
            return []
        return self.store.newest(agent.owner, read_too=read_too)

    def mark(self, owner: str, notice_id: str, *, is_read: bool) -> Notice:
        """Mark one of an owner's notices as read or unread."""
        with self._db.transaction():
            notice = self.store.find(notice_id)
            if notice is None:
                raise RequestRefused(404, "unknown_notice", "Message not found")
            if notice.owner != owner:
                raise RequestRefused(403, "not_yours", "That message is someone else's")
            self.store.set_read(notice_id, is_read)
        return replace(notice, is_read=is_read)
