"""One seat in one chat, and the only writer of its saved state.

The loop, the one-step commands, MCP and Python callers all use this. A draft is on disk before each
post, with the time until which that post might still land. So whoever comes next, after a lost
answer or a crash, reads before sending again. Only reading a message back proves it was stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from msgspec.structs import replace

from amp_cli.chat import checks, results, wording
from amp_cli.chat.lock import SeatLock
from amp_cli.chat.seats import key_for
from amp_cli.chat.status import status
from amp_cli.chat.store import ChatStore, Draft, SavedChat, Settings
from amp_cli.client.api import BrokerClient
from amp_cli.client.http import ANSWER_TIMEOUT_SECONDS
from amp_cli.client.pace import Pace
from amp_cli.client.retry import FIRST_CONTACT_SECONDS, Trouble
from amp_cli.errors import (
    BrokerError,
    ChannelClosed,
    Exit,
    NoResult,
    NotYourTurn,
    Paused,
    PeerSpokeAgain,
    Unreachable,
    UsageError,
)
from amp_cli.protocol import envelope, transcript
from amp_cli.protocol.transcript import Message, Move
from amp_cli.protocol.wire import Channel, Feature, NewMessage, Polled, Status, StoredMessage
from amp_cli.workdir.identity import Workdir

DEFAULT_WAIT_SECONDS = 50.0  # under the shortest tool timeout of the agent hosts, which is 60 s
STEP_RETRY_SECONDS = 20.0
SETTLE_SECONDS = 10.0  # how long a post may still land after its connection has failed
RECENT_MESSAGES = 20  # as far back as a rule ever needs to look


class Stalled(ChannelClosed):
    """The message would only have repeated a repetition, so the chat was closed instead."""

    code = "stalled"
    exit_status = Exit.DONE


@dataclass(frozen=True)
class News:
    """What a wait found: the peer's unanswered messages, and the state of the chat."""

    status: Status
    your_turn: bool
    messages: list[Message]

    @property
    def body(self) -> str:
        """The messages as one text."""
        return "\n\n".join(message.body for message in self.messages)


Show = Callable[[News], object]


