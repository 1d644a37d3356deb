"""Finding stored messages: terms, the index, ranking and vectors."""
