"""Pure functions that turn what is stored into a request that fits and that any provider takes."""
