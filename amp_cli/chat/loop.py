"""The loop: wait, compose, send, until the chat closes or needs a human.

It keeps nothing that matters in memory, so a new one carries on from wherever the last one died.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from amp_cli import runtimes
from amp_cli.chat import replies
from amp_cli.chat.checks import LooksSecret
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.prompt import next_turn
from amp_cli.chat.results import InvalidResult
from amp_cli.chat.store import Draft, Settings
from amp_cli.errors import (
    ChannelClosed,
    ConfigError,
    HoldsSecret,
    NotYourTurn,
    Paused,
    PeerSpokeAgain,
    Refused,
    TooLarge,
)
from amp_cli.protocol import markers
from amp_cli.protocol.envelope import DoesNotFit
from amp_cli.protocol.transcript import Message, Move, is_stalled
from amp_cli.protocol.wire import MAX_BODY_BYTES, Status
from amp_cli.runtimes import Host, Reply, RuntimeSpec, ToolMode, Turn
from amp_cli.secrets import file_secrets
from amp_cli.trust import check_link
from amp_cli.workdir.textfile import read_text

# How often a refused reply goes back to the runtime. A secret never does: the owner should know.
_CORRECTIONS = {
    "too_large": 1,
    "breaks_broker": 1,
    "invalid_result": 2,
    "ambiguous": 2,
    "bad_reply": 2,
}


@dataclass(frozen=True)
class Rejected:
    """A reviewer's no, with what the agent should do instead."""

    note: str


class _Asked(Exception):
    """The runtime's turn ended in a question for its owner."""


class Audience:
    """Whoever follows a loop. Override what you need."""

    stays = False
    """Wait through a pause or a question, whatever the chat's settings say."""

    def message(self, message: Message) -> None:
        """A message arrived, or ours was stored."""

    def waiting(self) -> None:
        """It is the peer's turn."""

    def composing(self) -> None:
        """The runtime is at work."""

    def paused(self) -> None:
        """The chat paused, and the loop stays for a human's Continue."""

    def question(self, body: str) -> str | None:
        """Our agent asks its owner. Return the answer, or None to leave it to a later note."""
        return None

    def note(self, text: str) -> None:
        """Something that a person would want to know."""

    def review(self, reply: Reply) -> Reply | Rejected:
        """Approve, edit or reject a reply. Called only when the chat's settings ask for review."""
        return reply

    ask: Callable[[], str] | None = None
    """Returns a message that the person wrote, for the `human` runtime."""

    writing: Callable[[str], None] | None = None
    """Is shown a model's reply so far, each time it changes. It may never be sent."""


def run(
    chat: Conversation,
    runtime: Callable[[Turn], str | Reply] | None = None,
    *,
    audience: Audience | None = None,
    allow_secrets: bool = False,
) -> Status:
    """Take our turns until the chat is `closed` or `pending_human`, and return which.

    The second means a pause, or else that `chat.question` waits for a note.
    `runtime` composes each reply. Without it, the one in the chat's settings does.
    """
    loop = Loop(chat, runtime, audience=audience, allow_secrets=allow_secrets)
    with closing(loop.runtime), chat.lock, chat.patience.lasting(chat.settings.retry_seconds):
        chat.refresh()
        while loop.step():
            while not loop.can_speak and not chat.poll():
                pass
    return "closed" if chat.channel.status == "closed" else "pending_human"


def _context(chat: Conversation) -> dict[str, str]:
    """Read the files that the owner shared, and guard their secrets like those of `.env`."""
    context = {}
    for name in chat.settings.context:
        check_link(chat.workdir.path, Path(name))
        try:
            context[name] = read_text(chat.workdir.path / name)
        except ConfigError as error:
            error.add_hint("", "Or name the chat's files anew with `amp resume --context FILE`.")
            raise
        chat.secrets |= file_secrets(name, context[name])
    return context


def _spec(settings: Settings) -> RuntimeSpec:
    return RuntimeSpec(
        name=settings.runtime or "",
        command=settings.command,
        model=settings.model,
        tools=cast(ToolMode, settings.tools),
        timeout_seconds=settings.turn_seconds,
    )


