"""Opening a SQL database as a source, and reading every kind of store in it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from chatkeep.errors import needs_extra, without_password
from chatkeep.transfer.sources import checkpoints, ours, tables
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    return connection


def is_sqlite(path: Path) -> bool:
    """Asked of SQLite: closing a file that we opened would drop this process's locks on it."""
    try:
        with closing(_connect(path, "immutable=1")) as connection:
            return bool(connection.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT


def read_file(path: Path, spool: Spool, options: SourceOptions, is_target: bool) -> None:
    # Even a read-only connection creates files beside a WAL database, and blocks writers to any
    # other. An immutable one does neither, so it is used unless a WAL has to be read.
    in_use = Path(f"{path.resolve()}-wal").exists()
    before = path.stat()
    with spool.reading(str(path)):
        try:
            with closing(_connect(path, "mode=ro" if in_use else "immutable=1")) as connection:
                engine = sa.create_engine(
                    "sqlite://", creator=lambda: connection, poolclass=sa.StaticPool
                )
                with engine.connect() as source:
                    _read_stores(source, str(path), spool, options, is_target)
        except (sqlite3.Error, sa.exc.SQLAlchemyError) as error:
            raise SourceError(f"SQLite cannot read it: {getattr(error, 'orig', error)}.") from None
        if not in_use and path.stat().st_mtime_ns != before.st_mtime_ns:
            raise SourceError("It changed while it was being read. Stop the app, or import a copy.")


def read_server(url: str, spool: Spool, options: SourceOptions, is_target: bool) -> None:
    scheme, _, rest = url.partition("://")
    is_postgres = scheme.startswith("postgres")
    if is_postgres:
        with needs_extra("postgres"):
            import psycopg  # noqa: F401  # Whichever driver the old app used, this one reads it.
    with spool.reading(without_password(url)):
        try:
            address = f"postgresql+psycopg://{rest}" if is_postgres else url
            with sa.create_engine(address, poolclass=sa.NullPool).connect() as source:
                _read_stores(source, without_password(url), spool, options, is_target)
        except ModuleNotFoundError as error:
            raise SourceError(f"Its driver is missing. Run: pip install {error.name}") from None
        except sa.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split()) if rest.count("@") < 2 else "check the URL"
            raise SourceError(f"The database failed: {cause}") from None
        except (sa.exc.SQLAlchemyError, ValueError):
            raise SourceError("It is not a database URL that SQLAlchemy knows.") from None


def _read_stores(
    source: sa.Connection, origin: str, spool: Spool, options: SourceOptions, is_target: bool
) -> None:
    """One database can hold several kinds of store, and none may be passed over in silence."""
    inspector = sa.inspect(source)
    is_ours = not options.table and inspector.has_table(ours.MARKER_TABLE)
    has_checkpoints = not options.table and checkpoints.are_in(inspector)
    if is_ours and not is_target:
        ours.read(source, spool)
    if has_checkpoints:
        checkpoints.read(source, origin, spool, options.state_key, shared=is_ours)
    tables.read(source, spool, options, optional=is_ours or has_checkpoints)
