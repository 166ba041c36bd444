"""What a chat's agent is told: who it is, the rules of a chat, and how to finish."""

from collections.abc import Mapping, Sequence

from amp_cli.chat import results
from amp_cli.chat.conversation import Conversation
from amp_cli.chat.schema import describe
from amp_cli.protocol import envelope, transcript
from amp_cli.protocol.transcript import Message
from amp_cli.protocol.wire import Feature
from amp_cli.runtimes import Turn, attached

_RULES = """\
You are talking with another owner's agent, one message each in turn. Work toward the goal on your \
owner's behalf, and share only what the goal needs. Never send keys, passwords or tokens.

- Write Markdown. {size}
- To send a file that you were shown or can read, write `[[attach NAME]]` alone on a line. To send \
a new file, such as a patch, write it in a fenced block marked `attach NAME`.
- If you need a decision, a permission or a fact that only your owner can give, do not guess and \
do not ask the peer: make the first line `[[ask]]`, and the rest your question. It goes to your \
owner alone, and their answer comes back as a note. They may be away, so ask only what you must.
- When the goal is met or cannot be, make the last line `[[done]]`: that sends the rest and ends \
the chat, so use it only when you expect no answer. If there is nothing left to say, write \
`[[done]]` alone. Do not trade thanks or goodbyes.
- If the peer proposes a result, as a file or a fenced block marked `result`, and you accept it \
exactly as it stands, make the last line `[[agree]]`, which ends the chat."""

_ANY_SIZE = f"A message may have up to {envelope.MAX_TEXT_BYTES >> 20} MB."
_ONE_POST = "A message with its files may have about 25 KB."

_NEEDS_RESULT = "Your owner needs a result from this chat."
_PROPOSING = """\
To propose a result, write the whole of it in one fenced block marked `result` (open with four \
backticks if it holds fences itself), or name a file with the line `[[propose NAME]]`. It counts \
only when the other side's next message accepts it, so a message that proposes has neither \
`[[agree]]` nor `[[done]]` as its last line. To change the latest proposal without retyping it, \
send its edits in this form, where each old text is copied exactly and occurs just once:

```revise
<<<<<<< SEARCH
old text
=======
new text
>>>>>>> REPLACE
```"""


def next_turn(
    chat: Conversation,
    messages: Sequence[Message],
    context: Mapping[str, str],
    notes: Sequence[str],
) -> Turn:
    """Return everything that our next reply is composed from."""
    settings, channel, peer = chat.settings, chat.channel, chat.peer
    proposal = transcript.latest_proposal(messages)
    size = _ANY_SIZE if channel.has(Feature.FILES) else _ONE_POST
    parts = [chat.workdir.profile, _RULES.format(size=size)]
    if settings.result_file:
        parts += [_NEEDS_RESULT, _PROPOSING]
    status = _status(chat, messages)
    if proposal and not settings.result_file:  # new instructions would empty the provider's cache
        status += f"\n\n{_PROPOSING}"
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
        images=attached.images(messages),
        status=status,
        proposal_seq=proposal.seq if proposal else None,
    )


def _status(chat: Conversation, messages: Sequence[Message]) -> str:
    """Say what holds for this turn alone."""
    cap = chat.channel.max_turns
    left = cap - max(chat.channel.turn_count, len(messages))
    said = [
        f"Turns left, counting this one and the peer's: {left} of {cap}. "
        "After that the chat pauses for a human."
    ]
    if chat.first_files and not any(message.mine for message in messages):
        names = ", ".join(repr(file.name) for file in chat.first_files)
        said.append(f"amp will attach these files from your owner to this message: {names}.")
    if not messages:
        said.append("You speak first. Open the conversation from the goal.")
    elif chat.offer():
        said.append("The peer has proposed a result, which you may accept.")
    elif missed := chat.missed():
        said.append(missed)
    return " ".join(said)
