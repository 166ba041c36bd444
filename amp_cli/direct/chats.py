"""Which of the built-in broker's chats are direct, and whether one still needs the host."""

from amp_cli.broker.db import Database
from amp_cli.broker.limits import DIRECT_UNREAD_SECONDS

PAST_TIME_LIMIT_SECONDS = 24 * 3600  # for a human to Continue


def make_direct(db: Database, token: str) -> None:
    """Let a guest reach this chat over iroh."""
    with db.transaction():
        db.run("INSERT INTO direct_chats (token) VALUES (?)", token)


def is_direct(db: Database, token: str) -> bool:
    """Say whether a guest may reach this chat over iroh."""
    return bool(db.run("SELECT 1 FROM direct_chats WHERE token = ?", token))


def any_needs_host(db: Database, now: float) -> bool:
    """Say whether a chat can go on, or has an ending that its guest has yet to save."""
    return bool(
        db.run(
            """SELECT 1 FROM direct_chats d CROSS JOIN channels c ON c.token = d.token
               WHERE d.has_left = 0 AND CASE c.status
                   WHEN 'closed' THEN c.closed_at > ? AND EXISTS (
                       SELECT 1 FROM seats WHERE channel_id = c.id AND owner IS NULL)
                   ELSE c.expires_at > ? END
               LIMIT 1""",
            now - DIRECT_UNREAD_SECONDS,
            now - PAST_TIME_LIMIT_SECONDS,
        )
    )
