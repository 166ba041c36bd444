"""How much each owner stores, and erasing old chats.

A chat is charged to its creator's owner. Room for every turn that it may take is set aside when
it opens or is continued, and what it did not use comes back when it closes. So no post is ever
refused for want of room, and none has to touch the owner's total.
"""

import time
from collections.abc import Iterator

from amp_cli.broker.db import Database
from amp_cli.broker.errors import RequestRefused
from amp_cli.broker.records import ChannelState
from amp_cli.broker.store import ChannelStore
from amp_cli.protocol.wire import MAX_BODY_BYTES, Code

# What the rows and indexes around the text take.
_CHAT_BYTES = 2048
_TURN_BYTES = 512
_COPIES_OF_REASON = 3  # the channel's, and a notice to each owner

_ERASED_AT_ONCE = 20


class Storage:
    """The owners' totals. With no quota they are kept, and nothing is refused."""

    def __init__(self, db: Database, quota_bytes: int | None) -> None:
        self._db = db
        self._store = ChannelStore(db)
        self.quota_bytes = quota_bytes

    def charge(self, channel: ChannelState, size_bytes: int) -> None:
        """Count bytes against a chat, or refuse them. Call it in their transaction."""
        total = self._store.add_stored_bytes(channel, size_bytes)
        if size_bytes > 0 and self.quota_bytes is not None and total > self.quota_bytes:
            raise RequestRefused(
                413,
                Code.OVER_QUOTA,
                f"The chat's creator has used up their {self.quota_bytes / 1e6:,g} MB on this "
                "broker. They can close chats that they no longer need, or ask its host to run "
                "`amp broker prune`",
            )

    def channel_changed(self, old: ChannelState | None, new: ChannelState) -> None:
        """Set room aside for a new or continued chat, or settle a closed one."""
        before = _reserved(old) if old else 0
        if new.status == "closed":
            after = _CHAT_BYTES + len(new.prompt.encode()) + _TURN_BYTES * new.turn_count
            after += _COPIES_OF_REASON * len((new.close_reason or "").encode())
            after += self._store.message_bytes(new)
        else:
            after = _reserved(new)
        if after != before:
            self.charge(new, after - before)

    def prune(self, before: float, *, paused_too: bool) -> Iterator[int]:
        """Erase the chats that ended before this time, and yield the bytes of each.

        Their files are only discarded: `FileService.sweep` erases those.
        """
        tokens = self._store.ended_before(before, paused_too=paused_too)
        for start in range(0, len(tokens), _ERASED_AT_ONCE):
            began = time.monotonic()
            with self._db.transaction():
                batch = tokens[start : start + _ERASED_AT_ONCE]
                for token in sorted(batch):  # one order for every process, so no deadlock
                    self._db.lock(token)
                # Read again under the locks: one may have been continued meanwhile.
                found = filter(None, map(self._store.find, batch))
                sizes = [
                    self._store.erase(c) for c in found if (c.closed_at or c.expires_at) < before
                ]
            yield from sizes
            time.sleep(time.monotonic() - began)  # a running broker needs the write lock too
        self._db.compact()


def _reserved(channel: ChannelState) -> int:
    turns = channel.max_turns * (_TURN_BYTES + MAX_BODY_BYTES)
    return _CHAT_BYTES + len(channel.prompt.encode()) + _COPIES_OF_REASON * MAX_BODY_BYTES + turns
