"""PostgreSQL: a pool for short queries, and one connection that holds the thread locks."""

import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool
from pydantic_core import to_json

from chatkeep.errors import StorageError, UsageError, without_password
from chatkeep.storage.advisory_locks import AdvisoryLocks
from chatkeep.storage.batch import Batch
from chatkeep.storage.database import Database, Row

_POOL_SIZE = 8
_WAIT_SECONDS = 10
_MIGRATION_LOCK = -0x636861746B656570  # Negative, so no thread's key equals it.

Connection = psycopg.Connection[Any]


class PostgresDatabase(Database):
    dialect: ClassVar[dict[str, str]] = {
        "IN LIST(?)": "= ANY(?)",
        "EACH(?)": "(SELECT unnest(?::bigint[]) AS value)",
        "SERIAL KEY": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "BLOB": "BYTEA",
        "IS_SYSTEM": """strpos(body, '"type":"system"') > 0""",
        "BODY_BYTES": "octet_length(body)",
        "CLUSTERED": "",
        "LIKELY(": "(",
        "?": "%s",
    }

    def __init__(self, url: str) -> None:
        super().__init__()
        self.name = without_password(url)
        self._options = {"connect_timeout": _WAIT_SECONDS, **_parse(url), "autocommit": True}
        self._local = threading.local()
        self._pools: dict[int, ConnectionPool[Connection]] = {}
        self.locks: AdvisoryLocks = AdvisoryLocks(self)
        self._close_pool = weakref.finalize(self, _close_pool, self._pools)
        try:
            with self.explained():
                self.locks.start()  # The pool would only time out, without saying why.
        except BaseException:
            self.shut()
            raise

    def connect(self) -> Connection:
        return psycopg.connect(**self._options)

    def _pool(self) -> ConnectionPool[Connection]:
        """Each process has its own: connections do not survive a fork."""
        if not self._close_pool.alive:
            raise StorageError(f"{self.name} has been closed. Open it again.")
        if os.getpid() not in self._pools:
            pool: ConnectionPool[Connection] = ConnectionPool(
                kwargs=self._options,
                min_size=0,  # Or the first request, which finds none ready, would open a second.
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
        if batch := self.batch:
            if batch.can_go_with(sql):
                sql, parameters = batch.take(sql, parameters)
            else:
                self.flush()
        with self.connection() as connection:
            cursor = connection.execute(self.translate(sql), parameters or None)
            return cursor.fetchall() if cursor.rownumber is not None else []

    @property
    def batch(self) -> Batch | None:
        return getattr(self._local, "batch", None)

    @contextmanager
    def batching(self) -> Iterator[None]:
        self._local.batch = Batch()
        try:
            yield
            self.flush()
        finally:
            self._local.batch = None

    def add(self, sql: str, *parameters: Any) -> None:
        if self.batch is None:
            self.rows(sql, *parameters)
        else:
            self.batch.append(sql, parameters)

    def flush(self) -> None:
        if self.batch:
            self.rows("SELECT 1")

    def insert(self, table: str, rows: Sequence[Row], clause: str = "") -> None:
        if rows:
            # One statement and one parameter: COPY takes two round trips.
            types = ("bigint" if isinstance(value, int) else "text" for value in rows[0])
            columns = ", ".join(f"(value ->> {n})::{kind}" for n, kind in enumerate(types))
            sql = f"INSERT INTO {table} SELECT {columns} FROM jsonb_array_elements(?::jsonb)"
            self.add(f"{sql} {clause}", to_json(rows).decode())

    def has_table(self, table: str) -> bool:
        """In the first schema of the search path, since a later one may be another tenant's."""
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.rows(sql, table))

    @contextmanager
    def migrating(self) -> Iterator[None]:
        # Polled, since the saver builds indexes CONCURRENTLY, which waits for blocked queries.
        while not (held := self.locks.try_lock(_MIGRATION_LOCK)):
            time.sleep(0.05)
        try:
            yield
        finally:
            held.release()

    def note_erasure(self) -> None:
        """The server's own vacuum and WAL retention decide when the bytes go."""

    def scrub(self, soon: bool = False) -> str | None:
        return None

    def shut(self) -> None:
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
