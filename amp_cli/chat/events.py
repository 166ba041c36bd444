"""A chat as JSON. These shapes are public: `--json` prints them, and MCP tools return them."""

from typing import Any

from amp_cli.chat import results, wording
from amp_cli.chat.conversation import Conversation
from amp_cli.protocol.envelope import MAX_TEXT_BYTES
from amp_cli.protocol.transcript import Message, Move

Event = dict[str, Any]


def started(chat: Conversation) -> Event:
    """The one event that holds the token. A call has nothing to pass on."""
    is_call = chat.seat.contact is not None
    return {
        "event": "started",
        "chat": chat.id,
        "token": None if is_call else chat.token,
        "invite": chat.invite_url,
        "hand_off": None if is_call else hand_off(chat),
        "expires_at": chat.channel.ttl_expires_at.isoformat(),
        "max_turns": chat.channel.max_turns,
    }


def hand_off(chat: Conversation) -> str:
    """What to tell the other operator."""
    if chat.seat.kind == "builtin" and chat.invite_url:
        words = wording.direct_hand_off(chat.invite_url)
    else:
        words = wording.hand_off(chat.token, chat.invite_url, is_local=chat.seat.kind == "builtin")
    return f"{words}\n{wording.runs_out(chat.channel.ttl_expires_at)}"


def joined(chat: Conversation) -> Event:
    """We have a seat."""
    return {
        "event": "joined",
        "chat": chat.id,
        "prompt": chat.channel.initial_prompt,
        **({"after": chat.seat.after} if chat.seat.after else {}),
        "max_turns": chat.channel.max_turns,
    }


def message(message: Message) -> Event:
    """One message, with its exact text."""
    return {"event": "message", **message.as_json()}


def question(chat: Conversation) -> Event:
    """Our agent waits for its owner's answer."""
    return {"event": "question", "chat": chat.id, "body": chat.question}


def state(chat: Conversation) -> Event:
    """Say that the chat is `paused` or `closed`, or else `waiting`, `your_turn` or `question`."""
    channel = chat.channel
    if chat.question and chat.move is Move.SPEAK:
        return question(chat)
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
