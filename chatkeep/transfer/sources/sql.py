"""Databases: `SQLChatMessageHistory` and its relatives, stock LangGraph files, and our own."""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from chatkeep.errors import needs_extra, without_password
from chatkeep.transfer.sources import checkpoints, ours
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
                _read_sqlite(connection, path, spool, options, is_target)
        except (sqlite3.Error, sa.exc.SQLAlchemyError) as error:
            raise SourceError(f"SQLite cannot read it: {getattr(error, 'orig', error)}.") from None
        if not in_use and path.stat().st_mtime_ns != before.st_mtime_ns:
            raise SourceError("It changed while it was being read. Stop the app, or import a copy.")


def _read_sqlite(
    connection: sqlite3.Connection,
    path: Path,
    spool: Spool,
    options: SourceOptions,
    is_target: bool,
) -> None:
    """One file can hold several kinds of store, and none may be passed over in silence."""
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    tables = set() if options.table else names
    engine = sa.create_engine("sqlite://", creator=lambda: connection, poolclass=sa.StaticPool)
    with engine.connect() as source:
        if ours.MARKER_TABLE in tables and not is_target:
            ours.read(source, spool)
        if "checkpoints" in tables:
            checkpoints.read(connection, str(path), spool, shared=ours.MARKER_TABLE in tables)
        _read_table(source, spool, options, optional="checkpoints" in tables)


def read_server(url: str, spool: Spool, options: SourceOptions) -> None:
    scheme, _, rest = url.partition("://")
    is_postgres = scheme.startswith("postgres")
    if is_postgres:
        with needs_extra("postgres"):
            import psycopg  # noqa: F401  # Whichever driver the old app used, this one reads it.
    with spool.reading(without_password(url)):
        try:
            address = f"postgresql+psycopg://{rest}" if is_postgres else url
            with sa.create_engine(address, poolclass=sa.NullPool).connect() as source:
                is_ours = not options.table and sa.inspect(source).has_table(ours.MARKER_TABLE)
                if is_ours:
                    ours.read(source, spool)
                _read_table(source, spool, options, optional=is_ours)
        except ModuleNotFoundError as error:
            raise SourceError(f"Its driver is missing. Run: pip install {error.name}") from None
        except sa.exc.DBAPIError as error:
            cause = " ".join(str(error.orig).split()) if rest.count("@") < 2 else "check the URL"
            raise SourceError(f"The database failed: {cause}") from None
        except (sa.exc.SQLAlchemyError, ValueError):
            raise SourceError("It is not a database URL that SQLAlchemy knows.") from None


def _read_table(
    source: sa.Connection, spool: Spool, options: SourceOptions, optional: bool
) -> None:
    found = _find_table(sa.inspect(source), options, optional)
    if found is None:
        return
    table, order = found
    spool.next_store()
    schema, _, name = table.rpartition(".")
    wanted = (order, options.session_column, options.message_column)
    columns = [sa.column(column, sa.types.NullType) for column in wanted]
    query = (
        sa.select(*columns)
        .select_from(sa.table(name, schema=schema or None))
        .order_by(sa.column(order))
    )
    for row in source.execution_options(yield_per=1000).execute(query):
        number, session, message = row[0], row[1], row[2]
        place = f"{table} row {number}"
        if session is None:
            spool.refuse(place, f"Skipped: its {options.session_column} is NULL.")
        elif isinstance(message, str | bytes):
            raw = message.encode(errors="surrogateescape") if isinstance(message, str) else message
            spool.add_bytes(str(session), place, raw, options.encoding)
        else:
            spool.add(str(session), place, message)


def _find_table(
    inspector: sa.Inspector, options: SourceOptions, optional: bool
) -> tuple[str, str] | None:
    """The table of messages, and the column that orders it."""

    def columns(table: str) -> list[str]:
        schema, _, name = table.rpartition(".")
        found = inspector.has_table(name, schema or None)
        return [c["name"] for c in inspector.get_columns(name, schema or None)] if found else []

    tables = [options.table] if options.table else inspector.get_table_names()
    wanted = {options.session_column, options.message_column}
    fitting = [table for table in tables if wanted <= set(columns(table))]
    if "message_store" in fitting:
        fitting = ["message_store"]
    if optional and not fitting:
        return None
    if len(fitting) != 1:
        listed = "; ".join(
            f"{t}({', '.join(columns(t))})" for t in inspector.get_table_names()[:10]
        )
        raise SourceError(
            "Say where the messages are with --table, --session-column and --message-column. "
            f"It has {listed or 'no tables'}."
        )
    schema, _, name = fitting[0].rpartition(".")
    key = inspector.get_pk_constraint(name, schema or None)["constrained_columns"]
    order = options.order_column or (key[0] if len(key) == 1 else "id")
    types = {c["name"]: c["type"] for c in inspector.get_columns(name, schema or None)}
    if order not in types or not (options.order_column or isinstance(types[order], sa.Integer)):
        raise SourceError(f"Say with --order-column which of {', '.join(types)} orders {name}.")
    return fitting[0], order
