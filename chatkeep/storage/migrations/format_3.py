"""What follows 0.2.0."""

STATEMENTS = (
    "CREATE INDEX chatkeep_messages_system ON chatkeep_messages (address) WHERE IS_SYSTEM",
)
