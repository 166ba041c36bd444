"""The format of the team's file. A change is a new migration at the end of the list."""

MIGRATIONS = [
    [
        "CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        """CREATE TABLE channels (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT UNIQUE,
            display_name TEXT NOT NULL, archived INTEGER NOT NULL DEFAULT 0,
            outside_id TEXT UNIQUE, parent INTEGER, members TEXT, host TEXT)""",
        "CREATE INDEX threads ON channels (parent) WHERE parent IS NOT NULL",
        "CREATE INDEX open_threads ON channels (parent) WHERE parent IS NOT NULL AND NOT archived",
        "CREATE TABLE agents (name TEXT PRIMARY KEY, prompt TEXT NOT NULL, runtime TEXT NOT NULL)",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY, channel INTEGER NOT NULL, time REAL NOT NULL,
            kind TEXT NOT NULL, shown TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL,
            attachments TEXT, outside_id TEXT, chain INTEGER, closes INTEGER NOT NULL)""",
        "CREATE INDEX history ON messages (channel)",
        "CREATE UNIQUE INDEX arrivals ON messages (outside_id) WHERE outside_id IS NOT NULL",
        "CREATE TABLE attachments (message INTEGER NOT NULL, name TEXT NOT NULL, text TEXT)",
        "CREATE INDEX attached ON attachments (message)",
        # An agent's own conversation: what it has responded to, asked and said, in that order.
        """CREATE TABLE heard (
            id INTEGER PRIMARY KEY, agent TEXT NOT NULL, message INTEGER NOT NULL)""",
        "CREATE INDEX conversations ON heard (agent)",
        """CREATE TABLE chains (
            id INTEGER PRIMARY KEY, person TEXT NOT NULL, runner TEXT,
            hand_offs INTEGER NOT NULL DEFAULT 0, agents_made INTEGER NOT NULL DEFAULT 0,
            group_turns INTEGER NOT NULL DEFAULT 0, error TEXT)""",
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY, chain INTEGER NOT NULL, channel INTEGER NOT NULL,
            agent TEXT NOT NULL, cause TEXT NOT NULL, message INTEGER NOT NULL, thread INTEGER,
            token TEXT UNIQUE)""",
        "CREATE INDEX queues ON jobs (channel, message)",
        "CREATE INDEX chain_jobs ON jobs (chain)",
        # What a running turn's tool calls have changed, so that a second attempt repeats none.
        """CREATE TABLE effects (
            id INTEGER PRIMARY KEY, job INTEGER NOT NULL, token TEXT NOT NULL, tool TEXT NOT NULL,
            subject TEXT NOT NULL, arguments TEXT NOT NULL, result TEXT NOT NULL, sent INTEGER)""",
        """CREATE TABLE schedules (
            id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, title TEXT NOT NULL,
            prompt TEXT NOT NULL, due REAL NOT NULL, repeat TEXT, person TEXT NOT NULL)""",
        "CREATE INDEX due ON schedules (due)",
        # Questions for the process that shows the team on a surface.
        "CREATE TABLE reads (id INTEGER PRIMARY KEY AUTOINCREMENT, request TEXT, answer TEXT)",
    ],
    [
        "ALTER TABLE agents ADD notes TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE agents ADD contacts TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE channels ADD contact TEXT",
        "ALTER TABLE jobs ADD restricted INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE jobs ADD started REAL",
        "ALTER TABLE jobs ADD chat TEXT",
        # `messages.attachments` had names, and now has Attachments, whose bytes are files.
        "ALTER TABLE attachments RENAME TO old_attachments",
        # Turns that failed or were stopped, each under the id of the notice that says so.
        """CREATE TABLE failures (
            id INTEGER PRIMARY KEY, agent TEXT NOT NULL, channel INTEGER NOT NULL,
            job TEXT NOT NULL, effects TEXT NOT NULL)""",
        """CREATE TABLE usage (
            agent TEXT PRIMARY KEY, turns INTEGER NOT NULL, input_tokens INTEGER,
            cached_tokens INTEGER, output_tokens INTEGER, cost_usd REAL)""",
        """CREATE VIRTUAL TABLE words USING fts5(
            text, channel, content='', columnsize=0,
            tokenize='porter unicode61 remove_diacritics 2')""",
        # Messages up to this id are left to `TeamStore.upgrade`, which does what SQL cannot.
        "INSERT INTO settings SELECT 'old_messages', coalesce(max(id), 0) FROM messages",
    ],
]
