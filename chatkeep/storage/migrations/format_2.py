"""What 0.2.0 changed."""

STATEMENTS = (
    "ALTER TABLE chatkeep_threads ADD COLUMN edits BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN window_floor BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN summary_due BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN facts_due BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN title TEXT",
    "ALTER TABLE chatkeep_threads ADD COLUMN paused_request TEXT",
    "ALTER TABLE chatkeep_threads ADD COLUMN settled_facts BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN settled_at BIGINT NOT NULL DEFAULT -1",
    "ALTER TABLE chatkeep_threads ADD COLUMN quotes INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN paused_values TEXT",
    "ALTER TABLE chatkeep_threads ADD COLUMN host_erasures TEXT NOT NULL DEFAULT '0 0'",
    "UPDATE chatkeep_threads SET quotes = 1 WHERE checkpointed = 1 OR paused IS NOT NULL",
    # `facts/table.py` says what these mean.
    "ALTER TABLE chatkeep_facts ADD COLUMN speaker TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE chatkeep_facts ADD COLUMN ended_by BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_facts ADD COLUMN ended_at TEXT",
    "ALTER TABLE chatkeep_facts ADD COLUMN correction TEXT",
    "ALTER TABLE chatkeep_facts ADD COLUMN muted INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_facts ADD COLUMN shelved INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_facts ADD COLUMN borrowed TEXT",
    "DROP INDEX chatkeep_facts_scope",
    "CREATE INDEX chatkeep_facts_source ON chatkeep_facts (scope, address)",
    "CREATE INDEX chatkeep_facts_ending ON chatkeep_facts (scope, ended_by)",
    "CREATE INDEX chatkeep_facts_sent ON chatkeep_facts (scope, id) "
    "WHERE ended_by <= 0 AND shelved = 0",
    "CREATE INDEX chatkeep_facts_muted ON chatkeep_facts (scope) WHERE muted = 1",
    "ALTER TABLE chatkeep_origins ADD COLUMN erasures INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE chatkeep_origins ADD COLUMN reserved_for BIGINT NOT NULL DEFAULT 0",
    # The terms have new keys. Each thread's messages up to `seq` are yet to be indexed again.
    "DROP TABLE chatkeep_postings",
    """CREATE TABLE chatkeep_postings (
        scope BIGINT NOT NULL,
        term BIGINT NOT NULL,
        address BIGINT NOT NULL,
        part INTEGER NOT NULL,
        weight INTEGER NOT NULL,
        PRIMARY KEY (scope, term, address, part)
    ) CLUSTERED""",
    "CREATE TABLE chatkeep_reindexing (thread BIGINT PRIMARY KEY, seq BIGINT NOT NULL)",
    "INSERT INTO chatkeep_reindexing SELECT id, last_seq FROM chatkeep_threads WHERE last_seq > 0",
    "ALTER TABLE chatkeep_threads ADD COLUMN sent_summary BIGINT NOT NULL DEFAULT 0",
    "DROP INDEX chatkeep_threads_scope",
    "CREATE INDEX chatkeep_threads_scope ON chatkeep_threads (scope, recency)",
    "CREATE INDEX chatkeep_messages_uid ON chatkeep_messages (substr(uid, 1, 64))",
    "CREATE INDEX chatkeep_messages_left ON chatkeep_messages (parent, address) WHERE live = 0",
    # `reports.py` says what these hold.
    "CREATE TABLE chatkeep_reports (address BIGINT PRIMARY KEY, report TEXT NOT NULL)",
    "INSERT INTO chatkeep_reports SELECT id * 4294967296 + head, report FROM chatkeep_threads "
    "WHERE report IS NOT NULL AND head > 0",
    "ALTER TABLE chatkeep_threads DROP COLUMN report",
    """CREATE TABLE chatkeep_summaries (
        thread BIGINT NOT NULL,
        checksum BIGINT NOT NULL,
        summary TEXT NOT NULL,
        PRIMARY KEY (thread, checksum)
    )""",
    # Very long messages, each with the first of its passages that the index lacks.
    "CREATE TABLE chatkeep_unindexed (address BIGINT PRIMARY KEY, part INTEGER NOT NULL)",
    # Erasures whose bytes may still be in the file or, once it was rewritten, in its WAL.
    "CREATE TABLE chatkeep_scrubs (id SERIAL KEY, rewritten INTEGER NOT NULL)",
    # The threads in `memory.checkpointer`, with the ids of their first and last checkpoints.
    """CREATE TABLE chatkeep_hosted (
        name TEXT PRIMARY KEY,
        user_id TEXT,
        first TEXT NOT NULL,
        last TEXT NOT NULL
    )""",
    "CREATE INDEX chatkeep_hosted_user ON chatkeep_hosted (user_id)",
    # `tombstones.py` says what a fingerprint is.
    """CREATE TABLE chatkeep_fingerprints (
        digest TEXT NOT NULL,
        fingerprint BIGINT NOT NULL,
        PRIMARY KEY (digest, fingerprint)
    ) CLUSTERED""",
)
