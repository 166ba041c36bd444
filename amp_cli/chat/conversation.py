"""One seat in one chat. The loop, the one-step commands, MCP and Python callers all use this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile
from typing import Any, Self

from amp_cli.chat import delivery, outcome, outgoing
from amp_cli.chat.feed import Feed
from amp_cli.chat.link import FIRST_CONTACT_SECONDS
from amp_cli.chat.seat import SeatLock
from amp_cli.chat.settings import MAX_SECONDS, check_settings
from amp_cli.chat.status import status
from amp_cli.errors import ChannelClosed, Exit, NoResult, PeerSpokeAgain, UsageError
from amp_cli.protocol import result
from amp_cli.protocol.turn import Line, Move, Role, is_stalled
from amp_cli.protocol.wire import Channel, Member, Status
from amp_cli.workdir.chats import Draft, Seat, Settings
from amp_cli.workdir.identity import Workdir

DEFAULT_WAIT_SECONDS = 50.0  # under the shortest tool timeout of the agent hosts, which is 60 s
STEP_RETRY_SECONDS = 20.0


class Stalled(ChannelClosed):
    """The message would only have repeated a repetition, so the chat was closed instead."""

    code = "stalled"
    exit_status = Exit.DONE


@dataclass(frozen=True)
class News:
    """What a wait found: the peer's unanswered messages, and the state of the chat."""

    status: Status
    your_turn: bool
    messages: list[Line]

    @property
    def body(self) -> str:
        """The messages as one text."""
        return "\n\n".join(line.body for line in self.messages)


Show = Callable[[News], object]


