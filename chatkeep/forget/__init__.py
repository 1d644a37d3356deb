"""Erasing, with everything that was derived from what is erased."""
