"""A pause, put to the person at the terminal as one question."""

import time
from collections.abc import Callable

import typer

from amp_cli.account.operator import open_operator
from amp_cli.chat import wording
from amp_cli.chat.conversation import Conversation
from amp_cli.cli.operator import log_in_here
from amp_cli.cli.terminal import Terminal
from amp_cli.client.errors import NotLoggedIn
from amp_cli.errors import AmpError, BadToken
from amp_cli.protocol.wire import DEFAULT_MAX_TURNS, DEFAULT_TTL_SECONDS, INVITE_SECONDS


def polling_until(chat: Conversation, condition: Callable[[], bool]) -> Callable[[], bool]:
    """Return a check to call as often as you like. It keeps the chat fresh, at the chat's pace."""
    polled_at = time.monotonic()

    def check() -> bool:
        nonlocal polled_at
        if time.monotonic() - polled_at >= chat.settings.poll_seconds:
            chat.refresh()
            polled_at = time.monotonic()
        return condition()

    return check


def settle(terminal: Terminal, chat: Conversation, take_note: Callable[[str], None]) -> None:
    """Return when the chat is open again or closed, by this person's word or another's."""
    terminal.ring()
    terminal.note(f"\n{wording.paused(chat.channel)}")
    host = wording.host_of_guest(chat)
    is_over = polling_until(chat, lambda: chat.channel.status != "pending_human")
    while not is_over():
        turns, minutes = _extension(chat)
        more = f"{turns} more turns" if turns else wording.duration((minutes or 0) * 60)
        label = f"[c]ontinue for {more}, or c[l]ose?"
        if host:
            label = f"Waiting for {host} to continue it. Or c[l]ose?"
        if (answer := terminal.offer(label, is_over)) is None:
            break
        try:
            match answer.strip().lower():
                case "c" | "continue" | "y" | "yes" if not host:
                    _continue(terminal, chat, turns, minutes)
                case "l" | "close":
                    _close(chat)
                case words if " " in words or not words.isascii():  # begun before the pause
                    take_note(answer)
        except AmpError as error:
            terminal.note(f"{error.message} {error.terminal_hint}")
        chat.refresh()
    if chat.channel.status == "open":
        terminal.note(f"The chat goes on, up to turn {chat.channel.max_turns}.")


def _extension(chat: Conversation) -> tuple[int | None, int | None]:
    """Return more turns if they ran out, and fresh minutes unless more than those are left."""
    channel = chat.channel
    turns = DEFAULT_MAX_TURNS if channel.turn_count >= channel.max_turns else None
    seconds = INVITE_SECONDS if channel.ttl_from_join_seconds else DEFAULT_TTL_SECONDS
    has_more = turns and wording.seconds_left(channel, chat.patience.clock.now()) > seconds
    return turns, None if has_more else seconds // 60


def _continue(
    terminal: Terminal, chat: Conversation, turns: int | None, minutes: int | None
) -> None:
    def as_operator() -> None:
        with open_operator(chat.workdir, chat_id=chat.id) as operator:
            operator.continue_(chat.channel, turns, minutes)

    try:
        as_operator()
    except (NotLoggedIn, BadToken):  # the second: the saved login is not of this agent's owner
        terminal.note("Only a person can continue a chat, so the broker needs your login.")
        with terminal.set_aside():  # or a password could be taken for a note to the agent
            try:
                log_in_here(chat.workdir, chat.seat.broker_url, allow_http=chat.settings.allow_http)
            except typer.Abort as error:
                raise KeyboardInterrupt from error
        as_operator()


def _close(chat: Conversation) -> None:
    try:
        with open_operator(chat.workdir, chat_id=chat.id) as operator:
            operator.close(chat.channel)
    except (NotLoggedIn, BadToken):
        chat.close("human")
