"""One contact's chat, as a listener answers it: a step of the usual loop whenever it has news.

Whatever goes wrong in one chat stays there. If it lasts, the chat is closed with a reason, so that
the caller is not left waiting.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from amp_cli import runtimes
from amp_cli.chat import checks, connect
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.loop import Audience, Loop
from amp_cli.chat.store import Seat, Settings
from amp_cli.client.retry import Patience
from amp_cli.errors import AmpError, Interrupted, SeatBusy, StorageError, Unreachable, UsageError
from amp_cli.listen.connections import SharedConnections
from amp_cli.protocol.contacts import Call
from amp_cli.protocol.transcript import Message, Move
from amp_cli.runtimes import Reply, Turn
from amp_cli.workdir.identity import Workdir, read_workdir

RETRY_SECONDS = (1.0, 15.0)  # after a failed reply; the next failure closes the chat
OUTAGE_SECONDS = 5.0
OWNER_SECONDS = 1.0  # between looks for the owner's answer to a question
FAILED = "the agent could not answer; its owner has the details"

_DAY_SECONDS = 24 * 3600


class CallLog:
    """Whoever follows a listener. Override what you need; any thread may call."""

    def call(self, chat: Conversation) -> None:
        """A contact opened a chat. `chat.seat.contact` is their name."""

    def message(self, chat: Conversation, message: Message) -> None:
        """A message arrived, or ours was stored."""

    def question(self, chat: Conversation) -> None:
        """Our agent asks its owner `chat.question`. Only this chat waits for the note."""

    def ended(self, chat: Conversation) -> None:
        """The chat closed, or paused at its limits."""

    def failed(self, contact: str, chat: Conversation | None, error: AmpError) -> None:
        """A step failed."""

    def note(self, text: str) -> None:
        """Something that a person would want to know."""


@dataclass(frozen=True, kw_only=True)
class ListenTerms:
    """What the owner chose for every chat. A caller has no say in any of it."""

    workdir: Path
    settings: Settings
    runtime: Callable[[Turn], str | Reply] | None
    max_replies: int
    allow_secrets: bool
    log: CallLog
    patience: Patience


class OverLimit(AmpError):
    """A contact has had all its replies for the day."""

    code = "over_limit"


def check_unattended(settings: Settings, workdir: Workdir, runtime: object) -> Settings:
    """Return settings that can answer with nobody there, or say why they cannot."""
    checks.check_settings(settings, workdir.path)
    if settings.review or settings.result_file or settings.runtime == "human":
        raise UsageError(
            "A listener answers many chats with nobody there, so it has no review, no result file "
            "and no human runtime.",
            hint="Leave those out.",
        )
    if runtime:
        return settings
    spec = runtimes.choose(
        None if settings.command else settings.runtime,
        settings.command,
        model=settings.model,
        tools=settings.tools,
        timeout_seconds=settings.turn_seconds,
        settings=workdir.settings,
        interactive=False,
        workdir=workdir.path,
    )
    chosen = replace(settings, runtime=spec.name, command=spec.command, model=spec.model)
    return check_unattended(chosen, workdir, spec)


class Answering(Audience):
    """One call. The listener updates `call` and `is_listed`, and lets one thread step it."""

    def __init__(
        self, call: Call, seat: Seat, terms: ListenTerms, shared: SharedConnections
    ) -> None:
        self.call = call
        self.seat = seat
        self.is_listed = True
        self.stepped_at = 0.0
        self.stop = Event()  # cuts a step short
        self._terms = terms
        self._shared = shared
        self._place: Workdir | None = None
        self._chat: Conversation | None = None
        self._loop: Loop | None = None
        self._handled: Call | None = None
        self._again_at: float | None = None
        self._failures = 0
        self._complaint = ""
        self._shown_seq: int | None = None
        self._known = "open", 0  # the status and the turn count, as of the last step
        self._shown_question: tuple[int, str | None] = 0, None
        self._asking_in: str | None = None  # the chat's id, while it waits for the owner

    @property
    def is_open(self) -> bool:
        """Whether it holds a connection and a runtime's session."""
        return self._chat is not None

    def is_due(self, now: float) -> bool:
        """Say whether there is something to do."""
        if self._again_at is not None:
            return now >= self._again_at
        # The list also changes with our own posts, and can be older than what a step has read.
        is_known = (self.call.status, self.call.turn_count) == self._known
        return self.call != self._handled and not is_known and self._known[0] != "closed"

    def put_down(self) -> None:
        """Let go of all but what is saved. The next step takes the chat up again."""
        if self._loop:
            self._loop.runtime.close()
        if self._chat:
            self._chat.disconnect()
        self._chat = self._loop = None

    def step(self) -> None:
        """Read the chat, answer if it is our turn, and note when to come back."""
        call = self.call
        try:
            pause = self._step()
            self._failures, self._complaint = 0, ""
        except Interrupted:
            if not self.stop.is_set():
                raise  # the reader of the log went away
            pause = 0
            self.put_down()
        except Exception as error:
            pause = self._after_failure(error)
            self.put_down()
        self._handled, self.stepped_at = call, self._now()
        self._again_at = None if pause is None else self.stepped_at + pause

    def _step(self) -> float | None:
        if self._still_asks():
            return OWNER_SECONDS
        terms, chat = self._terms, self._open()
        with chat.lock:
            chat.refresh()
            if self._failures > len(RETRY_SECONDS):
                chat.close(FAILED)
            if chat.channel.status == "closed":  # this must work even if the runtime cannot load
                for message in chat.messages(after=self._shown_seq or 0):
                    self.message(message)
            else:
                self._loop = self._loop or Loop(
                    chat, terms.runtime, audience=self, allow_secrets=terms.allow_secrets
                )
                try:
                    self._loop.step()
                except OverLimit as error:
                    terms.log.failed(self.call.contact, chat, error)
                    chat.close(f"over the limit of {terms.max_replies} replies in 24 hours")
        status = chat.channel.status
        if status not in ("open", self._known[0]):
            terms.log.ended(chat)
        asking = chat.id if chat.question and chat.move is Move.SPEAK else None
        if asking and (chat.seq, chat.question) != self._shown_question:
            terms.log.question(chat)
        self._known, self._asking_in = (status, chat.channel.turn_count), asking
        self._shown_question = chat.seq, chat.question
        if status == "closed":
            if self._loop:  # its process is emptied and kept, so that the next call finds one
                self._loop.prepare(for_another_chat=True)
                self._loop = None
            chat.leave()
        if status != "open":
            self.put_down()
        return None if chat.move is not Move.SPEAK else OWNER_SECONDS if asking else 0

    def _still_asks(self) -> bool:
        """Look for the owner's note on disk, so that a long wait costs the broker nothing."""
        if not self._asking_in or self.call != self._handled:
            return False
        saved = self._shared.store.get(self._asking_in)
        return bool(saved and saved.question)

    def _open(self) -> Conversation:
        terms = self._terms
        if self._place is None or self.call.status != "closed":  # a closed chat sends nothing
            self._place = read_workdir(terms.workdir)
        place = self._place
        if self._chat and self._chat.workdir.secrets != place.secrets:
            self.put_down()  # one that was added since must be guarded too
        if self._chat is None:
            patience = Patience(clock=terms.patience.clock, stop=self.stop)
            seat = replace(self.seat, contact=self.call.contact)
            client = self._shared.client(place, terms.settings, seat, patience)
            self._chat = connect.answer(
                self.call.join_token, seat, place, terms.settings, self._shared.store, client
            )
            self._chat.configure(terms.settings)
        if self._shown_seq is None:
            self._shown_seq = max((one.seq for one in self._chat.messages() if one.mine), default=0)
            if not self._shown_seq:
                terms.log.call(self._chat)
        return self._chat

    def _after_failure(self, cause: Exception) -> float:
        error = cause if isinstance(cause, AmpError) else AmpError(f"{cause!r} was raised.")
        if error.message != self._complaint:
            self._complaint = error.message
            self._terms.log.failed(self.call.contact, self._chat, error)
        if isinstance(error, Unreachable | SeatBusy | StorageError):
            return OUTAGE_SECONDS
        self._failures += 1
        if self._failures > len(RETRY_SECONDS) + 1:  # it cannot even be closed
            return 12 * OUTAGE_SECONDS
        return (*RETRY_SECONDS, 0)[self._failures - 1]

    def _now(self) -> float:
        return self._terms.patience.clock.now().timestamp()

    # The loop's audience

    def message(self, message: Message) -> None:
        assert self._chat
        if message.seq > (self._shown_seq or 0):
            self._shown_seq = message.seq
            self._terms.log.message(self._chat, message)
        if message.seq == self._chat.seq:
            self._chat.mark_read()

    def composing(self) -> None:
        name, now, most = self.call.contact, self._now(), self._terms.max_replies
        if not self._shared.book.count_reply(name, now, since=now - _DAY_SECONDS, most=most):
            raise OverLimit(
                f"{name} has had {most} replies in 24 hours, so this chat is closed unanswered.",
                hint="Raise the limit if that is too few.",
                cli_hint="--max-replies raises the limit.",
            )

    def note(self, text: str) -> None:
        self._terms.log.note(f"{self.call.contact}: {text}")