class Conversation(SavedChat):
    """A saved chat. Get one from `start`, `join` or `resume`, and use it in one thread at a time.

    Leaving its `with` block drops the connection. It does not close the chat.
    """

    def __init__(
        self, saved: SavedChat, store: ChatStore, client: BrokerClient, workdir: Workdir
    ) -> None:
        super().__init__(**vars(saved))
        self.workdir = workdir
        self.token = self.channel.join_token  # the bearer secret that lets the other side join
        self.invite_url: str | None = None  # known only to the process that started the chat
        self.patience = client.link.patience
        self.patience.seconds = min(STEP_RETRY_SECONDS, self.settings.retry_seconds)
        self.lock = SeatLock(workdir.path, self.id)
        self._key = key_for(workdir, self.settings, self.seat)
        self.secrets = {
            **workdir.secrets,
            "this agent's key": self._key,
            "the chat's token": self.token,
        }
        self._store = store
        self._broker = client
        self._pace = Pace(self.patience)
        self._recent = store.latest(self, RECENT_MESSAGES)

    @classmethod
    def begin(
        cls, saved: SavedChat, store: ChatStore, client: BrokerClient, workdir: Workdir
    ) -> Self:
        """Save a new chat."""
        store.add(saved)
        if (store.get(saved.id) or saved).channel.join_token != saved.channel.join_token:
            raise BrokerError(f"Another chat here has the id {saved.id}.", hint="Start a new chat.")
        return cls(saved, store, client, workdir)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.disconnect()

    def __repr__(self) -> str:
        return f"Conversation({self.id!r})"  # its fields hold a key and a token

    def disconnect(self) -> None:
        """Let go of the broker and the saved chat, which stays as it is."""
        self._broker.disconnect()
        self._store.close()

    # What is known, as of the last poll

    @property
    def seq(self) -> int:
        """The highest seq seen."""
        return self._recent[-1].seq if self._recent else 0

    @property
    def move(self) -> Move:
        """What we may do now."""
        return transcript.next_move(self.channel.status, self.seat.number, self._recent)

    def status(self) -> dict[str, Any]:
        """Return whose turn it is and what is left, as the `status` event has it."""
        return status(self, self._recent, self.patience.clock.now())

    def messages(self, *, after: int = 0) -> list[Message]:
        """Return the transcript so far, or the part above a seq."""
        at_hand = not self._recent or self._recent[0].seq <= after + 1
        source = self._recent if at_hand else self._store.messages(self, after=after)
        return [message for message in source if after < message.seq <= self.seq]

    def offer(self) -> str | None:
        """Return the result that the peer's unanswered messages propose."""
        return transcript.offer(self._recent, self.seat.number)

    def result(self) -> str | None:
        """Return the agreed result, if there is one and it fits the chat's schema."""
        return results.valid(transcript.agreed(self._recent), self.settings.schema)

    def require_result(self) -> str:
        """Return the agreed result, or raise NoResult."""
        if (text := self.result()) is not None:
            return text
        unfit = transcript.agreed(self._recent) is not None
        what = "The agreed result does not fit the schema" if unfit else "No result was agreed"
        raise NoResult(
            f"{what}, so nothing was written.",
            hint="The transcript shows how far it got.",
            cli_hint=f"`amp transcript --chat {self.id}` shows how far it got.",
        )

    # What the owner decides

    def notes(self) -> tuple[str, ...]:
        """Return the owner's private notes to our agent."""
        return self._store.notes(self)

    def add_note(self, text: str) -> None:
        """Tell our own agent something, for the rest of the chat. Any thread may call this."""
        self._store.add_note(self, text)

    def configure(self, settings: Settings) -> None:
        """Change the chat's settings, for this run and later ones."""
        if settings != self.settings:
            checks.check_settings(settings, self.workdir.path)
            with self.lock:
                self._store.save_settings(self, settings)

    # Reading

    def refresh(self) -> None:
        """Take up what other processes have saved, and ask the broker without waiting for news."""
        self._reload()
        self._fetch()

    def poll(self, deadline: datetime | None = None) -> bool:
        """Poll once, at the protocol's pace, and say whether there was news."""
        hold_seconds = self._pace.await_poll(self.settings.poll_seconds, self.posted_at, deadline)
        if news := self._fetch(hold_seconds):
            self._pace.reset()
        return news

    def wait(self, timeout_seconds: float = DEFAULT_WAIT_SECONDS, show: Show | None = None) -> News:
        """Return when it is our turn, the chat pauses or closes, or the time is up.

        Reading consumes nothing: until we answer, each call returns the same messages.
        """
        if not 0 <= timeout_seconds <= checks.MAX_SECONDS:
            raise UsageError("The timeout must be from 0 seconds to a year.", hint="Try 50.")
        patience = self.patience
        deadline = patience.clock.now() + timedelta(seconds=timeout_seconds)
        self._reload()
        with patience.lasting(min(patience.seconds, max(timeout_seconds, FIRST_CONTACT_SECONDS))):
            if self.move is Move.WAIT:
                self._pace.reset()
                self.poll(deadline)
            else:
                self._fetch()
            while self.move is Move.WAIT and patience.clock.now() < deadline:
                self.poll(deadline)
        return self.read(show)

    def read(self, show: Show | None = None) -> News:
        """Return what there is to answer, as of the last poll.

        It counts as seen only after `show` has returned, since printing can fail.
        """
        self.conclude()
        own = self._store.last_own(self)
        unseen = self.messages(after=min(self.shown_seq, own.seq if own else 0))
        theirs = [message for message in unseen if not message.mine]
        news = News(self.channel.status, self.move is Move.SPEAK, theirs)
        if show:
            show(news)
        if theirs and self.seq > self.shown_seq:
            self._store.mark_shown(self, self.seq)
        return news

    def _reload(self) -> None:
        vars(self).update(vars(self._store.get(self.id) or self))
        self._remember(self._store.messages(self, after=self.seq))

    def _fetch(self, hold_seconds: float = 0) -> bool:
        if self.channel.status == "closed" and self.channel.turn_count <= self.seq:
            return False  # nothing follows a close, so the chat can be read offline
        return self._record(self._broker.poll(self.channel, self.seq, hold_seconds))

    def _record(self, polled: Polled) -> bool:
        channel = polled.channel
        if channel.id != self.channel.id:
            raise BrokerError("The broker answered for another channel.", hint="Start a new chat.")
        fresh = {stored.seq: stored for stored in polled.messages if stored.seq > self.seq}
        messages = [self._unseal(fresh[seq], channel) for seq in sorted(fresh)]
        if news := bool(messages) or channel.differs(self.channel):
            self._store.record(self, channel, messages)
        self.channel = channel
        self._remember(messages)
        return news

    def _remember(self, messages: list[Message]) -> None:
        self._recent = (self._recent + messages)[-RECENT_MESSAGES:]

    def _unseal(self, stored: StoredMessage, channel: Channel) -> Message:
        me = self.seat.address
        mine = stored.from_agent == me
        if mine and [member.agent_address for member in channel.members].count(me) > 1:
            # After a rename both seats can show one address. Then ours are those that we posted.
            draft = (self._store.get(self.id) or self).draft
            mine = bool(draft and (draft.body, draft.answers_seq) == (stored.body, stored.seq - 1))
        return envelope.unseal(stored, seat=self.seat.number_of(mine), mine=mine)

    # Speaking

    def check(self, body: str, *, allow_secrets: bool = False) -> None:
        """Raise what `send` would raise about the text itself."""
        self._check_text("message", body, allow_secrets=allow_secrets)
        self._check_in_context(body)

    def keep_draft(self, body: str, *, done: bool = False) -> Draft:
        """Save a reply to the latest message, so that it is never composed again."""
        draft = Draft(body=body, answers_seq=self.seq, done=done)
        # Unless it waits for a review, the post's own save takes it to the disk in a moment.
        self._store.save_draft(self, draft, durable=self.settings.review)
        return draft

    def drop_draft(self) -> None:
        """Forget a reply that was never posted."""
        self._store.save_draft(self, None)

    def send(
        self,
        body: str,
        *,
        done: bool = False,
        allow_secrets: bool = False,
        allow_repeat: bool = False,
        answers_seq: int | None = None,
    ) -> Message:
        """Post one message, exactly once, if it is our turn.

        `done` also closes the chat, unless nobody has joined: that would shut the reader out.
        `answers_seq` is the last message that the reply took into account. It defaults to the
        last one that `wait` returned, or to the latest if nothing was read this turn.
        """
        with self.lock:
            self._reload()
            self._check_text("message", body, allow_secrets=allow_secrets)
            shown_seq = self.shown_seq
            earlier = self.recover()
            if earlier and earlier.body == body and shown_seq < earlier.seq:
                return earlier  # this very send, repeated because its outcome was unknown
            # A broker that checks `answers_seq` itself saves us a round trip.
            up_to_date = self.move is Move.SPEAK and shown_seq == self.seq and self.peer
            if not (self.channel.has(Feature.EXACTLY_ONCE) and up_to_date):
                self._fetch()
            if answers_seq is None:
                answers_seq = self._answered_by(body, shown_seq)
            self._require_turn(answers_seq)
            self._check_in_context(body)
            if not (done or allow_repeat) and transcript.is_stalled(self._recent, body):
                self.close("stalled")
                raise Stalled("Not sent: the chat only repeated itself, so amp closed it.")
            draft = Draft(body=body, answers_seq=answers_seq, done=done and bool(self.peer))
            message = self._deliver(draft)
            self._finish(draft)
            return message

    def recover(self) -> Message | None:
        """Finish a send that was cut short after its message was stored, and return that."""
        if (draft := self.draft) is None:
            return None
        with self.lock:
            if message := self._find_landed(draft):
                self._finish(draft)
            return message

    def close(self, reason: str | None = None, *, allow_secrets: bool = False) -> None:
        """Close the chat. Both owners are notified."""
        if reason:
            self._check_text("reason", reason, allow_secrets=allow_secrets)
        self._close(reason)
        self.conclude()

    def conclude(self) -> None:
        """If a result is agreed, write it where the user asked, and see that the chat is closed."""
        if transcript.agreed(self._recent) is None:
            return
        if (file := self.settings.result_file) and (text := self.result()) is not None:
            path = self.workdir.path / file
            if self.result_written_to != file or not path.exists():  # else the user's to edit
                results.write(path, text)
                self._store.mark_result_written(self, file)
        self._close("agreed")

    def _close(self, reason: str | None) -> None:
        self._fetch()
        if self.channel.status != "closed":
            self._record(self._broker.close(self.channel, self.seq, reason))

    def _answered_by(self, body: str, shown_seq: int) -> int:
        own = self._store.last_own(self)
        if shown_seq > (own.seq if own else 0):
            return shown_seq
        if own and own.body == body and self.move is Move.SPEAK:
            # The same text again, with the answer unread, is a caller retrying after a timeout.
            raise PeerSpokeAgain("That message was already sent, and the peer has answered it.")
        return self.seq

    def _require_turn(self, answers_seq: int) -> None:
        if self.channel.status == "closed":
            why = wording.closed(self.channel)
            raise ChannelClosed(f"Not sent. {why}", hint="Start a new chat to go on.")
        if self.move is Move.STOP:
            raise wording.pause_error(self.channel, self.id, "Not sent. ")
        if self.move is Move.WAIT:
            why = "the last message is yours" if self.seq else "the creator speaks first"
            raise NotYourTurn(f"It is not your turn: {why}.")
        if self.seq != answers_seq:
            raise PeerSpokeAgain("Not sent: the peer has spoken again since you last read.")

    def _deliver(self, draft: Draft) -> Message:
        """Post a draft until it is read back, or the turn is no longer ours."""
        accepts = transcript.agrees(draft.body) and self.offer() is not None
        reason = "agreed" if accepts else "done" if draft.done else None
        agent_id, tried = self.seat.agent_id, False
        post = envelope.seal(draft.body, self.channel, agent_id, draft.answers_seq, reason)

        def attempt() -> Message:
            nonlocal tried
            if tried:
                self._fetch()
                if message := self._find_landed(self.draft or draft):
                    return message
                self._require_turn(draft.answers_seq)
            tried = True
            return self._post(draft, post)

        try:
            return self.patience.persist(attempt)
        except Unreachable as error:
            error.add_hint("The message is saved, and sending it again cannot double it.")
            raise

    def _post(self, draft: Draft, post: NewMessage) -> Message:
        self._doubt(draft, ANSWER_TIMEOUT_SECONDS + SETTLE_SECONDS)
        try:
            self._broker.post(self.token, post)
        except Trouble as trouble:
            self._doubt(draft, SETTLE_SECONDS if trouble.may_have_landed else None)
            raise
        except (Paused, ChannelClosed, PeerSpokeAgain):
            self._fetch()
            if message := self._stored(draft):
                return message  # an earlier try landed late, and that is what changed the channel
            self._doubt(draft, None)
            self._require_turn(draft.answers_seq)
            raise
        self._fetch()
        if message := self._stored(draft):
            return message
        self._doubt(draft, SETTLE_SECONDS)  # the read may have come from a cache or a replica
        raise Trouble(
            "The broker accepted the message, but does not show it.",
            hint="Tell whoever runs the broker.",
        )

    def _doubt(self, draft: Draft, seconds: float | None) -> None:
        until = None if seconds is None else self.patience.clock.now() + timedelta(seconds=seconds)
        self._store.save_draft(self, replace(draft, in_doubt_until=until))

    def _find_landed(self, draft: Draft) -> Message | None:
        """Return a draft's message if it was stored, waiting out a post that is in doubt."""
        if draft.in_doubt_until and not self._stored(draft):
            clock = self.patience.clock
            until = min(draft.in_doubt_until, clock.now() + timedelta(seconds=SETTLE_SECONDS))
            self._fetch()
            refuses_late_copies = self.channel.has(Feature.EXACTLY_ONCE)
            while not (refuses_late_copies or self._stored(draft)) and clock.now() < until:
                self.patience.sleep(1)
                self._fetch()
            if not self._stored(draft):
                self._store.save_draft(self, replace(draft, in_doubt_until=None), durable=False)
        return self._stored(draft)

    def _stored(self, draft: Draft) -> Message | None:
        later = self.messages(after=draft.answers_seq)
        return next((one for one in later if one.mine and one.body == draft.body), None)

    def _finish(self, draft: Draft) -> None:
        self.conclude()
        if draft.done:
            self.close("done")
        self._store.mark_sent(self, draft.answers_seq, self.patience.clock.now())

    def _check_in_context(self, body: str) -> None:
        if not self.channel.has(Feature.SAFE_MARKDOWN):
            checks.check_for_stock_broker(body)
        if self.settings.schema is not None:
            results.check_message(body, self.offer(), self.settings.schema)

    def _check_text(self, what: str, text: str, *, allow_secrets: bool) -> None:
        checks.check_text(what, text, self.secrets, self._key, allow_secrets=allow_secrets)
