"""Providers, the embedded model, token counting, and what a provider's failures mean."""
