"""From a path or URL to a database."""

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from weakref import WeakValueDictionary

from chatkeep.errors import UsageError, needs_extra, without_password
from chatkeep.storage.database import Database, Location
from chatkeep.storage.sqlite import SqliteDatabase

_open: WeakValueDictionary[Hashable, Database] = WeakValueDictionary()


def open_database(location: Location) -> Database:
    """Callers in one process share an object, and so its connections. Each closes it once."""
    text = os.fspath(location)
    scheme, is_url, rest = text.partition("://")
    backend = scheme.partition("+")[0]  # SQLAlchemy URLs name a driver, as in postgresql+psycopg.
    if is_url and backend in ("postgresql", "postgres"):
        with needs_extra("postgres"):
            from chatkeep.storage.postgres import PostgresDatabase
        return _shared(
            lambda: (rest, os.environ.get("PGOPTIONS")),
            lambda: PostgresDatabase(f"postgresql://{rest}"),
        )
    if is_url and (backend != "sqlite" or not rest.startswith("/")):
        raise UsageError(
            "db must be a path, a sqlite:///path URL or a postgresql:// URL, "
            f"not {without_password(text)}."
        )
    path = rest[1:].partition("?")[0] if is_url else text
    if not path:
        raise UsageError('db is empty. Give a path, as in db="chat.db".')
    if path == ":memory:":
        return SqliteDatabase(None)
    file = Path(path).expanduser().resolve()
    # A file that has been replaced, as by a restore, is another database.
    return _shared(
        lambda: (file, file.exists() and file.stat().st_ino), lambda: SqliteDatabase(file)
    )


def _shared(key: Callable[[], Hashable], create: Callable[[], Database]) -> Database:
    if (db := _open.get(key())) and db.share():
        return db
    db = create()
    _open[key()] = db
    return db
