"""The archive's tables. Migrations are only ever appended; the version is how many have run."""

from collections.abc import Callable

from chatkeep.errors import StorageError
from chatkeep.storage.database import Database

_FIRST = (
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

_SECOND = (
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
    # `memory/facts.py` says what these mean.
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
    # `origins.py` says what a fingerprint is.
    """CREATE TABLE chatkeep_fingerprints (
        digest TEXT NOT NULL,
        fingerprint BIGINT NOT NULL,
        PRIMARY KEY (digest, fingerprint)
    ) CLUSTERED""",
)

MIGRATIONS = (_FIRST, _SECOND)


def migrate(
    db: Database,
    create_saver_tables: Callable[[], None],
    upgrade_facts: Callable[[Database], None],
    reindex: Callable[[Database], None],
    target: int = len(MIGRATIONS),
) -> None:
    """The three functions do what needs more than this layer knows."""
    if _version(db) == target:
        reindex(db)  # It may have been cut short.
        return
    with db.migrating():
        create_saver_tables()
        with db.transaction():
            db.rows("CREATE TABLE IF NOT EXISTS chatkeep_schema (version INTEGER PRIMARY KEY)")
            for index in range(_version(db), target):
                for statement in MIGRATIONS[index]:
                    db.rows(statement)
                if MIGRATIONS[index] is _SECOND:
                    upgrade_facts(db)
                db.insert("chatkeep_schema", [(index + 1,)])
        reindex(db)


def _version(db: Database) -> int:
    if not db.has_table("chatkeep_schema"):
        return 0
    version: int = db.value("SELECT max(version) FROM chatkeep_schema") or 0
    return check_version(version, db.name)


def check_version(version: int, name: str) -> int:
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{name} was written by a newer chatkeep (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). Upgrade chatkeep."
        )
    return version
