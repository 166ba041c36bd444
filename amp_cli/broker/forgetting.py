"""Erasing a chat that was forgotten from the built-in broker, once no seat needs it."""

from amp_cli.broker import limits
from amp_cli.broker.services import Services

# A seat in a workdir of this machine needs its chat until it forgets it. Any other is done once
# the chat is closed: at once for A2A and for a guest who was shut out, and for a direct guest when
# it has saved the ending or has stayed away too long.
_UNNEEDED = """
    SELECT token FROM channels c WHERE id IN (SELECT channel_id FROM forgotten_seats)
    AND NOT EXISTS (
        SELECT 1 FROM seats s JOIN agents a ON a.id = s.agent_id
        WHERE s.channel_id = c.id
        AND a.id NOT IN (SELECT agent_id FROM forgotten_seats WHERE channel_id = c.id)
        AND NOT (c.status = 'closed' AND (
            a.key_hash IS NULL OR a.address LIKE '%@a2a'
            OR a.owner IS NULL AND (
                c.token IN (SELECT token FROM a2a_messages)
                OR EXISTS (SELECT 1 FROM direct_chats d WHERE d.token = c.token
                           AND (d.has_left = 1 OR c.closed_at < ?))))))"""


def forget(broker: Services, token: str, agent_id: str) -> None:
    """Note that a seat's own copy of a chat is erased."""
    db = broker.db
    with db.transaction():
        channel = broker.channels.store.find(token)
        is_called = db.run("SELECT 1 FROM calls WHERE token = ? AND agent_id = ?", token, agent_id)
        # A listener takes an open call up again, and would a closed one that it had not left.
        if channel and (channel.status == "closed" or not is_called):
            db.run("INSERT OR IGNORE INTO forgotten_seats VALUES (?, ?)", channel.id, agent_id)
            db.run(
                "UPDATE calls SET has_left = 1 WHERE token = ? AND agent_id = ?", token, agent_id
            )
    erase_unneeded(broker)


def erase_unneeded(broker: Services) -> None:
    """Erase every chat that one seat has forgotten, and the other is done with."""
    if not broker.db.run("SELECT 1 FROM forgotten_seats LIMIT 1"):
        return
    store, long_ago = broker.channels.store, broker.channels.now() - limits.DIRECT_UNREAD_SECONDS
    with broker.db.transaction():
        found = [store.find(token) for (token,) in broker.db.run(_UNNEEDED, long_ago)]
        for channel in filter(None, found):
            store.erase(channel)
    if found:
        broker.files.sweep()
        broker.db.compact()
