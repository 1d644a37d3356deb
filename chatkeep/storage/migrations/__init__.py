"""The stored formats, and the steps from each to the next."""
