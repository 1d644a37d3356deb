"""Ways to use the memory from code that is not chatkeep's graph."""
