"""Between a Message and what a broker carries. Nothing else knows both forms."""

import hashlib

from amp_cli.protocol.transcript import Message
from amp_cli.protocol.wire import Channel, NewMessage, StoredMessage


def seal(
    body: str, channel: Channel, agent_id: str, answers_seq: int, close_reason: str | None
) -> NewMessage:
    """Return the post for a reply. The same reply always gets the same idempotency key."""
    identity = f"{channel.id} {agent_id} {answers_seq} {body}"
    return NewMessage(
        agent_id=agent_id,
        body=body,
        idempotency_key=hashlib.sha256(identity.encode()).hexdigest()[:32],
        answers_seq=answers_seq,
        close_reason=close_reason,
    )


def unseal(stored: StoredMessage, *, seat: int, mine: bool) -> Message:
    """Return the message that a broker's record stands for."""
    return Message(stored.seq, stored.from_agent, mine, stored.body, seat)
