"""A chat as JSON. These shapes are public: `--json` prints them, and MCP tools return them."""

from typing import Any

from amp_cli.chat import results, wording
from amp_cli.chat.conversation import Conversation
from amp_cli.protocol.envelope import MAX_TEXT_BYTES
from amp_cli.protocol.transcript import Message, Move

Event = dict[str, Any]


def started(chat: Conversation) -> Event:
    """The one event that holds the token."""
    return {
        "event": "started",
        "chat": chat.id,
        "token": chat.token,
        "invite": chat.invite_url,
        "hand_off": wording.hand_off(chat.token, chat.invite_url),
        "max_turns": chat.channel.max_turns,
    }


def joined(chat: Conversation) -> Event:
    """We have a seat."""
    return {
        "event": "joined",
        "chat": chat.id,
        "prompt": chat.channel.initial_prompt,
        "max_turns": chat.channel.max_turns,
    }


def message(message: Message) -> Event:
    """One message, with its exact text."""
    return {"event": "message", **message.as_json()}


def state(chat: Conversation) -> Event:
    """Say that the chat is `paused` or `closed`, or else `waiting` or `your_turn`."""
    channel = chat.channel
    if channel.status == "open":
        return {"event": "your_turn" if chat.move is Move.SPEAK else "waiting"}
    kind = "closed" if channel.status == "closed" else "paused"
    event: Event = {"event": kind, "reason": channel.close_reason}
    if agreed := chat.agreed():
        if (text := results.text_of(agreed, MAX_TEXT_BYTES)) is not None:
            event["result"] = text
        if agreed.file:
            event["result_file"] = agreed.file.as_json()
        if replaced := results.replaced(chat.workdir.path, chat.id):
            event["replaced"] = replaced
    return event
