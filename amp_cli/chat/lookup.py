"""Which saved chat a command means. With several to choose from, amp never guesses."""

from pathlib import Path

from amp_cli.chat.store import ChatStore, SavedChat
from amp_cli.errors import UsageError
from amp_cli.protocol.text import one_line
from amp_cli.secrets import hide_tokens

MAX_LISTED = 20
MIN_ID_CHARS = 4


class NoSuchChat(UsageError):
    """The workdir has no saved chat, or none with this id."""

    code = "no_such_chat"


class SeveralChats(UsageError):
    """More than one chat could be meant."""

    code = "several_chats"


def find_chat(workdir: Path, chat_id: str | None) -> tuple[ChatStore, SavedChat]:
    """Return the named chat; else the only open one; else, if none is open, the newest."""
    if not ChatStore.exists(workdir):
        raise _none_saved(workdir)
    store = ChatStore(workdir)
    try:
        return store, named_chat(store, chat_id) if chat_id else only_chat(store, workdir)
    except BaseException:
        store.close()
        raise


def named_chat(store: ChatStore, chat_id: str) -> SavedChat:
    """Return the chat whose id, or the start of it, someone typed."""
    if saved := store.get(typed := one_line(chat_id).lower()):
        return saved
    if len(typed) >= MIN_ID_CHARS and (found := store.beginning(typed)):
        return _one_of(found, f"Several ids begin with {typed}")
    raise NoSuchChat(
        f"There is no chat {hide_tokens(one_line(chat_id))} here.",
        hint="Check its id.",
        cli_hint="`amp chats` lists them.",
    )


def only_chat(store: ChatStore, workdir: Path) -> SavedChat:
    """Return the chat that is meant when none is named."""
    # A listener's or a team's call can begin at any moment, and must not get what was meant for
    # the user's own chat.
    found = (
        store.newest(closed=False, limit=MAX_LISTED, own=True)
        or store.newest(closed=True, limit=1, own=True)
        or store.newest(closed=False, limit=MAX_LISTED)
        or store.newest(closed=True, limit=1)
    )
    if not found:
        raise _none_saved(workdir)
    return _one_of(found, "Several chats are open here")


def _one_of(found: list[SavedChat], heading: str) -> SavedChat:
    if len(found) > 1:
        rows = (
            f"\n  {one.id:9}  {one.seat.contact or one.seat.role:7}"
            f"  {one_line(one.channel.initial_prompt, 56)}"
            for one in found
        )
        raise SeveralChats(
            f"{heading}:{''.join(rows)}",
            hint="Name one by its id.",
            cli_hint="Choose one with --chat ID.",
        )
    return found[0]


def _none_saved(workdir: Path) -> NoSuchChat:
    return NoSuchChat(
        f"There is no saved chat in {workdir.resolve()}.",
        hint="Start or join one, or name the workdir that has it.",
        cli_hint="Begin one with `amp startchat` or `amp joinchat`, or name its folder: -C DIR.",
    )
