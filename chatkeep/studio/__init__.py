"""What only the dev server needs."""
