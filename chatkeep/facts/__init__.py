"""Learning, reading and correcting what is known about a user."""
