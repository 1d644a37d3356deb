"""PostgreSQL: a pool for short queries, and one connection that holds the thread locks."""

import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool
from pydantic_core import to_json

from chatkeep.concurrency import reset_after_fork
from chatkeep.errors import StorageError, UsageError, without_password
from chatkeep.storage.database import Database, Row
from chatkeep.storage.locks import Held, ProcessLocks

_POOL_SIZE = 8
_WAIT_SECONDS = 10
_MIGRATION_LOCK = -0x636861746B656570  # Negative, so no thread's key equals it.
# The server must notice a worker whose machine vanished, or its threads would stay locked.
_NOTICE_DEAD_CLIENTS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3
"""

Connection = psycopg.Connection[Any]


class PostgresDatabase(Database):
    dialect: ClassVar[dict[str, str]] = {
        "IN LIST(?)": "= ANY(?)",
        "EACH(?)": "(SELECT unnest(?::integer[]) AS value)",
        "SERIAL KEY": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "BLOB": "BYTEA",
        "CLUSTERED": "",
        "?": "%s",
    }

    def __init__(self, url: str) -> None:
        self.name = without_password(url)
        self._options = {"connect_timeout": _WAIT_SECONDS, **_parse(url), "autocommit": True}
        self._local = threading.local()
        self._pools: dict[int, ConnectionPool[Connection]] = {}
        self.locks: AdvisoryLocks = AdvisoryLocks(self)
        self._close_pool = weakref.finalize(self, _close_pool, self._pools)
        with self.explained():
            self.locks.connection()  # The pool would only time out, without saying why.

    def connect(self) -> Connection:
        return psycopg.connect(**self._options)

    def _pool(self) -> ConnectionPool[Connection]:
        """Each process has its own: connections do not survive a fork."""
        if not self._close_pool.alive:
            raise StorageError(f"{self.name} has been closed. Open it again.")
        if os.getpid() not in self._pools:
            pool: ConnectionPool[Connection] = ConnectionPool(
                kwargs=self._options,
                min_size=1,
                max_size=_POOL_SIZE,
                timeout=_WAIT_SECONDS,
                reconnect_timeout=2,  # Longer, and its backoff would outlast an outage.
                open=False,
            )
            self._pools.setdefault(os.getpid(), pool)
        pool = self._pools[os.getpid()]
        pool.open()
        return pool

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.OperationalError):
                self.drop_connections()
            cause = " ".join((error.diag.message_primary or str(error)).split())
            raise StorageError(f"PostgreSQL at {self.name} failed: {cause}") from None

    def drop_connections(self) -> None:
        """When one connection has died, the others usually have too."""
        if pool := self._pools.get(os.getpid()):
            pool.drain()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        if current := getattr(self._local, "connection", None):
            yield current
            return
        with self.explained(), self._pool().connection() as self._local.connection:
            try:
                yield self._local.connection
            finally:
                self._local.connection = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection() as connection:
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                yield
                return
            with connection.transaction():
                yield

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        with self.connection() as connection:
            cursor = connection.execute(self.translate(sql), parameters or None)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            # One statement and one parameter: COPY takes two round trips.
            types = ("bigint" if isinstance(value, int) else "text" for value in rows[0])
            columns = ", ".join(f"(value ->> {n})::{kind}" for n, kind in enumerate(types))
            sql = f"INSERT INTO {table} SELECT {columns} FROM jsonb_array_elements(?::jsonb)"
            self.rows(sql, to_json(rows).decode())

    def has_table(self, table: str) -> bool:
        return self.value("SELECT to_regclass(?)", table) is not None

    @contextmanager
    def migrating(self) -> Iterator[None]:
        # Polled, since the saver builds indexes CONCURRENTLY, which waits for blocked queries.
        while not (held := self.locks.try_lock(_MIGRATION_LOCK)):
            time.sleep(0.05)
        try:
            yield
        finally:
            held.release()

    def scrub(self) -> None:
        """The server's own vacuum and WAL retention decide when the bytes go."""

    def close(self) -> None:
        self._close_pool()
        self.locks.close()


def _parse(url: str) -> dict[str, Any]:
    advice = "Percent-encode special characters in the password, as %40 for @."
    try:
        options = conninfo_to_dict(url)
    except psycopg.Error:  # Its message quotes the URL.
        raise UsageError(f"{without_password(url)} is not a valid URL. {advice}") from None
    # A raw @ or / would turn part of the password into the host or database name of an error.
    if any("@" in str(options.get(key, "")) for key in ("host", "port", "dbname")):
        raise UsageError(f"{without_password(url)} is not a valid URL. {advice}")
    return options


def _close_pool(pools: dict[int, ConnectionPool[Connection]]) -> None:
    if pool := pools.get(os.getpid()):
        pool.close(timeout=1)


class AdvisoryLocks:
    """All of a process's locks on one connection, so a model call ties up none of the pool."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._mutex = threading.RLock()
        self._connections: dict[int, Connection] = {}
        # A session may take its own advisory lock twice, so this process needs a lock as well.
        self._local = ProcessLocks()
        reset_after_fork(self)

    def reset(self) -> None:
        self._mutex = threading.RLock()

    def connection(self) -> Connection:
        with self._mutex:
            connection = self._connections.get(os.getpid())
            if connection is None or connection.closed:
                connection = self._connections[os.getpid()] = self._database.connect()
                connection.execute(_NOTICE_DEAD_CLIENTS)
            return connection

    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        local = self._local.try_lock(key, unless)
        if local is None:
            return None
        try:
            with self._database.explained():
                connection = self._take(key, key if unless is None else unless)
        except BaseException:
            local.release()
            raise
        if connection is None:
            local.release()
            return None

        def release() -> None:
            with suppress(psycopg.Error):  # A lost connection has released it already.
                connection.execute("SELECT pg_advisory_unlock(%s::bigint)", [key])
            local.release()

        return Held(release, lambda: _alive(connection))

    def _take(self, key: int, unless: int) -> Connection | None:
        query = (
            "SELECT 1 WHERE CASE WHEN pg_try_advisory_xact_lock(%s::bigint) "
            "THEN pg_try_advisory_lock(%s::bigint) END"
        )
        connection = self.connection()
        try:
            taken = connection.execute(query, [unless, key]).fetchone()
        except psycopg.OperationalError:  # The server restarted while this process was idle.
            self._database.drop_connections()
            connection = self.connection()
            taken = connection.execute(query, [unless, key]).fetchone()
        return connection if taken else None

    def close(self) -> None:
        if connection := self._connections.get(os.getpid()):
            connection.close()


def _alive(connection: Connection) -> bool:
    try:
        connection.execute("SELECT 1")
    except psycopg.Error:
        return False
    return True