class Loop:
    """Takes one chat's turns, a step at a time. Its caller holds the chat's lock, and polls."""

    def __init__(
        self,
        chat: Conversation,
        runtime: Callable[[Turn], str | Reply] | None = None,
        *,
        audience: Audience | None = None,
        allow_secrets: bool = False,
    ) -> None:
        self.chat = chat
        self.audience = audience or Audience()
        self.allow_secrets = allow_secrets
        self.context = _context(chat)
        host = Host(
            workdir=chat.workdir.path,
            secrets=list(chat.secrets.values()),
            settings=chat.workdir.settings,
            stop=chat.patience.stop,
            ask=self.audience.ask,
            on_text=self.audience.writing,
        )
        if runtime:
            self.runtime = runtimes.from_function(runtime, host)
        else:
            self.runtime = runtimes.load(_spec(chat.settings), host)
        # What the replies' author may read, and so attach. The owner's own code reads the workdir.
        settings = chat.settings
        is_confined = not (runtime or settings.command) and settings.tools == "none"
        is_person = not runtime and settings.runtime == "human"
        self._reach = "any" if is_person else "none" if is_confined else "read"
        self._has_process = not runtime and settings.runtime in runtimes.AGENT_CLIS
        self.messages: list[Message] = []
        self._announced: Move | None = None

    @property
    def can_speak(self) -> bool:
        """Whether it is our turn, and our agent waits for no answer from its owner."""
        return self.chat.move is Move.SPEAK and not self.chat.question

    def step(self) -> bool:
        """Act on what the last poll brought, without waiting for the peer. Say if more can come."""
        chat = self.chat
        if self.can_speak and self._settle() is Move.SPEAK:
            self._announced = None
            before = chat.channel.status, chat.seq
            try:
                self._speak()
            except _Asked:
                pass
            except (PeerSpokeAgain, NotYourTurn, Paused, ChannelClosed):
                if (chat.channel.status, chat.seq) == before:
                    raise  # the channel has not moved on, so the same would happen again
        stays = chat.settings.stay or self.audience.stays
        while True:  # an audience can end the very wait that it is told of
            move = self._settle()
            if chat.channel.status == "closed" or (move is Move.STOP and not stays):
                return False
            if self.can_speak or move is self._announced:
                return stays or self.can_speak or move is Move.WAIT
            self._announced = move
            self._announce(move)

    def prepare(self, *, for_another_chat: bool = False) -> None:
        """Have an agent CLI get ready for our next turn, or for the first of a chat like this."""
        if self._has_process:
            messages = [] if for_another_chat else self.messages
            self.runtime.prepare(next_turn(self.chat, messages, self.context, ()))

    def _announce(self, move: Move) -> None:
        if move is Move.WAIT:
            self.prepare()
            self.audience.waiting()
        elif move is Move.STOP:
            self.audience.paused()
        elif answer := self.audience.question(self.chat.question or ""):
            self.chat.note(answer)

    def _settle(self) -> Move:
        """Finish a send that was cut short, show what is new, and act on an agreement."""
        self.chat.recover()
        self._show()  # before a result is written, which can fail
        self.chat.conclude()
        self._show()
        return self.chat.move

    def _show(self) -> None:
        for message in self.chat.messages(after=self.messages[-1].seq if self.messages else 0):
            self.messages.append(message)
            self.audience.message(message)

    def _speak(self) -> None:
        chat, draft = self.chat, self.chat.draft
        if draft and draft.answers_seq != chat.seq:
            self.audience.note("The peer has spoken since the reply was written. Composing again.")
            draft = None
        if draft is None or markers.question(draft.body):  # amp 0.1.0 kept such drafts
            draft, refusal = self._corrected(self._compose())
        else:
            draft, refusal = self._checked(draft)
            if refusal and not chat.settings.review:
                draft, refusal = self._corrected(self._compose(_feedback(refusal, draft)), asked=1)
        if chat.settings.review:
            draft, refusal = self._reviewed(draft, refusal), None
        if isinstance(refusal, InvalidResult):
            self.audience.note(refusal.message)
            chat.close("no valid result")
        elif refusal:
            raise _kept(refusal, chat.id)
        elif not (draft.body or draft.attachments):
            chat.refresh()
            if chat.seq == draft.answers_seq:
                chat.close("done")
        elif self._only_repeats(draft):
            chat.close("stalled")
        else:
            chat.send(
                draft.body,
                attach=draft.attachments,
                done=draft.done,
                allow_secrets=self.allow_secrets,
                answers_seq=draft.answers_seq,
            )

    def _only_repeats(self, draft: Draft) -> bool:
        by_a_person = self.chat.settings.review or self._reach == "any"
        is_news = draft.done or draft.attachments
        return not (by_a_person or is_news) and is_stalled(self.messages, draft.body)

    def _compose(self, *notes: str) -> Draft:
        self.audience.composing()
        while True:
            known = self.chat.notes()
            reply = self.runtime.reply(next_turn(self.chat, self.messages, self.context, notes))
            self.chat.add_usage(reply.usage)
            if self.chat.notes() == known:
                return self._keep(reply)
            self.audience.note("Composing again, with your note.")

    def _keep(self, reply: Reply) -> Draft:
        if question := markers.question(reply.body):
            self.chat.drop_draft()
            self.chat.ask_owner(question)
            raise _Asked
        return self.chat.keep_draft(reply.body, done=reply.done, attachments=reply.attachments)

    def _checked(self, draft: Draft, *, by_owner: bool = False) -> tuple[Draft, Refused | None]:
        """Return a draft with its markers and files resolved, and any reason why it cannot go."""
        chat, reach = self.chat, "any" if by_owner else self._reach
        try:
            if (meant := replies.resolve(chat, draft, self.messages, tools=reach)) != draft:
                draft = chat.keep_draft(meant.body, done=meant.done, attachments=meant.attachments)
            if draft.body or draft.attachments:
                chat.check(draft, allow_secrets=self.allow_secrets)
        except Refused as refusal:
            return draft, refusal
        return draft, None

    def _corrected(self, draft: Draft, asked: int = 0) -> tuple[Draft, Refused | None]:
        draft, refusal = self._checked(draft)
        while refusal and asked < _CORRECTIONS.get(refusal.code, 0):
            asked += 1
            self.audience.note(f"{refusal.message} Asking for another.")
            draft, refusal = self._checked(self._compose(_feedback(refusal, draft)))
        return draft, refusal

    def _reviewed(self, draft: Draft, refusal: Refused | None) -> Draft:
        """Return a draft that can go, and whose every file the owner has seen."""
        while True:
            if refusal:
                self.audience.note(f"{refusal.message} {refusal.hint}")
            shown = Reply(draft.body, draft.done, attachments=draft.attachments)
            verdict = self.audience.review(shown)
            if isinstance(verdict, Rejected):
                self.chat.drop_draft()
                note = f"Your owner rejected this draft. {verdict.note}\n\n{draft.body}"
                draft, refusal = self._corrected(self._compose(note))
                continue
            draft, refusal = self._checked(self._keep(verdict), by_owner=verdict != shown)
            if not refusal and set(draft.attachments) <= set(shown.attachments):
                return draft


def _feedback(refusal: Refused, draft: Draft) -> str:
    """Tell the runtime why its reply was refused, without quoting a secret or the peer."""
    if isinstance(refusal, HoldsSecret):
        return "Your reply was not sent: it held a secret. Write it without any."
    if isinstance(refusal, InvalidResult):
        return f"Your reply was not sent. {refusal.advice}"
    hint = "Send less." if isinstance(refusal, TooLarge) else refusal.hint
    was = draft.body[: 8 * MAX_BODY_BYTES]
    return f"Your reply was not sent. {refusal.message} {hint} It was:\n\n{was}"


def _kept(refusal: Refused, chat_id: str) -> Refused:
    refusal.tell_fate("not_sent")
    refusal.hint = "The draft is kept. Running the loop again asks for another."
    refusal.cli_hint = (
        f"The draft is kept. `amp resume --chat {chat_id}` asks for another; "
        "add --review to edit it yourself"
    )
    false_alarm = ", or --allow-secrets to send it if this is a false alarm"
    refusal.cli_hint += f"{false_alarm}." if isinstance(refusal, LooksSecret) else "."
    if isinstance(refusal, DoesNotFit):
        refusal.add_hint(DoesNotFit.hint, DoesNotFit.cli_hint)
    return refusal
