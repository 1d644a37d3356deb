"""The databases, their savers and their thread locks."""
