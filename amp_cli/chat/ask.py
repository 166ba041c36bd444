"""One question and its answer, checked against a schema if there is one."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from amp_cli.chat import wording
from amp_cli.chat.conversation import Conversation, News
from amp_cli.chat.files import File
from amp_cli.chat.schema import Schema, check_schema, describe, mismatch
from amp_cli.errors import AmpError, ChannelClosed, NoAnswer, NotYourTurn, Paused, PeerSpokeAgain
from amp_cli.protocol import markers

DEFAULT_ASK_SECONDS = 300.0
MAX_CORRECTIONS = 2
_CORRECTION = "That answer cannot be used: "


def ask(
    chat: Conversation,
    question: str,
    *,
    attach: Sequence[File] = (),
    schema: Schema | None = None,
    timeout_seconds: float = DEFAULT_ASK_SECONDS,
    allow_secrets: bool = False,
) -> Any:
    """Send a question and return the answer: the peer's text or, with a schema, its JSON value.

    Asking again after a timeout goes on waiting. The answer's files are in `chat.read()`.
    """
    clock = chat.patience.clock
    deadline = clock.now() + timedelta(seconds=timeout_seconds)

    def exchange(message: str, files: Sequence[File]) -> News:
        chat.patience.reply_seconds = timeout_seconds
        try:
            sent_seq = _put(chat, message, files, allow_secrets)
        finally:
            chat.patience.reply_seconds = None
        try:
            news = chat.wait(max(0, (deadline - clock.now()).total_seconds()))
        except AmpError as error:
            error.tell_fate("sent")
            raise
        answers = [one for one in news.messages if one.seq > sent_seq]
        if not answers:
            raise _unanswered(chat, timeout_seconds)
        return News(news.status, news.your_turn, answers)

    if schema is None:
        return exchange(question, attach).body
    check_schema(schema)
    message = f"{question}\n\nAnswer with JSON alone, fitting this schema:\n\n{describe(schema)}"
    asked = [one.body for one in chat.unanswered()]
    questions = [body for body in asked if not body.startswith(_CORRECTION)]
    if questions[-1:] == [message] != asked[-1:]:  # the time ran out after a correction
        message, attach = asked[-1], ()
    for _ in range(1 + MAX_CORRECTIONS):
        news, attach = exchange(message, attach), ()
        text = _json_in(news.messages[-1].body)
        if (why := mismatch(text, schema)) is None:
            return json.loads(text)
        if not news.your_turn:
            break
        message = f"{_CORRECTION}{why}. Send only the corrected JSON."
    raise NoAnswer(
        f"The peer's answer does not fit the schema: {why}.",
        hint="The transcript shows what it said.",
        cli_hint=f"`amp transcript --chat {chat.id}` shows what it said.",
    )


def _put(chat: Conversation, question: str, files: Sequence[File], allow_secrets: bool) -> int:
    """Send a question unless it is out already, and return its seq."""
    try:
        return chat.send(question, attach=files, allow_secrets=allow_secrets, read_first=True).seq
    except (NotYourTurn, PeerSpokeAgain, Paused, ChannelClosed) as error:
        if error.fate == "sent":
            return chat.unanswered()[-1].seq
        if isinstance(error, PeerSpokeAgain):
            # Sent now, the question would be taken for the answer to this.
            said = chat.channel.masked("\n".join(map(wording.whole, chat.read().messages)))
            error.message += " The peer said:\n| " + said.replace("\n", "\n| ")
            error.hint, error.cli_hint = "Answer that first, or ask again to go past it.", ""
        raise


def _json_in(body: str) -> str:
    """Models like to put JSON in a fence, with a sentence around it."""
    blocks = [
        block.content
        for block in markers.blocks(body)
        if block.closed and block.words[:1] in ([], ["json"], ["result"])
    ]
    return (blocks[0] if len(blocks) == 1 else body).strip()


def _unanswered(chat: Conversation, timeout_seconds: float) -> NoAnswer | Paused:
    channel = chat.channel
    if channel.status == "pending_human":
        return wording.pause_error(chat)
    if channel.status == "closed":
        return NoAnswer(f"No answer came. {wording.closed(channel)}", hint="Start a new chat.")
    return NoAnswer(
        f"No answer came in {timeout_seconds:g} seconds.",
        hint="The question was sent. Wait again for the answer.",
        cli_hint=f"The question was sent. `amp wait --chat {chat.id}` goes on waiting.",
    )
