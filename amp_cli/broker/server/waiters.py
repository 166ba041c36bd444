"""The polls that this process is holding. Use it only from the event loop."""

from asyncio import Event
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from amp_cli.broker import limits


class Waiters:
    """An event for each held poll, by channel."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._by_caller: Counter[str] = Counter()
        self.wakes = 0  # lets a poll see whether it may have missed one before it was added
        self._by_channel: dict[str, set[Event]] = {}
        self._count = 0

    def has_room(self, channel_id: str, caller: str) -> bool:
        """Say whether one more poll may be held on this channel."""
        return (
            self._count < self._most
            and self._by_caller[caller] < self._most / 4
            and len(self._by_channel.get(channel_id, ())) < limits.MAX_HELD_POLLS_PER_CHANNEL
        )

    @contextmanager
    def waiting(self, channel_id: str, caller: str) -> Iterator[Event]:
        """Yield an event that is set whenever the channel may have changed."""
        event = Event()
        events = self._by_channel.setdefault(channel_id, set())
        events.add(event)
        self._count += 1
        self._by_caller[caller] += 1
        try:
            yield event
        finally:
            self._count -= 1
            self._by_caller[caller] -= 1
            if not self._by_caller[caller]:
                del self._by_caller[caller]
            events.remove(event)
            if not events:
                del self._by_channel[channel_id]

    def wake(self, channel_id: str | None) -> None:
        """Wake the polls on one channel, or on all."""
        self.wakes += 1
        for each in self._by_channel if channel_id is None else (channel_id,):
            for event in self._by_channel.get(each, ()):
                event.set()
