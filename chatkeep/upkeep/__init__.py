"""The work that follows a commit, and the workers that do it."""
