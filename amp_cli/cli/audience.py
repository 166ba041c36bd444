"""A person's side of a running loop: the status line, private notes, review, and Ctrl-C."""

import sys
from pathlib import Path

from msgspec.structs import replace

from amp_cli.chat import events, loop, wording
from amp_cli.chat.conversation import Conversation
from amp_cli.cli import output
from amp_cli.cli.chat_printer import ChatPrinter
from amp_cli.cli.loop_options import LoopOptions
from amp_cli.cli.signals import signals_interrupt
from amp_cli.cli.terminal import Terminal, has_person
from amp_cli.errors import AmpError, Interrupted, RuntimeFailed, StorageError, Unreachable
from amp_cli.protocol.transcript import Attachment, Message, Move
from amp_cli.runtimes import Reply
from amp_cli.runtimes.guard import DONE, parse_reply

PREVIEW_BYTES = 4000


def follow(
    printer: ChatPrinter, chat: Conversation, options: LoopOptions, *, hold_first: bool = False
) -> None:
    """Run the loop in front of the user. Whatever stops it early says how to resume.

    `hold_first` has the first message reviewed, for a user whose options may have been lost.
    """
    resume = f"`amp resume --chat {chat.id}` carries on."
    audience = TerminalAudience(printer, chat)
    # A script that was started from a terminal reads our output, and must get its exit status.
    is_read_by_person = has_person() and output.is_terminal(sys.stdout) and not printer.as_json
    audience.may_ask = options.stay is not False
    audience.stays = is_read_by_person and audience.may_ask
    if chat.settings.runtime != "human":
        if hold_first and not chat.settings.review:
            audience.holding = True
            chat.configure(replace(chat.settings, review=True))  # saved, so `resume` holds it too
        printer.terminal = Terminal(on_line=audience.take_note, hint="a private note to your agent")
    try:
        with signals_interrupt(), printer.terminal:
            loop.run(chat, audience=audience, allow_secrets=options.allow_secrets)
    except KeyboardInterrupt as error:
        if audience.holding and chat.draft and not chat.draft.in_doubt_until:
            chat.drop_draft()  # composed without the options that the next run brings
        raise Interrupted("Stopped. The chat is saved.", hint=resume) from error
    except (Unreachable, RuntimeFailed, StorageError, Interrupted) as error:
        error.add_hint(resume)
        raise
    finally:
        if chat.usage:
            printer.say(f"Your agent has used {chat.usage}.")
    printer.event(events.state(chat))
    printer.next_step(chat)


class TerminalAudience(loop.Audience):
    """Shows a loop through a printer, and puts its questions to the person."""

    def __init__(self, printer: ChatPrinter, chat: Conversation) -> None:
        self.printer = printer
        self.chat = chat
        self.ask = self._ask
        if has_person():
            self.writing = lambda text: printer.terminal.draft(text)
        self.holding = False
        self.may_ask = True

    def message(self, line: Message) -> None:
        if line.mine:
            self.printer.terminal.draft("")
        self.printer.message(self.chat, line)
        if line.seq == self.chat.seq:
            self.chat.mark_read()

    def waiting(self) -> None:
        self.printer.event(events.state(self.chat))
        self.printer.terminal.status(lambda: self._progress(self._awaited()))

    def composing(self) -> None:
        settings = self.chat.settings
        name = "Your program" if settings.command else settings.runtime
        self.printer.terminal.status(lambda: self._progress(f"{name} is composing"))

    def paused(self) -> None:
        printer, chat = self.printer, self.chat
        printer.event(events.state(chat))
        printer.terminal.status(lambda: "Paused. Staying until a human continues or closes")
        if has_person():
            from amp_cli.cli import pause

            pause.settle(printer.terminal, chat, self.take_note)
        else:
            printer.say(wording.ending(chat))

    def question(self, body: str) -> str | None:
        printer, chat = self.printer, self.chat
        asks_here = self.may_ask and has_person()
        if not (asks_here or self.stays or chat.settings.stay):
            return None  # the loop ends, and `follow` tells of it
        printer.event(events.question(chat))
        printer.question(chat)
        printer.terminal.status(lambda: "Waiting for your answer")
        if not asks_here:
            printer.say(wording.answer_needed(chat.id))
            return None
        from amp_cli.cli.pause import polling_until

        printer.terminal.ring()
        is_over = polling_until(chat, lambda: not chat.question or chat.move is not Move.SPEAK)
        while not is_over():
            if (answer := printer.terminal.offer("Your answer", is_over)) and answer.strip():
                self.take_note(answer)
        return None

    def note(self, text: str) -> None:
        self.printer.terminal.note(text)

    def take_note(self, text: str) -> None:
        try:
            self.chat.note(text)
        except AmpError as error:
            self.note(f"{error.message} The note was not saved: {text}")
        else:
            self.note(f"Noted, for your agent only: {text}")

    def _ask(self) -> str:
        unsent = self.chat.draft  # refused or overtaken, but not to be typed twice
        label = self._progress(f"Your message ({DONE} ends the chat)")
        return self._text(label, unsent.body if unsent else "")

    def review(self, reply: Reply) -> Reply | loop.Rejected:
        verdict = self._verdict(reply)
        if self.holding and not isinstance(verdict, loop.Rejected):
            self.holding = False
            self.chat.configure(replace(self.chat.settings, review=False))
            self.note("From here on, your agent's messages go out unreviewed.")
        return verdict

    def _verdict(self, reply: Reply) -> Reply | loop.Rejected:
        terminal = self.printer.terminal
        text = f"{reply.body}\n{DONE}".lstrip("\n") if reply.done else reply.body
        terminal.quote("Draft, not sent yet:", text)
        for file in reply.attachments:
            terminal.quote(wording.file_line(file), _preview(file))
        if self.holding:
            self.note(
                "It is held in case the shell dropped options with the #token. If so, press "
                "Ctrl-C, and run the command again without the #."
            )
        while True:
            answer = terminal.ask("Send it? [a]pprove, [e]dit, [r]eject, or say what to change")
            match answer.strip().lower():
                case "a" | "approve" | "y" | "yes":
                    return reply
                case "e" | "edit":
                    edited = self._text("Edit, then Enter to send (Alt+Enter: new line)", text)
                    new = parse_reply(edited, "You")
                    return Reply(new.body, new.done, attachments=reply.attachments)
                case "r" | "reject" | "n" | "no":
                    return loop.Rejected(terminal.ask("What should your agent do instead?"))
                case words if len(words.encode()) > 2:
                    self.take_note(answer)  # it may be one, begun before the draft appeared
                    return loop.Rejected(answer)

    def _text(self, label: str, default: str = "") -> str:
        while not (text := self.printer.terminal.ask(label, default)).strip():
            pass
        return text

    def _awaited(self) -> str:
        return f"Waiting for {wording.awaited(self.chat.channel, self.chat.peer)}"

    def _progress(self, doing: str) -> str:
        channel = self.chat.channel
        left = wording.duration(wording.seconds_left(channel, self.printer.patience.clock.now()))
        if self.chat.peer is None:
            return f"{doing} - the invite has {left} left"
        return f"{doing} - turn {self.chat.seq + 1}/{channel.max_turns}, {left} left"


def _preview(file: Attachment) -> str:
    with Path(file.path).open("rb") as copy:
        data = copy.read(PREVIEW_BYTES)
    if b"\0" in data:
        return "(not text: open it to see it)"
    rest = file.size - len(data)
    more = f"\n(and {wording.size(rest)} more: open it to see all)" if rest else ""
    return data.decode(errors="replace").removesuffix("\n") + more
