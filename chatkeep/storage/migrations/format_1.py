"""The tables of 0.1.0."""

STATEMENTS = (
    # What recall and facts may draw on: one user's threads, or one thread that has no user.
    """CREATE TABLE chatkeep_scopes (
        id SERIAL KEY,
        user_id TEXT UNIQUE,
        erasures INTEGER NOT NULL DEFAULT 0
    )""",
    # `records.Thread` says what the columns mean.
    """CREATE TABLE chatkeep_threads (
        id SERIAL KEY,
        name TEXT NOT NULL UNIQUE,
        scope BIGINT NOT NULL,
        revision BIGINT NOT NULL DEFAULT 0,
        head BIGINT NOT NULL DEFAULT 0,
        last_seq BIGINT NOT NULL DEFAULT 0,
        length BIGINT NOT NULL DEFAULT 0,
        passages BIGINT NOT NULL DEFAULT 0,
        appended BIGINT NOT NULL DEFAULT 0,
        checkpoint TEXT,
        checkpointed INTEGER NOT NULL DEFAULT 0,
        paused TEXT,
        notes TEXT NOT NULL DEFAULT '{}',
        report TEXT,
        updated_at TEXT,
        recency BIGINT NOT NULL DEFAULT 0,
        embedder BIGINT NOT NULL DEFAULT 0,
        embedded BIGINT NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX chatkeep_threads_scope ON chatkeep_threads (scope)",
    "CREATE INDEX chatkeep_threads_recency ON chatkeep_threads (recency)",
    # A tree: an edit or a fork adds a branch, and `live` marks the one that counts.
    """CREATE TABLE chatkeep_messages (
        address BIGINT PRIMARY KEY,
        parent BIGINT NOT NULL,
        turn BIGINT NOT NULL,
        live INTEGER NOT NULL,
        uid TEXT NOT NULL,
        created_at TEXT NOT NULL,
        body TEXT NOT NULL
    )""",
    """CREATE TABLE chatkeep_postings (
        scope BIGINT NOT NULL,
        term INTEGER NOT NULL,
        address BIGINT NOT NULL,
        part INTEGER NOT NULL,
        weight INTEGER NOT NULL,
        PRIMARY KEY (scope, term, address, part)
    ) CLUSTERED""",
    "CREATE TABLE chatkeep_embedders (id SERIAL KEY, probe BLOB NOT NULL)",
    """CREATE TABLE chatkeep_vectors (
        scope BIGINT NOT NULL,
        address BIGINT NOT NULL,
        part INTEGER NOT NULL,
        embedder BIGINT NOT NULL,
        vector BLOB NOT NULL,
        PRIMARY KEY (scope, address, part)
    )""",
    """CREATE TABLE chatkeep_facts (
        id SERIAL KEY,
        scope BIGINT NOT NULL,
        address BIGINT NOT NULL,
        topic TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        quote TEXT NOT NULL,
        rank DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX chatkeep_facts_scope ON chatkeep_facts (scope)",
    """CREATE TABLE chatkeep_origins (
        digest TEXT PRIMARY KEY,
        imported INTEGER NOT NULL DEFAULT 0,
        forgotten INTEGER NOT NULL DEFAULT 0
    ) CLUSTERED""",
)