class Conversation:
    """A saved chat. Get one from `start`, `join` or `resume`, and use it in one thread at a time.

    Leaving its `with` block drops the connection. It does not close the chat.
    """

    def __init__(self, feed: Feed, workdir: Workdir, key: str) -> None:
        self.feed = feed
        self.patience = feed.patience
        self.workdir = workdir
        self.invite_url: str | None = None  # known only to the process that started the chat
        self.secrets = {
            **workdir.secrets,
            "this agent's key": key,
            "the chat's token": self.channel.join_token,
        }
        self.lock = SeatLock(workdir.path, self.id)
        self._key = key
        feed.patience.seconds = min(STEP_RETRY_SECONDS, self.settings.retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Let go of the broker and the saved chat, which stays as it is."""
        self.feed.client.disconnect()
        self.feed.store.close()

    @property
    def id(self) -> str:
        """The chat's id in this workdir. It is no secret."""
        return self.feed.saved.id

    @property
    def token(self) -> str:
        """The bearer secret that lets the other side join."""
        return self.channel.join_token

    @property
    def channel(self) -> Channel:
        """The channel as the last poll saw it."""
        return self.feed.saved.channel

    @property
    def settings(self) -> Settings:
        """What the user chose for this chat."""
        return self.feed.saved.settings

    @property
    def seat(self) -> Seat:
        """Who we are on which broker."""
        return self.feed.saved.seat

    @property
    def seq(self) -> int:
        """The highest seq seen."""
        return self.feed.seq

    @property
    def move(self) -> Move:
        """What we may do now, as of the last poll."""
        return self.feed.move

    @property
    def draft(self) -> Draft | None:
        """A reply that is written and not yet known to be stored."""
        return self.feed.saved.draft

    @property
    def role(self) -> Role:
        """Whether we opened the channel or joined it."""
        return self.seat.role

    @property
    def me(self) -> str:
        """Our address in this channel."""
        return self.seat.address

    @property
    def peer(self) -> Member | None:
        """The other member, once there is one."""
        return self.feed.saved.peer

    def refresh(self) -> None:
        """Ask the broker for news, without waiting for any."""
        self.feed.reload()
        self.feed.refresh()

    def status(self) -> dict[str, Any]:
        """Return whose turn it is and what is left, as `amp status --json` prints it."""
        return status(self.feed.saved, self.feed.recent, self.patience.clock.now())

    def messages(self) -> list[Line]:
        """Return the transcript so far."""
        return self.feed.lines()

    def notes(self) -> tuple[str, ...]:
        """Return the owner's private notes to our agent."""
        return (self.feed.store.get(self.id) or self.feed.saved).notes

    def add_note(self, text: str) -> None:
        """Tell our own agent something, for the rest of the chat. Any thread may call this."""
        self.feed.store.update(self.feed.saved, notes=(*self.notes(), text))

    def configure(self, settings: Settings) -> None:
        """Change the chat's settings, for this run and later ones."""
        if settings != self.settings:
            check_settings(settings, self.workdir.path)
            with self.lock:
                self.feed.store.update(self.feed.saved, settings=settings)

    def wait(self, timeout_seconds: float = DEFAULT_WAIT_SECONDS, show: Show | None = None) -> News:
        """Return when it is our turn, the chat pauses or closes, or the time is up.

        Reading consumes nothing: until we answer, each call returns the same messages.
        """
        feed = self.feed
        if not 0 <= timeout_seconds <= MAX_SECONDS:
            raise UsageError("The timeout must be from 0 seconds to a year.", hint="Try 50.")
        deadline = feed.patience.clock.now() + timedelta(seconds=timeout_seconds)
        feed.reload()
        retry_seconds = min(feed.patience.seconds, max(timeout_seconds, FIRST_CONTACT_SECONDS))
        with self.retrying_for(retry_seconds):
            if feed.move is Move.WAIT:
                feed.await_news(deadline, at_once=True)
            else:
                feed.refresh()
            while feed.move is Move.WAIT and feed.patience.clock.now() < deadline:
                feed.await_news(deadline)
        return self.read(show)

    def read(self, show: Show | None = None) -> News:
        """Return what there is to answer, as of the last poll.

        It counts as seen only after `show` has returned, since printing can fail.
        """
        self.conclude()
        feed, saved = self.feed, self.feed.saved
        own = feed.store.last_own_line(self.id)
        lines = feed.lines(after=min(saved.shown_seq, own.seq if own else 0))
        theirs = [line for line in lines if not line.mine]
        news = News(self.channel.status, feed.move is Move.SPEAK, theirs)
        if show:
            show(news)
        if theirs and feed.seq > saved.shown_seq:
            feed.store.update(saved, durable=False, shown_seq=feed.seq)
        return news

    def send(
        self,
        body: str,
        *,
        done: bool = False,
        allow_secrets: bool = False,
        allow_repeat: bool = False,
        answers_seq: int | None = None,
    ) -> Line:
        """Post one message, exactly once, if it is our turn.

        `done` also closes the chat, unless nobody has joined: that would shut the reader out.
        `answers_seq` is the last message that the reply took into account. It defaults to the
        last one that `wait` returned, or to the latest if nothing was read this turn.
        """
        feed = self.feed
        with self.lock:
            feed.reload()
            self._check_text("message", body, allow_secrets=allow_secrets)
            shown_seq = feed.saved.shown_seq
            earlier = self.recover()
            if earlier and earlier.body == body and shown_seq < earlier.seq:
                return earlier  # this very send, repeated because its outcome was unknown
            # An idempotent broker checks `answers_seq` itself, which saves a round trip.
            up_to_date = feed.move is Move.SPEAK and shown_seq == feed.seq and self.peer
            if not (self.channel.idempotent and up_to_date):
                feed.refresh()
            if answers_seq is None:
                answers_seq = self._answered_by(body, shown_seq)
            delivery.require_turn(feed, answers_seq)
            self._check_in_context(body)
            if not (done or allow_repeat) and is_stalled(self.feed.recent, body):
                self.close("stalled")
                raise Stalled("Not sent: the chat only repeated itself, so amp closed it.")
            draft = Draft(body=body, answers_seq=answers_seq, done=done and bool(self.peer))
            line = delivery.deliver(feed, draft, self._close_reason(draft))
            self._finish(draft)
            return line

    def recover(self) -> Line | None:
        """Finish a send that was cut short after its message was stored, and return that."""
        if (draft := self.draft) is None:
            return None
        with self.lock:
            if line := delivery.find_landed(self.feed):
                self._finish(draft)
            return line

    def check(self, body: str, *, allow_secrets: bool = False) -> None:
        """Raise what `send` would raise about the text itself."""
        self._check_text("message", body, allow_secrets=allow_secrets)
        self._check_in_context(body)

    def close(self, reason: str | None = None, *, allow_secrets: bool = False) -> None:
        """Close the chat. Both owners are notified."""
        if reason:
            self._check_text("reason", reason, allow_secrets=allow_secrets)
        delivery.close(self.feed, reason)
        self.conclude()

    def offer(self) -> str | None:
        """Return the result that the peer's unanswered messages propose."""
        run = list(takewhile(lambda line: not line.mine, reversed(self.feed.recent)))
        return result.on_the_table(run)

    def result(self) -> str | None:
        """Return the agreed result, if there is one and it fits the chat's schema."""
        return outcome.valid(result.agreed(self.feed.recent), self.settings.schema)

    def require_result(self) -> str:
        """Return the agreed result, or raise NoResult."""
        if (text := self.result()) is not None:
            return text
        unfit = result.agreed(self.feed.recent) is not None
        what = "The agreed result does not fit the schema" if unfit else "No result was agreed"
        raise NoResult(
            f"{what}, so nothing was written.",
            hint=f"`amp transcript --chat {self.id}` shows how far it got.",
        )

    def conclude(self) -> None:
        """If a result is agreed, write it where the user asked, and see that the chat is closed."""
        saved, file = self.feed.saved, self.settings.result_file
        if result.agreed(self.feed.recent) is None:
            return
        if file and (text := self.result()) is not None:
            path = self.workdir.path / file
            if saved.result_written_to != file or not path.exists():  # else the user's to edit
                outcome.write(path, text)
                self.feed.store.update(saved, result_written_to=file)
        delivery.close(self.feed, "agreed")

    def _answered_by(self, body: str, shown_seq: int) -> int:
        own = self.feed.store.last_own_line(self.id)
        if shown_seq > (own.seq if own else 0):
            return shown_seq
        if own and own.body == body and self.feed.move is Move.SPEAK:
            # The same text again, with the answer unread, is a caller retrying after a timeout.
            raise PeerSpokeAgain("That message was already sent, and the peer has answered it.")
        return self.feed.seq

    def _finish(self, draft: Draft) -> None:
        self.conclude()
        if draft.done:
            self.close("done")
        saved = self.feed.saved
        self.feed.store.update(
            saved,
            durable=False,
            draft=None,
            shown_seq=max(saved.shown_seq, draft.answers_seq),
            posted_at=self.patience.clock.now(),
        )

    def _close_reason(self, draft: Draft) -> str | None:
        if result.agrees(draft.body) and self.offer() is not None:
            return "agreed"
        return "done" if draft.done else None

    def _check_in_context(self, body: str) -> None:
        if self.channel.on_stock_broker:
            outgoing.check_for_stock_broker(body)
        if self.settings.schema is not None:
            outcome.check_message(body, self.offer(), self.settings.schema)

    def _check_text(self, what: str, text: str, *, allow_secrets: bool) -> None:
        outgoing.check_text(what, text, self.secrets, self._key, allow_secrets=allow_secrets)

    @contextmanager
    def retrying_for(self, seconds: float) -> Iterator[None]:
        """Change how long a request is retried, inside a `with` block."""
        patience = self.patience
        usual, patience.seconds = patience.seconds, seconds
        try:
            yield
        finally:
            patience.seconds = usual
