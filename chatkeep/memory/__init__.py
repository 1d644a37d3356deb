"""The archive: every finished turn, its index, the facts, and forgetting."""
