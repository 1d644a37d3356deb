"""LangGraph savers."""
