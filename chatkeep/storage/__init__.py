"""The two databases, their thread locks, and the tables of the archive."""
