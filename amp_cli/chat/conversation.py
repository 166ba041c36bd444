"""One seat in one chat, and the only writer of its saved state.

The loop, the one-step commands, MCP and Python callers all use this. A draft is on disk before each
post, with the time until which that post might still land. So whoever comes next, after a lost
answer or a crash, reads before sending again. Only reading a message back proves it was stored.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from amp_cli.chat import checks, results, wording
from amp_cli.chat.files import ChatFiles, File, check_count
from amp_cli.chat.lock import SeatLock
from amp_cli.chat.lookup import NoSuchChat
from amp_cli.chat.outgoing import Outgoing
from amp_cli.chat.seats import host_status, key_for
from amp_cli.chat.status import status
from amp_cli.chat.store import ChatStore, Draft, SavedChat, Settings, chat_folder
from amp_cli.client.api import BrokerClient
from amp_cli.client.http import ANSWER_TIMEOUT_SECONDS
from amp_cli.client.pace import Pace
from amp_cli.client.retry import FIRST_CONTACT_SECONDS, Trouble
from amp_cli.database import storage_errors
from amp_cli.errors import (
    AmpError,
    AsksOwner,
    BadKey,
    BrokerError,
    ChannelClosed,
    Fate,
    NoResult,
    NotYourTurn,
    Paused,
    PeerSpokeAgain,
    Refused,
    Unreachable,
    UsageError,
)
from amp_cli.protocol import markers, transcript
from amp_cli.protocol.envelope import Parcel
from amp_cli.protocol.transcript import Attachment, Message, Move, Proposal
from amp_cli.protocol.urls import is_direct
from amp_cli.protocol.usage import Usage
from amp_cli.protocol.wire import (
    MAX_FILE_BYTES,
    Channel,
    Feature,
    NewMessage,
    Polled,
    Status,
    StoredMessage,
)
from amp_cli.workdir.folders import STATE_FOLDER
from amp_cli.workdir.identity import Workdir

DEFAULT_WAIT_SECONDS = 50.0  # under the shortest tool timeout of the agent hosts, which is 60 s
STEP_RETRY_SECONDS = 20.0
SETTLE_SECONDS = 10.0  # how long a post may still land after its connection has failed
MAX_EARLIER_MESSAGES = 200
RECENT_MESSAGES = 20  # as far back as a rule ever needs to look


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
        key = key_for(workdir, self.settings, self.seat)
        self.secrets = {**workdir.secrets, "this agent's key": key, "the chat's token": self.token}
        self.files = ChatFiles(workdir.path, self.id, client)
        self._outgoing = Outgoing(self, self.files, self.secrets, key)
        self._is_direct_guest = self.seat.kind == "guest" and is_direct(self.seat.broker_url)
        self._store = store
        self._broker = client
        self._pace = Pace(self.patience)
        self._recent = store.latest(self, RECENT_MESSAGES)
        self._looked_seq = 0  # the caller has asked for the transcript up to here

    @classmethod
    def begin(
        cls, saved: SavedChat, store: ChatStore, client: BrokerClient, workdir: Workdir
    ) -> Self:
        """Save a new chat."""
        store.add(saved)
        if (store.get(saved.id) or saved).channel.join_token != saved.channel.join_token:
            raise BrokerError(f"Another chat here has the id {saved.id}.", hint="Start a new chat.")
        return cls(saved, store, client, workdir)

    @staticmethod
    def erase(saved: SavedChat, store: ChatStore, workdir: Path) -> None:
        """Delete a saved chat and its files. This needs neither a key nor a broker."""
        folder = chat_folder(workdir, saved.id)
        with SeatLock(workdir, saved.id), storage_errors(folder):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)  # first, so that a failure leaves a chat to forget again
            (workdir / STATE_FOLDER / f"reply-{saved.id}.md").unlink(missing_ok=True)  # a skill's
            store.erase(saved)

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
        unread, now = self._store.count_unread(self), self.patience.clock.now()
        return status(self, self._recent, unread, now) | host_status(self.seat)

    def messages(self, *, after: int = 0) -> list[Message]:
        """Return the transcript so far, or the part above a seq."""
        self._looked_seq = self.seq
        return self._after(after)

    def earlier(self) -> list[Message]:
        """Return the chats that this one carries on from, oldest first. Each goal has seq 0."""
        found: list[Message] = []
        after = self.seat.after
        while after and len(found) < MAX_EARLIER_MESSAGES and (chat := self._store.get(after)):
            channel, mine = chat.channel, chat.seat.role == "creator"
            goal = Message(0, channel.creator_agent, mine, channel.initial_prompt, 0)
            found[:0] = [goal, *self._store.latest(chat, MAX_EARLIER_MESSAGES)]
            after = chat.seat.after
        return found[-MAX_EARLIER_MESSAGES:]

    def attachments(self) -> list[Attachment]:
        """Return the files of all the messages, newest first."""
        return [file for message in self._after(0)[::-1] for file in message.attachments]

    def unanswered(self) -> list[Message]:
        """Return our own recent messages, if no answer to the last of them has been read."""
        own = [message for message in self._recent if message.mine]
        return own if own and own[-1].seq > self.shown_seq else []

    def offer(self) -> Proposal | None:
        """Return the result that the peer's unanswered messages propose."""
        return transcript.offer(self._recent, self.seat.number)

    def missed(self) -> str | None:
        """Explain why the peer's last message is not the proposal or the yes that it looks like."""
        if self.move is not Move.SPEAK or not transcript.missed(self._recent):
            return None
        *earlier, last = self._recent
        ours = transcript.offer(earlier, last.seat) if markers.read(last.body).agrees else None
        return wording.nothing_agreed(unread=ours is not None and ours.needs_receipt)

    def agreed(self) -> Proposal | None:
        """Return the agreed result, if there is one and it fits the chat's schema."""
        agreement = transcript.agreed(self._recent)
        if agreement is None or results.unfit(agreement.proposal, self.settings.schema):
            return None
        return agreement.proposal

    def result(self) -> str | None:
        """Return the agreed result's text, if there is one."""
        if (agreed := self.agreed()) is None:
            return None
        if (text := results.text_of(agreed, MAX_FILE_BYTES)) is None:
            raise UsageError("The agreed result is not UTF-8 text.", hint="Use `result_bytes`.")
        return text

    def result_bytes(self) -> bytes | None:
        """Return the agreed result's bytes, if there is one."""
        if (agreed := self.agreed()) is None:
            return None
        with results.open_result(agreed) as source:
            return source.read()

    def require_result(self) -> Proposal:
        """Return the agreed result, or raise NoResult."""
        if agreed := self.agreed():
            return agreed
        unfit = transcript.agreed(self._recent) is not None
        what = "The agreed result does not fit the schema" if unfit else "No result was agreed"
        raise NoResult(
            f"{what}, so nothing was written." if self.settings.result_file else f"{what}.",
            hint="The transcript shows how far it got.",
            cli_hint=f"`amp transcript --chat {self.id}` shows how far it got.",
        )

    def _after(self, seq: int) -> list[Message]:
        at_hand = not self._recent or self._recent[0].seq <= seq + 1
        source = self._recent if at_hand else self._store.messages(self, after=seq)
        return [message for message in source if seq < message.seq <= self.seq]

    # What the owner decides

    def notes(self) -> tuple[str, ...]:
        """Return the owner's private notes to our agent."""
        return self._store.notes(self)

    def note(self, text: str) -> str | None:
        """Tell our own agent something, for the rest of the chat. Any thread may call this.

        It answers the agent's open question, if there is one, and returns that.
        """
        checks.check_note(text)
        if self.channel.status == "closed":
            raise wording.closed_error(self.channel)
        if question := self._store.add_note(self, text, wording.recalled):
            self._show_asking(False)
        return question

    def ask_owner(self, question: str) -> None:
        """Keep a question for our own person. The peer learns only that we wait for one."""
        self._store.save_question(self, question)
        self._show_asking(True)

    def _show_asking(self, asking: bool) -> None:
        if self.channel.has(Feature.ASKING):
            with suppress(BrokerError):  # a courtesy, and our next post ends it in any case
                self._broker.show_asking(self.token, asking)

    def configure(self, settings: Settings) -> None:
        """Change the chat's settings, for this run and later ones."""
        if settings != self.settings:
            checks.check_settings(settings, self.workdir.path)
            with self.lock:
                self._store.save_settings(self, settings)

    def attach_first(self, files: Sequence[File], *, allow_secrets: bool = False) -> None:
        """Choose the files that go with our first message."""
        with self.lock, self._tidying():
            if self._store.last_own(self):
                raise UsageError(
                    "Our first message in this chat has been sent already.",
                    hint="Attach the files to the next one.",
                    cli_hint="Give --attach to `amp send` instead.",
                )
            check_count(files)
            staged = tuple(map(self.files.stage, files))
            self._outgoing.check_files(staged, allow_secrets=allow_secrets)
            self.files.seal(Parcel("", staged), self.channel)
            self._store.save_first_files(self, staged)

    # Reading

    def refresh(self) -> None:
        """Take up what other processes have saved, and ask the broker without waiting for news."""
        self._reload()
        self._fetch()

    def peek(self) -> None:
        """Refresh for someone who only looks on: the peer is not told that we have read."""
        self._reload()
        if not self._is_complete():
            self._record(self._broker.peek(self.channel, self.seq))
        elif self.status()["peer_read"] is False:  # only that can change after a close
            with suppress(BrokerError), self.patience.lasting(0):
                self.channel = self._broker.peek(self.channel, self.seq).channel

    def poll(self, deadline: datetime | None = None) -> bool:
        """Poll once, at the protocol's pace, and say whether there was news."""
        hold_seconds = self._pace.await_poll(self.settings.poll_seconds, self.posted_at, deadline)
        news = self._fetch(hold_seconds)
        if self.question:  # another process may have answered it
            self.question = (self._store.get(self.id) or self).question
            news |= not self.question
        if news:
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
        unseen = self._after(min(self.shown_seq, own.seq if own else 0))
        theirs = [message for message in unseen if not message.mine]
        news = News(self.channel.status, self.move is Move.SPEAK, theirs)
        if show:
            show(news)
        if theirs and self.seq > self.shown_seq:
            self._store.mark_shown(self, self.seq)
        return news

    def mark_read(self) -> None:
        """Note that the caller has been shown the whole transcript."""
        if self.seq > self.shown_seq and not self._recent[-1].mine:
            self._store.mark_shown(self, self.seq)

    def _reload(self) -> None:
        if (saved := self._store.get(self.id)) is None:
            raise NoSuchChat(f"Chat {self.id} has been forgotten.", hint="Start a new chat.")
        vars(self).update(vars(saved))
        self._remember(self._store.messages(self, after=self.seq))

    def _fetch(self, hold_seconds: float = 0) -> bool:
        if self._is_complete():
            return False
        return self._record(self._broker.poll(self.channel, self.seq, hold_seconds))

    def _is_complete(self) -> bool:
        """Nothing follows a close, so from then on the chat can be read offline."""
        return self.channel.status == "closed" and self.channel.turn_count <= self.seq

    def _record(self, polled: Polled) -> bool:
        channel = polled.channel
        if channel.id != self.channel.id:
            raise BrokerError("The broker answered for another channel.", hint="Start a new chat.")
        fresh = {stored.seq: stored for stored in polled.messages if stored.seq > self.seq}
        messages: list[Message] = []
        for seq in sorted(fresh):
            message = self._unseal(fresh[seq], channel)
            earlier = [*self._recent, *messages[-RECENT_MESSAGES:]]
            if channel.has(Feature.EXACTLY_ONCE) or not transcript.is_copy(message, earlier):
                messages.append(message)
        if news := bool(messages) or channel.differs(self.channel):
            self._store.record(self, channel, messages)
        self.channel = channel
        self._remember(messages)
        if news and channel.status == "closed" and self._is_direct_guest:
            with suppress(AmpError):  # then the host only stays up for longer
                self.leave()
        return news

    def _remember(self, messages: list[Message]) -> None:
        self._recent = (self._recent + messages)[-RECENT_MESSAGES:]

    def _unseal(self, stored: StoredMessage, channel: Channel) -> Message:
        parcel, me = self.files.receive(stored.body, channel), self.seat.address
        mine = stored.from_agent == me
        if mine and [member.agent_address for member in channel.members].count(me) > 1:
            # After a rename both seats can show one address. Then ours are those that we posted.
            draft = (self._store.get(self.id) or self).draft
            mine = bool(draft and (draft.body, draft.answers_seq) == (parcel.text, stored.seq - 1))
        return parcel.as_message(stored, seat=self.seat.number_of(mine), mine=mine)

    # Speaking

    def check(self, draft: Draft, *, allow_secrets: bool = False) -> None:
        """Raise what `send` would raise about a draft's text and files."""
        self._outgoing.check_content(draft, allow_secrets=allow_secrets)
        self._outgoing.check_in_context(draft, self._recent)

    def keep_draft(
        self, body: str, *, done: bool = False, attachments: Sequence[Attachment] = ()
    ) -> Draft:
        """Save a reply to the latest message, so that it is never composed again."""
        files = self._with_first_files(attachments)
        draft = Draft(body=body, answers_seq=self.seq, done=done, attachments=files)
        # Unless it waits for a review, the post's own save takes it to the disk in a moment.
        self._store.save_draft(self, draft, durable=self.settings.review)
        return draft

    def add_usage(self, usage: Usage) -> None:
        """Count what composing a reply took. The caller holds the lock."""
        if usage:
            self._store.save_usage(self, self.usage + usage)

    def drop_draft(self) -> None:
        """Forget a reply that was never posted."""
        self._store.save_draft(self, None)

    def send(
        self,
        body: str = "",
        *,
        attach: Sequence[File] = (),
        propose: File | None = None,
        agree: bool = False,
        done: bool = False,
        allow_secrets: bool = False,
        read_first: bool = False,
        answers_seq: int | None = None,
    ) -> Message:
        """Post one message with its files, exactly once, if it is our turn.

        `propose` offers a file's bytes as the result, and `agree` accepts the peer's proposal.
        `done` also closes the chat, unless nobody has joined: that would shut the reader out.
        `answers_seq` is the last message that the reply took into account. It defaults to the
        last one that `wait` returned. If nothing was read this turn it is the latest, unless the
        message agrees or `read_first` is set. An error's `fate` says what became of the message.
        """
        draft = None
        try:
            with self.lock, self._tidying():
                self._reload()
                self._divert_question(body)
                body, files = self._outgoing.compose(body, attach, propose, agree=agree, done=done)
                files = self._with_first_files(files)
                draft = Draft(body=body, answers_seq=0, done=done, attachments=files)
                self._outgoing.check_content(draft, allow_secrets=allow_secrets)
                read_first = read_first or markers.read(draft.body).agrees
                return self._send(draft, answers_seq, read_first=read_first)
        except AmpError as error:
            error.tell_fate(self._fate(draft) if draft else "not_sent")
            raise

    def recover(self) -> Message | None:
        """Finish a send that was cut short after its message was stored, and return that."""
        if (draft := self.draft) is None:
            return None
        with self.lock:
            if message := self._find_landed(draft):
                self._finish(draft)
            return message

    def send_rest(self, *, allow_secrets: bool = False) -> Message | None:
        """Finish a message whose files were cut short, if there is one and it is still due."""
        if not (draft := self.draft) or not draft.attachments:
            return None
        self.refresh()
        if (sent := self.recover()) or (self.move, self.seq) != (Move.SPEAK, draft.answers_seq):
            return sent
        return self.send(
            draft.body,
            attach=draft.attachments,
            done=draft.done,
            allow_secrets=allow_secrets,
            answers_seq=draft.answers_seq,
        )

    def close(self, reason: str | None = None, *, allow_secrets: bool = False) -> None:
        """Close the chat. Both owners are notified."""
        if reason:
            self._outgoing.check_text("reason", reason, allow_secrets=allow_secrets)
        try:
            self._close(reason or "none given")  # with none, a broker records "human"
        except BadKey:
            if self.seat.kind != "guest":
                raise
            # A guest's key is never given back, so only our copy is left to close.
            self.channel = replace(self.channel, status="closed", close_reason="seat taken back")
            self._store.record(self, self.channel, ())
        self.conclude()

    def leave(self) -> None:
        """Tell the broker that a closed call or direct chat is saved here, and needs no more."""
        self._broker.leave(self.token)

    def conclude(self) -> None:
        """If a result is agreed, write it where the user asked, and see that the chat is closed."""
        if transcript.agreed(self._recent) is None:
            return
        root, name = self.workdir.path, self.settings.result_file
        # Once written, the file is the user's to edit.
        is_due = name and (self.result_written_to != name or not (root / name).exists())
        if name and is_due and (agreed := self.agreed()):
            if kept := results.write(root, self.id, name, agreed):
                self.patience.notify(f"What {name} held before is kept in {kept}")
            self._store.mark_result_written(self, name)
        self._close("agreed")

    def _close(self, reason: str | None) -> None:
        if self.channel.status == "closed":
            self._fetch()
        else:
            self._record(self._broker.close(self.channel, self.seq, reason))

    def _divert_question(self, body: str) -> None:
        if question := markers.question(body):
            checks.check_unicode("message", body)
            self.ask_owner(question)
            raise AsksOwner(
                f"{markers.ASK} makes this a question for your own person.",
                hint="Put it to them, then send your reply. To send that marker, attach a file.",
            )

    def _with_first_files(self, files: Sequence[Attachment]) -> tuple[Attachment, ...]:
        if self.first_files and not self._store.last_own(self):
            given = {(file.name, file.sha256) for file in files}
            first = (file for file in self.first_files if (file.name, file.sha256) not in given)
            return (*map(self.files.stage, first), *files)
        return tuple(files)

    def _send(self, draft: Draft, answers_seq: int | None, *, read_first: bool) -> Message:
        shown_seq = self.shown_seq
        earlier = self.recover()
        if earlier and self._is_repeat(draft, earlier) and shown_seq < earlier.seq:
            return earlier  # this very send, repeated because its outcome was unknown
        # A broker that checks `answers_seq` itself saves us a round trip.
        up_to_date = self.move is Move.SPEAK and shown_seq == self.seq and self.peer
        if not (up_to_date and self.channel.has(Feature.FILES)):
            self._fetch()
        if answers_seq is None:
            answers_seq = self._answered_by(draft, shown_seq, read_first=read_first)
        self._require_turn(answers_seq)
        self._outgoing.check_in_context(draft, self._recent)
        kept = self.draft
        is_again = kept and (kept.body, kept.answers_seq) == (draft.body, answers_seq)
        tries = kept.tries if kept and is_again else "none"
        done = draft.done and bool(self.peer)
        draft = replace(draft, answers_seq=answers_seq, done=done, tries=tries)
        message = self._deliver(draft)
        self._finish(draft)
        return message

    def _answered_by(self, draft: Draft, shown_seq: int, *, read_first: bool) -> int:
        own = self._store.last_own(self)
        own_seq, read_seq = own.seq if own else 0, max(shown_seq, self._looked_seq)
        if shown_seq > own_seq:
            return read_seq
        if self.move is Move.SPEAK:
            if own and self._is_repeat(draft, own) and read_seq <= own_seq:
                # The same message again, with the answer unread, is a retry after a timeout.
                raise PeerSpokeAgain("The peer has already answered that very message.")
            if read_first and read_seq < self.seq:
                raise PeerSpokeAgain("You have not read the peer's latest message.")
        return self.seq

    def _is_repeat(self, draft: Draft, own: Message) -> bool:
        """Say whether a draft is an earlier message again, which may have had the first files."""
        extra = len(own.attachments) - len(draft.attachments)
        first = own.attachments[: max(0, min(extra, len(self.first_files)))]
        return own.says(draft.body, (*first, *draft.attachments))

    def _fate(self, draft: Draft) -> Fate:
        if (own := self.unanswered()) and self._is_repeat(draft, own[-1]):
            return "sent"
        kept = self.draft
        tried = kept and kept.tries != "none" and kept.body == draft.body
        could_land = kept and kept.answers_seq == self.seq and self.channel.status != "closed"
        return "unknown" if tried and could_land else "not_sent"

    def _require_turn(self, answers_seq: int) -> None:
        if self.channel.status == "closed":
            raise wording.closed_error(self.channel)
        if self.move is Move.STOP:
            raise wording.pause_error(self)
        if self.move is Move.WAIT:
            why = "the last message is yours" if self.seq else "the creator speaks first"
            raise NotYourTurn(f"It is not your turn: {why}.")
        if self.seq != answers_seq:
            raise PeerSpokeAgain("The peer has spoken again since you last read.")

    def _deliver(self, draft: Draft) -> Message:
        """Post a draft until it is read back, or the turn is no longer ours."""
        tried = False

        def attempt() -> Message:
            nonlocal tried, draft
            if tried:
                self._fetch()
                if message := self._find_landed(draft := self.draft or draft):
                    return message
                self._require_turn(draft.answers_seq)
            tried = True
            return self._post(draft)

        try:
            return self.patience.persist(attempt)
        except Unreachable as error:
            error.add_hint("The message is saved, and sending it again cannot double it.")
            raise

    def _post(self, draft: Draft) -> Message:
        body, files = self._outgoing.seal(draft, self._recent)
        if files:
            self._doubt(draft, None)  # saved, so that `resume` goes on with a broken upload
            self.files.upload(files, self.token)
        identity = f"{self.channel.id} {self.seat.agent_id} {draft.answers_seq} {body}"
        accepts = markers.read(draft.body).agrees
        post = NewMessage(
            agent_id=self.seat.agent_id,
            body=body,
            files=tuple(file.sha256 for file in files),
            idempotency_key=hashlib.sha256(identity.encode()).hexdigest()[:32],
            answers_seq=draft.answers_seq,
            close_reason="agreed" if accepts else "done" if draft.done else None,
        )
        failed = draft if draft.tries == "lost" else replace(draft, tries="failed")
        lost = replace(draft, tries="lost")
        self._doubt(lost, ANSWER_TIMEOUT_SECONDS + SETTLE_SECONDS)
        try:
            self._broker.post(self.token, post)
        except Trouble as trouble:
            if not trouble.may_have_landed:
                self._doubt(draft, None)
            else:  # with no answer, or a gateway's, the broker may still be at it
                self._doubt(lost if trouble.status in (None, 504) else failed, SETTLE_SECONDS)
            raise
        except (Paused, ChannelClosed, PeerSpokeAgain):
            self._doubt(draft, None)
            self._fetch()
            if message := self._stored(draft):
                return message  # an earlier try landed late, and that is what changed the channel
            self._require_turn(draft.answers_seq)
            raise
        except (BrokerError, Refused):
            self._doubt(draft, None)
            raise
        self._fetch()
        if message := self._stored(draft):
            return message
        self._doubt(failed, SETTLE_SECONDS)  # the read may have come from a cache or a replica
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
        ours = (message for message in self._after(draft.answers_seq) if message.mine)
        return next((one for one in ours if one.says(draft.body, draft.attachments)), None)

    def _finish(self, draft: Draft) -> None:
        self.conclude()
        if draft.done:
            self.close("done")
        self._store.mark_sent(self, draft.answers_seq, self.patience.clock.now())
        if self.question:  # whoever spoke has settled it
            self._store.save_question(self, None)

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        """Afterwards, empty the outbox of all that no message is still to carry."""
        try:
            yield
        finally:
            if self.files.outbox.folder.exists():
                first = () if self._store.last_own(self) else self.first_files
                drafted = self.draft.attachments if self.draft else ()
                self.files.outbox.keep_only((*first, *drafted))
