"""How a listener's chats are printed: side by side, each line naming its chat and its contact."""

from contextlib import suppress
from threading import RLock

from amp_cli.chat import events, wording
from amp_cli.chat.conversation import Conversation
from amp_cli.cli.chat_printer import show_message
from amp_cli.cli.terminal import Terminal
from amp_cli.errors import AmpError, BrokerError
from amp_cli.listen import contacts
from amp_cli.listen.answering import CallLog
from amp_cli.listen.listener import Listener
from amp_cli.protocol.text import one_line
from amp_cli.protocol.transcript import Message


class CallPrinter(CallLog):
    """Prints for `amp listen`."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._terminal = Terminal()
        self._lock = RLock()

    def say(self, text: str) -> None:
        """Tell a person what an event tells a program."""
        if not self._as_json:
            self.note(text)

    def listening(self, listener: Listener) -> None:
        """Say where calls are taken, and who cannot get through."""
        is_direct = listener.host_pid is not None
        broker, a2a = listener.broker_url, listener.a2a_url
        self._event({"event": "listening", "broker": broker, "direct": is_direct, "a2a": a2a})
        places = [broker, "a direct address" if is_direct else None, a2a and f"{a2a} (A2A)"]
        where = " and ".join(filter(None, places)) or "this machine only"
        self.say(f"Listening on {where}. Ctrl-C stops.")
        with suppress(BrokerError):
            invited = contacts.invited(listener.workdir.path)
            if not invited:
                flag = " --direct" if is_direct else " --a2a" if a2a else ""
                self.note(f"Nobody is invited yet: `amp contacts invite NAME{flag}`.")
            elif not is_direct and any(one.via == "direct" for one in invited):
                self.note("Those whom you invited with --direct need `amp listen --direct`.")
            if not a2a and any(one.via == "a2a" for one in invited):
                self.note("Those whom you invited with --a2a need `amp listen --a2a PORT`.")

    def call(self, chat: Conversation) -> None:
        after = chat.seat.after
        goal = chat.channel.initial_prompt
        self._event({"event": "call", "prompt": goal, "after": after}, chat)
        goes_on = f", after {after}" if after else ""
        self.say(f"{_who(chat)} began{goes_on}: {one_line(chat.channel.masked(goal), 100)}")

    def message(self, chat: Conversation, message: Message) -> None:
        self._event(events.message(message), chat)
        if not self._as_json:
            detail = f"{'you, ' if message.mine else ''}chat {chat.id}, turn {message.seq}"
            with self._lock:
                show_message(self._terminal, chat.channel, message, detail)

    def question(self, chat: Conversation) -> None:
        self._event(events.question(chat), chat)
        if not self._as_json:
            with self._lock:
                self._terminal.quote(f"{_who(chat)}: your agent asks you", chat.question or "")
                self.note(f'Answer with `amp note --chat {chat.id} "..."`.')

    def ended(self, chat: Conversation) -> None:
        self._event(events.state(chat), chat)
        self.say(f"{_who(chat)}: {wording.ending(chat)}")

    def failed(self, contact: str, chat: Conversation | None, error: AmpError) -> None:
        hint = error.terminal_hint
        about = {"chat": chat and chat.id, "contact": contact}
        self._event({"event": "failed", **about, "code": error.code, "message": error.message})
        self.note(f"{_who(chat) if chat else contact}: {error.message} {hint}")

    def note(self, text: str) -> None:
        with self._lock:
            self._terminal.note(text)

    def _event(self, event: events.Event, chat: Conversation | None = None) -> None:
        if self._as_json:
            about = {"chat": chat.id, "contact": chat.seat.contact} if chat else {}
            with self._lock:
                self._terminal.emit(event | about)


def _who(chat: Conversation) -> str:
    return f"Chat {chat.id} with {chat.seat.contact}"
