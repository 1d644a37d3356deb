"""The middleware for `create_agent` and deep agents."""
