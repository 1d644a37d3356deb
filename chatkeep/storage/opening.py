"""From a path or URL to a database."""

import os
from pathlib import Path

from chatkeep.errors import UsageError, needs_extra, without_password
from chatkeep.storage.database import Database, Location
from chatkeep.storage.sqlite import SqliteDatabase


def open_database(location: Location) -> Database:
    text = os.fspath(location)
    scheme, is_url, rest = text.partition("://")
    backend = scheme.partition("+")[0]  # SQLAlchemy URLs name a driver, as in postgresql+psycopg.
    if is_url and backend in ("postgresql", "postgres"):
        with needs_extra("postgres"):
            from chatkeep.storage.postgres import PostgresDatabase
        return PostgresDatabase(f"postgresql://{rest}")
    if is_url and (backend != "sqlite" or not rest.startswith("/")):
        raise UsageError(
            "db must be a path, a sqlite:///path URL or a postgresql:// URL, "
            f"not {without_password(text)}."
        )
    path = rest[1:].partition("?")[0] if is_url else text
    if not path:
        raise UsageError('db is empty. Give a path, as in db="chat.db".')
    return SqliteDatabase(None if path == ":memory:" else Path(path).expanduser().resolve())
