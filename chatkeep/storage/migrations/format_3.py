"""What follows 0.2.0."""

STATEMENTS = (
    "CREATE INDEX chatkeep_messages_system ON chatkeep_messages (address) WHERE IS_SYSTEM",
    # A turn's report says where each fact stands in the request.
    "ALTER TABLE chatkeep_threads DROP COLUMN settled_facts",
    "ALTER TABLE chatkeep_threads DROP COLUMN settled_at",
    # `facts/table.py` says what these mean. A plan with no date lasts 90 days.
    "ALTER TABLE chatkeep_facts ADD COLUMN expires DOUBLE PRECISION",
    "ALTER TABLE chatkeep_facts ADD COLUMN deleted INTEGER NOT NULL DEFAULT 0",
    "UPDATE chatkeep_facts SET expires = rank + 90 * 86400 WHERE name = 'plan' AND address > 0",
    "CREATE INDEX chatkeep_facts_ended ON chatkeep_facts (scope, id) WHERE ended_by > 0",
    "ALTER TABLE chatkeep_vectors ADD COLUMN said_at DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE INDEX chatkeep_vectors_newest ON chatkeep_vectors (scope, said_at, address)",
    # The index has the arguments of tool calls, marks secrets, and stems Arabic further.
    "DELETE FROM chatkeep_postings",
    "DELETE FROM chatkeep_unindexed",
    "INSERT INTO chatkeep_reindexing SELECT id, last_seq FROM chatkeep_threads WHERE last_seq > 0 "
    "ON CONFLICT (thread) DO UPDATE SET seq = excluded.seq",
)
