"""One question and its answer, checked against a schema if there is one."""

import json
from datetime import timedelta
from typing import Any

from amp_cli.chat import wording
from amp_cli.chat.conversation import Conversation, News
from amp_cli.chat.schema import Schema, check_schema, describe, mismatch
from amp_cli.errors import NoAnswer, Paused
from amp_cli.protocol.transcript import fenced_blocks

DEFAULT_ASK_SECONDS = 300.0
MAX_CORRECTIONS = 2


def ask(
    chat: Conversation,
    question: str,
    *,
    schema: Schema | None = None,
    timeout_seconds: float = DEFAULT_ASK_SECONDS,
    allow_secrets: bool = False,
) -> Any:
    """Send a question and return the answer: the peer's text or, with a schema, its JSON value."""
    clock = chat.patience.clock
    deadline = clock.now() + timedelta(seconds=timeout_seconds)

    def exchange(message: str) -> News:
        # A script may well put the same question until the answer changes.
        sent = chat.send(message, allow_secrets=allow_secrets, allow_repeat=True)
        news = chat.wait(max(0, (deadline - clock.now()).total_seconds()))
        answers = [one for one in news.messages if one.seq > sent.seq]
        if not answers:
            raise _unanswered(chat, timeout_seconds)
        return News(news.status, news.your_turn, answers)

    if schema is None:
        return exchange(question).body
    check_schema(schema)
    message = f"{question}\n\nAnswer with JSON alone, fitting this schema:\n\n{describe(schema)}"
    for _ in range(1 + MAX_CORRECTIONS):
        news = exchange(message)
        text = _json_in(news.messages[-1].body)
        if (why := mismatch(text, schema)) is None:
            return json.loads(text)
        if not news.your_turn:
            break
        message = f"That answer cannot be used: {why}. Send only the corrected JSON."
    raise NoAnswer(
        f"The peer's answer does not fit the schema: {why}.",
        hint="The transcript shows what it said.",
        cli_hint=f"`amp transcript --chat {chat.id}` shows what it said.",
    )


def _json_in(body: str) -> str:
    """Models like to put JSON in a fence, with a sentence around it."""
    blocks = [
        text for words, text in fenced_blocks(body) if words[:1] in ([], ["json"], ["result"])
    ]
    return (blocks[0] if len(blocks) == 1 else body).strip()


def _unanswered(chat: Conversation, timeout_seconds: float) -> NoAnswer | Paused:
    channel = chat.channel
    if channel.status == "pending_human":
        return wording.pause_error(channel, chat.id)
    if channel.status == "closed":
        return NoAnswer(f"No answer came. {wording.closed(channel)}", hint="Start a new chat.")
    return NoAnswer(
        f"No answer came in {timeout_seconds:g} seconds.",
        hint="The question was sent. Wait again for the answer.",
        cli_hint=f"The question was sent. `amp wait --chat {chat.id}` goes on waiting.",
    )
