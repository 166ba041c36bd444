"""The loop: wait, compose, send, until the chat closes or needs a human.

It keeps nothing that matters in memory, so a new one carries on from wherever the last one died.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from amp_cli import runtimes
from amp_cli.chat.checks import BreaksBroker, LooksSecret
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
from amp_cli.protocol.transcript import Message, Move
from amp_cli.protocol.wire import MAX_BODY_BYTES, Status
from amp_cli.runtimes import Host, Reply, RuntimeSpec, ToolMode, Turn
from amp_cli.workdir.textfile import read_text

# How often a refused reply goes back to the runtime. A secret never does: the owner should know.
_CORRECTIONS: dict[type, int] = {TooLarge: 1, BreaksBroker: 1, InvalidResult: 2}


@dataclass(frozen=True)
class Rejected:
    """A reviewer's no, with what the agent should do instead."""

    note: str


class Audience:
    """Whoever follows a loop. Override what you need."""

    def message(self, message: Message) -> None:
        """A message arrived, or ours was stored."""

    def waiting(self) -> None:
        """It is the peer's turn."""

    def composing(self) -> None:
        """The runtime is at work."""

    def paused(self) -> None:
        """The chat paused, and the loop stays for a human's Continue."""

    def note(self, text: str) -> None:
        """Something that a person would want to know."""

    def review(self, reply: Reply) -> Reply | Rejected:
        """Approve, edit or reject a reply. Called only when the chat's settings ask for review."""
        return reply

    ask: Callable[[], str] | None = None
    """Returns a message that the person wrote, for the `human` runtime."""


def run(
    chat: Conversation,
    runtime: Callable[[Turn], str | Reply] | None = None,
    *,
    audience: Audience | None = None,
    allow_secrets: bool = False,
) -> Status:
    """Take our turns until the chat is closed or paused, and return which.

    `runtime` composes each reply. Without it, the one in the chat's settings does.
    """
    loop = Loop(chat, runtime, audience=audience, allow_secrets=allow_secrets)
    with chat.lock, chat.patience.lasting(chat.settings.retry_seconds):
        chat.refresh()
        while loop.step():
            while chat.move is not Move.SPEAK and not chat.poll():
                pass
    return chat.channel.status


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
        host = Host(
            workdir=chat.workdir.path,
            secrets=list(chat.secrets.values()),
            settings=chat.workdir.settings,
            stop=chat.patience.stop,
            ask=self.audience.ask,
        )
        if runtime:
            self.runtime = runtimes.from_function(runtime, host)
        else:
            self.runtime = runtimes.load(_spec(chat.settings), host)
        try:
            files = chat.settings.context
            self.context = {name: read_text(chat.workdir.path / name) for name in files}
        except ConfigError as error:
            error.add_hint("", "Or name the chat's files anew with `amp resume --context FILE`.")
            raise
        self.messages: list[Message] = []
        self._announced: Move | None = None

    def step(self) -> bool:
        """Act on what the last poll brought, without waiting for the peer. Say if more can come."""
        chat = self.chat
        if chat.move is Move.SPEAK and self._settle() is Move.SPEAK:
            self._announced = None
            before = chat.channel.status, chat.seq
            try:
                self._speak()
            except (PeerSpokeAgain, NotYourTurn, Paused, ChannelClosed):
                if (chat.channel.status, chat.seq) == before:
                    raise  # the channel has not moved on, so the same would happen again
        move = self._settle()
        if chat.channel.status == "closed" or (move is Move.STOP and not chat.settings.stay):
            return False
        if move not in (self._announced, Move.SPEAK):
            self._announced = move
            (self.audience.waiting if move is Move.WAIT else self.audience.paused)()
        return True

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
        if draft and draft.answers_seq != self.chat.seq:
            self.audience.note("The peer has spoken since the reply was written. Composing again.")
            draft = None
        if draft is None:
            draft = self._corrected(self._compose())
        elif not chat.settings.review and (refusal := self._refusal(draft)):
            draft = self._corrected(self._compose(_feedback(refusal, draft)), asked=1)
        if chat.settings.review:
            draft = self._reviewed(draft)
        refusal = self._refusal(draft)
        if isinstance(refusal, InvalidResult):
            self.audience.note(refusal.message)
            chat.close("no valid result")
        elif refusal:
            raise _kept(refusal, chat.id)
        elif draft.body:
            chat.send(
                draft.body,
                done=draft.done,
                allow_secrets=self.allow_secrets,
                answers_seq=draft.answers_seq,
            )
        else:
            self.chat.refresh()
            if self.chat.seq == draft.answers_seq:
                chat.close("done")

    def _compose(self, *notes: str) -> Draft:
        self.audience.composing()
        while True:
            known = self.chat.notes()
            reply = self.runtime.reply(next_turn(self.chat, self.messages, self.context, notes))
            if self.chat.notes() == known:
                return self._keep(reply)
            self.audience.note("Composing again, with your note.")

    def _keep(self, reply: Reply) -> Draft:
        return self.chat.keep_draft(reply.body, done=reply.done)

    def _refusal(self, draft: Draft) -> Refused | None:
        try:
            if draft.body:
                self.chat.check(draft.body, allow_secrets=self.allow_secrets)
        except Refused as refusal:
            return refusal
        return None

    def _corrected(self, draft: Draft, asked: int = 0) -> Draft:
        while (refusal := self._refusal(draft)) and asked < _CORRECTIONS.get(type(refusal), 0):
            asked += 1
            self.audience.note(f"{refusal.message} Asking for another.")
            draft = self._compose(_feedback(refusal, draft))
        return draft

    def _reviewed(self, draft: Draft) -> Draft:
        while True:
            verdict = self.audience.review(Reply(draft.body, draft.done))
            if isinstance(verdict, Rejected):
                self.chat.drop_draft()
                note = f"Your owner rejected this draft. {verdict.note}\n\n{draft.body}"
                draft = self._corrected(self._compose(note))
                continue
            draft = self._keep(verdict)
            if not (refusal := self._refusal(draft)):
                return draft
            self.audience.note(refusal.message)


def _feedback(refusal: Refused, draft: Draft) -> str:
    """Tell the runtime why its reply was refused, without quoting a secret or the peer."""
    if isinstance(refusal, TooLarge):
        return (
            f"Your reply was not sent: it is {len(draft.body.encode())} bytes, and the limit is "
            f"{MAX_BODY_BYTES}. Shorten it. It was:\n\n{draft.body[: 8 * MAX_BODY_BYTES]}"
        )
    if isinstance(refusal, HoldsSecret):
        return "Your reply was not sent: it held a secret. Write it without any."
    if isinstance(refusal, InvalidResult):
        return f"Your reply was not sent. {refusal.advice}"
    return f"{refusal.message} {refusal.hint}"


def _kept(refusal: Refused, chat_id: str) -> Refused:
    refusal.hint = "The draft is kept. Running the loop again asks for another."
    refusal.cli_hint = (
        f"The draft is kept. `amp resume --chat {chat_id}` asks for another; "
        "add --review to edit it yourself"
    )
    false_alarm = ", or --allow-secrets to send it if this is a false alarm"
    refusal.cli_hint += f"{false_alarm}." if isinstance(refusal, LooksSecret) else "."
    return refusal
