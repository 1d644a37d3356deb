"""What follows 0.2.0."""

STATEMENTS = (
    "CREATE INDEX chatkeep_messages_system ON chatkeep_messages (address) WHERE IS_SYSTEM",
    # A turn's report says where each fact stands in the request.
    "ALTER TABLE chatkeep_threads DROP COLUMN settled_facts",
    "ALTER TABLE chatkeep_threads DROP COLUMN settled_at",
    # The index has the arguments of tool calls.
    "INSERT INTO chatkeep_reindexing SELECT id, last_seq FROM chatkeep_threads WHERE id IN "
    "(SELECT address / 4294967296 FROM chatkeep_messages WHERE HAS_CALLS) "
    "ON CONFLICT (thread) DO UPDATE SET seq = excluded.seq",
)
