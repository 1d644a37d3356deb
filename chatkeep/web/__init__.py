"""The local page. It reaches the memory only by the names that any app can use."""
