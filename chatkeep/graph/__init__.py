"""The wiring, the compiled graph, and what makes a run of it all or nothing."""
