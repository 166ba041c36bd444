"""How a chat's steps are printed, for a person or as JSON events."""

import sys

import typer

from amp_cli.chat import events, wording
from amp_cli.chat.conversation import Conversation, News
from amp_cli.cli import output
from amp_cli.cli.terminal import Terminal, has_person
from amp_cli.client.retry import Patience
from amp_cli.errors import Exit
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Message, Move
from amp_cli.protocol.urls import A2A_PREFIX, is_direct
from amp_cli.protocol.wire import Channel

BAR_FROM_BYTES = 1_000_000


def show_message(terminal: Terminal, channel: Channel, message: Message, detail: str) -> None:
    """Show a message and its files, without the token. A pipe's reader finds its time in JSON."""
    if message.time and output.is_terminal(sys.stdout):
        detail += f", {wording.date(message.time)}"
    terminal.message(message.author, channel.masked(message.body), mine=message.mine, detail=detail)
    for file in message.attachments:
        terminal.result(channel.masked(wording.file_line(file)))


def _call_failed(chat: Conversation) -> bool:
    """Say whether the agent that we called closed the chat in place of an answer."""
    channel, closer = chat.channel, chat.channel.closed_by
    is_call = chat.seat.contact is not None and chat.seat.role == "creator"
    by_them = bool(closer and closer.address != channel.creator_agent)
    is_unanswered = any(last.mine for last in chat.messages(after=max(0, chat.seq - 1)))
    return is_call and by_them and is_unanswered and channel.close_reason != "done"


class ChatPrinter:
    """Prints for one command."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.terminal = Terminal()
        self.patience = Patience(
            notify=lambda text: self.terminal.note(text), progress=self._progress
        )

    def event(self, event: events.Event) -> None:
        """Print an event, if JSON was asked for."""
        if self.as_json:
            self.terminal.emit(event)

    def say(self, text: str) -> None:
        """Tell a person what an event tells a program."""
        if not self.as_json:
            self.terminal.note(text)

    def started(self, chat: Conversation, max_turns: int | None, ttl_seconds: int | None) -> None:
        """Print the hand-off: the only place where the token appears."""
        self.event(events.started(chat))
        if chat.seat.contact is not None:
            url = chat.seat.broker_url
            where = url.removeprefix(A2A_PREFIX) if url.startswith(A2A_PREFIX) else "the link"
            self.say(f"Calling {chat.seat.contact or where}, in chat {chat.id}.")
        else:
            if not self.as_json:
                link = chat.invite_url if is_direct(chat.seat.broker_url) else None
                self.terminal.result(link or f"#{chat.token}")
            self.say(events.hand_off(chat))
            self._where(chat)
        if notice := wording.limits_ignored(chat.channel, max_turns, ttl_seconds):
            self.terminal.note(notice)

    def joined(self, chat: Conversation) -> None:
        """Say where we are, and what the chat is for."""
        self.event(events.joined(chat))
        self._where(chat)
        self.goal(chat)

    def goal(self, chat: Conversation) -> None:
        """Show the prompt."""
        if not self.as_json:
            channel, mine = chat.channel, chat.seat.role == "creator"
            goal = Message(0, channel.creator_agent, mine, channel.initial_prompt)
            show_message(self.terminal, channel, goal, "goal")

    def message(self, chat: Conversation, line: Message) -> None:
        """Show one message."""
        self.event(events.message(line))
        if not self.as_json:
            who = "you, " if line.mine else "guest, " if chat.peer and chat.peer.guest else ""
            detail = f"{who}turn {line.seq}/{chat.channel.max_turns}"
            show_message(self.terminal, chat.channel, line, detail)

    def question(self, chat: Conversation) -> None:
        """Show a person what our agent asks."""
        if not self.as_json or has_person():
            heading = "Your agent asks you (the peer does not see this):"
            self.terminal.quote(heading, chat.channel.masked(chat.question or ""))

    def history(self, chat: Conversation) -> None:
        """Show every message so far, and what comes next."""
        chat.read(lambda _: self._lines(chat, chat.messages()))
        self.next_step(chat)

    def unanswered(self, chat: Conversation, wait_seconds: float | None = None) -> None:
        """Show what there is to answer, now or after waiting for it."""

        def show(news: News) -> None:
            if news.your_turn and not news.messages:
                self.goal(chat)
            self._lines(chat, news.messages)

        if wait_seconds is None:
            chat.read(show)
        else:
            chat.wait(wait_seconds, show)

    def _lines(self, chat: Conversation, lines: list[Message]) -> None:
        for line in lines:
            self.message(chat, line)
        says_it_all = lines and chat.move is Move.SPEAK and not chat.question
        if not says_it_all:
            self.event(events.state(chat))

    def next_step(self, chat: Conversation) -> None:
        """Say what to do now. A pause, a failed call or a missing result sets the exit status."""
        if chat.move is Move.STOP:
            self._ending(chat)
        elif chat.move is Move.SPEAK and chat.question:
            self.question(chat)
            self.say(wording.answer_needed(chat.id))
            raise typer.Exit(Exit.PAUSED)
        elif chat.move is Move.SPEAK:
            turn = f"{chat.seq + 1}/{chat.channel.max_turns}"
            if chat.offer():
                self.say(
                    f"A result is proposed. To accept it: `amp send --chat {chat.id} --agree`."
                )
            elif missed := chat.missed():
                self.say(missed)
            self.say(f"Your turn ({turn}): `amp send --chat {chat.id} --wait`.")
        else:
            who = "Nothing from the peer yet" if chat.peer else "Nobody has joined yet"
            if chat.peer and chat.peer.asking_since:
                who = "The peer is waiting for a person"
            self.say(f"{who}. Wait again: `amp wait --chat {chat.id}`.")

    def _ending(self, chat: Conversation) -> None:
        channel, file = chat.channel, chat.settings.result_file
        self.say(wording.ending(chat))
        if file:
            chat.require_result()
            self.say(f"The agreed result is in {file}.")
        elif chat.agreed():
            self.say(f"A result was agreed: `amp result --chat {chat.id}` prints it.")
        elif channel.status != "closed":
            raise typer.Exit(Exit.PAUSED)
        elif _call_failed(chat):
            raise typer.Exit(Exit.NO_ANSWER)

    def _progress(self, name: str, size: int, done: int) -> None:
        if size >= BAR_FROM_BYTES:
            bar = f"[{'#' * (10 * done // size):10}] {done / size:4.0%} of {wording.size(size)}"
            self.terminal.progress(f"{bar} {one_line(name, 60)}" if done < size else "")

    def _where(self, chat: Conversation) -> None:
        kind = chat.seat.kind
        if is_direct(chat.seat.broker_url):
            whose = "this machine, which must stay on" if kind == "builtin" else "the other side"
            output.note(f"A direct chat, encrypted from end to end and hosted by {whose}.")
            if kind == "builtin":
                from amp_cli.direct.process import reach_notice

                if notice := reach_notice():
                    output.note(notice)
        elif kind == "builtin":
            output.note("No identity in this folder: using the built-in broker, on this machine.")
        elif kind == "guest":
            output.note(f"Joined {chat.seat.broker_url} as a guest, for this chat only.")
