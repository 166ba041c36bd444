"""The reading half of a chat: polling at the protocol's pace, and keeping what comes back."""

from datetime import datetime

from amp_cli.chat.client import BrokerClient
from amp_cli.chat.polling import Pace, has_changed
from amp_cli.errors import BrokerError
from amp_cli.protocol.turn import Line, Move, next_move
from amp_cli.protocol.wire import Channel, Message
from amp_cli.workdir.chats import ChatStore, SavedChat

RECENT_MESSAGES = 20  # as far back as a rule ever needs to look


class Feed:
    """One seat's view of its channel. Only a poll changes it."""

    def __init__(self, saved: SavedChat, store: ChatStore, client: BrokerClient) -> None:
        self.saved = saved
        self.store = store
        self.client = client
        self.patience = client.link.patience
        self.recent = store.latest_lines(saved.id, RECENT_MESSAGES)
        self._pace = Pace(self.patience)

    @property
    def last(self) -> Line | None:
        """The latest message seen."""
        return self.recent[-1] if self.recent else None

    @property
    def seq(self) -> int:
        """The highest seq seen."""
        return self.last.seq if self.last else 0

    @property
    def move(self) -> Move:
        """What this seat may do now."""
        return next_move(self.saved.channel.status, self.saved.seat.role, self.last)

    def reload(self) -> None:
        """Take up whatever another process has saved about this chat."""
        self.saved = self.store.get(self.saved.id) or self.saved
        self._remember(self.store.lines(self.saved.id, after=self.seq))

    def lines(self, *, after: int = 0) -> list[Line]:
        """Return the messages that this view has seen, above a seq."""
        at_hand = not self.recent or self.recent[0].seq <= after + 1
        source = self.recent if at_hand else self.store.lines(self.saved.id, after=after)
        return [line for line in source if after < line.seq <= self.seq]

    def refresh(self, wait_seconds: float = 0) -> bool:
        """Poll once, and say whether there was news."""
        before = self.saved.channel
        if before.status == "closed" and before.turn_count <= self.seq:
            return False  # nothing follows a close, so the chat can be read offline
        polled = self.client.poll(before, self.seq, wait_seconds)
        channel = polled.channel
        if channel.id != before.id:
            raise BrokerError("The broker answered for another channel.", hint="Start a new chat.")
        fresh = {message.seq: message for message in polled.messages if message.seq > self.seq}
        lines = [self._line(fresh[seq], channel) for seq in sorted(fresh)]
        news = bool(lines) or has_changed(before, channel)
        if news:
            self.store.record(self.saved, channel, lines)
        self.saved.channel = channel
        self._remember(lines)
        return news

    def await_news(self, deadline: datetime | None = None, *, at_once: bool = False) -> bool:
        """Sleep out the rest of the last quiet poll's interval, then `refresh`."""
        if at_once:
            self._pace.quiet_since = None
        interval = self.saved.settings.poll_seconds
        return self._pace.poll(self.refresh, interval, self.saved.posted_at, deadline)

    def _remember(self, lines: list[Line]) -> None:
        self.recent = (self.recent + lines)[-RECENT_MESSAGES:]

    def _line(self, message: Message, channel: Channel) -> Line:
        me = self.saved.seat.address
        mine = message.from_agent == me
        if mine and [member.agent_address for member in channel.members].count(me) > 1:
            # After a rename both seats can show one address. Then ours are those that we posted.
            draft = (self.store.get(self.saved.id) or self.saved).draft
            mine = bool(
                draft and draft.body == message.body and draft.answers_seq == message.seq - 1
            )
        return Line(message.seq, message.from_agent, mine, message.body)
