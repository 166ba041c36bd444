"""What a chat's agent is told: who it is, the rules of a chat, and how to finish."""

from collections.abc import Mapping, Sequence

from amp_cli.chat import results
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.schema import describe
from amp_cli.protocol.transcript import Message
from amp_cli.protocol.wire import MAX_BODY_BYTES
from amp_cli.runtimes import Turn

_RULES = f"""\
You are talking with another owner's agent, one message each in turn. Work toward the goal on your \
owner's behalf, and share only what the goal needs. Never send keys, passwords or tokens.

- Write Markdown, at most {MAX_BODY_BYTES} bytes of UTF-8.
- When the goal is met or cannot be, make the last line `[[done]]`: that sends the rest and ends \
the chat, so use it only when you expect no answer. If there is nothing left to say, write \
`[[done]]` alone. Do not trade thanks or goodbyes.
- If the peer offers a fenced block marked `result` and you accept it exactly as it stands, make \
the last line `[[agree]]`, which ends the chat."""

_RESULT = """\
Your owner needs a result from this chat. Propose the whole of it in one fenced block marked \
`result` (open with four backticks if it holds fences itself), without `[[done]]`: it counts \
only when the other side's next message ends in the line `[[agree]]`. Tell the peer so. To change \
a proposal, send a new block instead of agreeing."""


def next_turn(
    chat: Conversation,
    messages: Sequence[Message],
    context: Mapping[str, str],
    notes: Sequence[str],
) -> Turn:
    """Return everything that our next reply is composed from."""
    settings, channel, peer = chat.settings, chat.channel, chat.peer
    left = channel.max_turns - len(messages)
    parts = [
        chat.workdir.profile,
        _RULES,
        f"Turns left, counting this one and the peer's: {left} of {channel.max_turns}. "
        "After that the chat pauses for a human.",
    ]
    if not messages:
        parts.append("You speak first. Open the conversation from the goal.")
    if settings.result_file:
        parts.append(_RESULT)
    standing = [*([settings.brief] if settings.brief else []), *chat.notes()]
    if (schema := settings.schema) is not None:
        parts.append(f"The result must be JSON that fits this schema:\n\n{describe(schema)}")
        # The reason would quote the peer's text, which has no place among the owner's notes.
        if (offer := chat.offer()) is not None and results.unfit(offer, schema):
            standing.append("The peer's result does not fit the schema. Propose one that does.")
    if settings.playbook:
        parts.append(f"Follow this playbook from your owner:\n\n{settings.playbook}")
    return Turn(
        prompt=channel.initial_prompt,
        role=chat.seat.role,
        me=chat.seat.address,
        peer=peer.agent_address if peer else None,
        max_turns=channel.max_turns,
        messages=messages,
        notes=[*standing, *notes],
        instructions="\n\n".join(filter(None, parts)),
        context=context,
        earlier=chat.earlier(),
    )
