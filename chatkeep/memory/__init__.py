"""`Memory` and its turns, with summaries, facts and forgetting."""
