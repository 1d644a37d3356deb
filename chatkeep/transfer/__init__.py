"""Importing histories from other stores, and exporting them."""
