"""PostgreSQL's thread locks. They have one connection, so a model call ties up none of the pool."""

import hashlib
import os
import selectors
import threading
import time
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

import psycopg

from chatkeep.concurrency import reset_after_fork
from chatkeep.errors import StorageError
from chatkeep.storage.locks import Held

Connection = psycopg.Connection[Any]

# The server must notice a worker whose machine vanished, or its threads would stay locked.
_NOTICE_DEAD_CLIENTS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3
"""
_TAKE = (
    "SELECT 1 WHERE CASE WHEN pg_try_advisory_xact_lock(%s::bigint) "
    "THEN pg_try_advisory_lock(%s::bigint) END"
)
_CHECK_SECONDS = 0.5


class Server(Protocol):
    name: str

    def connect(self) -> Connection: ...

    def explained(self) -> AbstractContextManager[None]: ...

    def drop_connections(self) -> None: ...


class AdvisoryLocks:
    def __init__(self, database: Server) -> None:
        self._database = database
        self._connections: dict[int, Connection] = {}
        self._salt = 0
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._mutex = threading.RLock()
        # A session may take its own advisory lock twice, so this process keeps track as well.
        self._taken: set[int] = set()
        self._checked = 0.0  # When the server last showed that the connection is alive.

    def start(self) -> None:
        """Connect, and refuse a server on which the locks or the tables would be shared."""
        connection = self._connection()
        if _pid(connection) != connection.info.backend_pid:  # A pooler stands in between.
            self._check_pooler(connection)
        sql = "SELECT current_schema(), current_setting('search_path')"
        schema, path = connection.execute(sql).fetchall()[0]
        named = [name.strip(' "').lower() for name in path.split(",") if "$user" not in name]
        if schema is None or (named and schema.lower() in named[1:] and schema.lower() != named[0]):
            raise StorageError(
                f"The first schema in the search_path of {self._database.name} does not exist, or "
                "may not be used. Create it, or chatkeep would share the next one's tables."
            )
        # Advisory locks are per database, and each schema is a tenant of its own.
        self._salt = int.from_bytes(hashlib.blake2b(schema.encode(), digest_size=7).digest()) << 1

    def _check_pooler(self, connection: Connection) -> None:
        with self._database.connect() as other:
            for _ in range(3):
                ours = _pid(connection)
                with other.transaction():
                    if _pid(other) == ours or _pid(connection) != ours:
                        raise StorageError(
                            f"A pooler at {self._database.name} passes sessions between clients, "
                            "which breaks chatkeep's locks. Use session mode, or connect directly."
                        )

    def _connection(self) -> Connection:
        with self._mutex:
            connection = self._connections.get(os.getpid())
            if connection is None or connection.closed:
                connection = self._connections[os.getpid()] = self._database.connect()
                connection.execute(_NOTICE_DEAD_CLIENTS)
                self._taken = set()  # They went with the old connection.
            return connection

    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        keys = [(key if unless is None else unless) ^ self._salt, key ^ self._salt]
        with self._mutex, self._database.explained():
            try:
                connection = self._take(keys)
            except psycopg.OperationalError:  # The server restarted while this process was idle.
                self._database.drop_connections()
                connection = self._take(keys)
            if connection is None:
                return None
            (taken := self._taken).add(keys[1])

        def release() -> None:
            with self._mutex, suppress(psycopg.Error):  # A lost connection has released it.
                taken.discard(keys[1])
                connection.execute("SELECT pg_advisory_unlock(%s::bigint)", [keys[1]])

        return Held(release, lambda: self._is_alive(connection))

    def _take(self, keys: list[int]) -> Connection | None:
        connection = self._connection()
        if not self._taken.intersection(keys):
            granted = connection.execute(_TAKE, keys).fetchone()
            self._checked = time.monotonic()
            return connection if granted else None
        if time.monotonic() > self._checked + _CHECK_SECONDS:  # Their holder may have lost them.
            connection.execute("SELECT 1")
            self._checked = time.monotonic()
        return None

    def _is_alive(self, connection: Connection) -> bool:
        """A server that ends a session says so, unless the network has been down for a while."""
        try:
            with self._mutex:
                if time.monotonic() > self._checked + _CHECK_SECONDS or _has_input(connection):
                    connection.execute("SELECT 1")
        except psycopg.Error:
            return False
        return True

    def close(self) -> None:
        if connection := self._connections.get(os.getpid()):
            connection.close()


def _pid(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


def _has_input(connection: Connection) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
