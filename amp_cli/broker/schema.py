"""The tables, in SQL that SQLite and PostgreSQL both accept.

Prompts and bodies are UTF-8 in BYTEA columns because they may hold NUL, which PostgreSQL's TEXT
cannot.
"""

from amp_cli.database import Migrations

MIGRATIONS: Migrations = [
    [
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE owners (
            username TEXT PRIMARY KEY,
            id TEXT NOT NULL,
            password_hash TEXT,
            created_at DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE sessions (
            token_hash TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE agents (
            id TEXT PRIMARY KEY,
            owner TEXT,
            name TEXT NOT NULL,
            address TEXT NOT NULL,
            role TEXT NOT NULL,
            description TEXT NOT NULL,
            system_prompt TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            key_hash TEXT UNIQUE
        )""",
        "CREATE INDEX agents_by_owner ON agents (owner, address)",
        """CREATE TABLE channels (
            id TEXT PRIMARY KEY,
            token TEXT NOT NULL UNIQUE,
            owner TEXT NOT NULL,
            status TEXT NOT NULL,
            max_turns INTEGER NOT NULL,
            turn_count INTEGER NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            closed_at DOUBLE PRECISION,
            close_reason TEXT,
            prompt BYTEA NOT NULL
        )""",
        "CREATE INDEX open_channels ON channels (owner, expires_at) WHERE status = 'open'",
        """CREATE TABLE seats (
            channel_id TEXT NOT NULL,
            position INTEGER NOT NULL CHECK (position IN (0, 1)),
            agent_id TEXT NOT NULL,
            owner TEXT,
            address TEXT NOT NULL,
            joined_at DOUBLE PRECISION NOT NULL,
            polled_at DOUBLE PRECISION,
            read_seq INTEGER NOT NULL,
            PRIMARY KEY (channel_id, position)
        )""",
        "CREATE INDEX seats_by_owner ON seats (owner)",
        # status_after and max_turns_after are what the post was answered with, for a repeated key.
        # `opened` is the second in which the channel was made. Ids are random, so without it in
        # front each post would dirty its own index pages, and a large database would slow down.
        """CREATE TABLE messages (
            opened BIGINT NOT NULL,
            channel_id TEXT NOT NULL,
            seq INTEGER NOT NULL,
            position INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            idempotency_key TEXT,
            status_after TEXT NOT NULL,
            max_turns_after INTEGER NOT NULL,
            body BYTEA NOT NULL,
            PRIMARY KEY (opened, channel_id, seq)
        )""",
        """CREATE UNIQUE INDEX messages_by_key
            ON messages (opened, channel_id, position, idempotency_key)
            WHERE idempotency_key IS NOT NULL""",
        """CREATE TABLE notices (
            id TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            channel_id TEXT NOT NULL,
            subject TEXT NOT NULL,
            body TEXT NOT NULL,
            is_read INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE INDEX notices_by_owner ON notices (owner, created_at)",
    ],
    [
        "ALTER TABLE owners ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE channels ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0",
        # As storage.py counts them. PostgreSQL would round `created_at` where SQLite cuts it.
        """UPDATE channels SET stored_bytes = 2048 + length(prompt) + CASE status
            WHEN 'closed' THEN 512 * turn_count + 3 * length(close_reason) + (
                SELECT coalesce(sum(length(body)), 0) FROM messages
                WHERE channel_id = channels.id AND opened IN (
                    CAST(channels.created_at AS BIGINT), CAST(channels.created_at AS BIGINT) - 1))
            ELSE 3 * 8192 + CAST(max_turns AS BIGINT) * (512 + 8192) END""",
        """UPDATE owners SET stored_bytes = (
            SELECT coalesce(sum(c.stored_bytes), 0)
            FROM seats s JOIN channels c ON c.id = s.channel_id
            WHERE s.owner = owners.username AND s.position = 0)""",
        "CREATE INDEX notices_by_channel ON notices (channel_id)",
        "ALTER TABLE channels ADD COLUMN ttl_from_join_seconds INTEGER",
        "ALTER TABLE channels ADD COLUMN continued_at DOUBLE PRECISION",
        "ALTER TABLE channels ADD COLUMN closed_from INTEGER",
        "ALTER TABLE channels ADD COLUMN closed_by_owner INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE seats ADD COLUMN read_at DOUBLE PRECISION",
        "ALTER TABLE seats ADD COLUMN asking_since DOUBLE PRECISION",
        """CREATE TABLE files (
            id TEXT PRIMARY KEY,
            channel_id TEXT,
            sha256 TEXT NOT NULL,
            size BIGINT NOT NULL,
            stored BIGINT NOT NULL,
            is_complete INTEGER NOT NULL,
            is_posted INTEGER NOT NULL,
            touched_at DOUBLE PRECISION NOT NULL,
            UNIQUE (channel_id, sha256)
        )""",
        "CREATE INDEX unposted_files ON files (touched_at) WHERE is_posted = 0",
        # Empty in a SQLite file: see contents.py.
        """CREATE TABLE file_blocks (
            file_id TEXT NOT NULL,
            start BIGINT NOT NULL,
            data BYTEA NOT NULL,
            PRIMARY KEY (file_id, start)
        )""",
        "ALTER TABLE channels ADD COLUMN after_id TEXT",
        """CREATE TABLE contacts (
            id TEXT PRIMARY KEY,
            agent_id TEXT NOT NULL,
            name TEXT NOT NULL,
            via TEXT NOT NULL,
            secret_hash TEXT NOT NULL UNIQUE,
            created_at DOUBLE PRECISION NOT NULL,
            UNIQUE (agent_id, name)
        )""",
        # has_left: the called agent, or in the next table the guest, has saved the chat's ending.
        """CREATE TABLE calls (
            token TEXT PRIMARY KEY,
            agent_id TEXT NOT NULL,
            contact_id TEXT NOT NULL,
            contact TEXT NOT NULL,
            guest_id TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            has_left INTEGER NOT NULL DEFAULT 0
        )""",
        "CREATE INDEX calls_by_contact ON calls (contact_id, created_at)",
        "CREATE INDEX current_calls ON calls (agent_id, created_at) WHERE has_left = 0",
        "CREATE TABLE direct_chats (token TEXT PRIMARY KEY, has_left INTEGER NOT NULL DEFAULT 0)",
        "CREATE INDEX current_direct_chats ON direct_chats (token) WHERE has_left = 0",
        # On the built-in broker: an A2A caller's ids, and where a called agent stands.
        """CREATE TABLE a2a_messages (
            token TEXT NOT NULL,
            seq INTEGER NOT NULL,
            digest TEXT NOT NULL UNIQUE,
            message_id TEXT NOT NULL,
            context_id TEXT NOT NULL,
            PRIMARY KEY (token, seq)
        )""",
        "CREATE TABLE a2a_exchanges (token TEXT PRIMARY KEY, exchange BYTEA NOT NULL)",
        """CREATE TABLE forgotten_seats (
            channel_id TEXT NOT NULL,
            agent_id TEXT NOT NULL,
            PRIMARY KEY (channel_id, agent_id)
        )""",
    ],
]
