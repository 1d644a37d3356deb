"""SQLite: one connection that the archive and the saver share."""

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

from chatkeep.errors import StorageError
from chatkeep.storage.database import Database, Row
from chatkeep.storage.file_locks import locks_for
from chatkeep.storage.locks import ProcessLocks
from chatkeep.storage.scrubbing import Scrubber

_BUSY_SECONDS = 60
_PRAGMAS = """
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -8000;
    PRAGMA wal_autocheckpoint = 1800;
    PRAGMA journal_size_limit = 8000000;
"""
_CAUSES = {
    sqlite3.SQLITE_NOTADB: "is not a SQLite database. Choose another file",
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup",
    sqlite3.SQLITE_READONLY: "is read-only. Make it and its folder writable",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and its permissions",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. Free some space and try again",
    sqlite3.SQLITE_IOERR: "could not be read or written. Check whether the disk is full",
    sqlite3.SQLITE_BUSY: f"stayed locked by another program for {_BUSY_SECONDS} s. Try again",
}


class SqliteDatabase(Database):
    """A file, or memory when `path` is None."""

    dialect: ClassVar[dict[str, str]] = {
        "IN LIST(?)": "IN (SELECT value FROM json_each(?))",
        "EACH(?)": "json_each(?)",
        "SERIAL KEY": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "BIGINT": "INTEGER",
        "BODY_BYTES": "length(CAST(body AS BLOB))",
        "IS_SYSTEM": """instr(body, '"type":"system"') > 0""",
        "CLUSTERED": "WITHOUT ROWID",
    }

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.path = path
        self.name = str(path or ":memory:")
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._closed = False
        if path is None:
            self.locks = ProcessLocks()
        else:
            _create_private(path)
            self.locks = locks_for(path)
        self.scrubber = Scrubber(path, self.locks) if path else None
        with _opening:
            _databases.add(self)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._mutex:
            if self._closed:
                raise StorageError(f"{self.name} has been closed. Open it again.")
            try:
                yield self._connection or self._connect()
            except sqlite3.Error as error:
                cause = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "failed")
                raise StorageError(f"{self.name} {cause} ({error}).") from error

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.name, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        connection.executescript(_PRAGMAS)
        self._connection = connection
        return connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection() as connection:
            if connection.in_transaction:
                yield
                return
            with connection:
                self._begin(connection)
                yield

    def _begin(self, connection: sqlite3.Connection) -> None:
        """A rewrite of a large file can outlast the busy timeout, and must not fail a turn."""
        while True:
            try:
                connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
                if not (busy and self.scrubber and self.scrubber.is_running()):
                    raise

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        values = [json.dumps(value) if isinstance(value, list) else value for value in parameters]
        with self.connection() as connection:
            return connection.execute(self.translate(sql), values).fetchall()

    def insert(self, table: str, rows: Sequence[Row], clause: str = "") -> None:
        if rows:
            with self.connection() as connection:
                marks = ", ".join("?" * len(rows[0]))
                connection.executemany(f"INSERT INTO {table} VALUES ({marks}) {clause}", rows)

    def has_table(self, table: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    @contextmanager
    def migrating(self) -> Iterator[None]:
        deadline = time.monotonic() + _BUSY_SECONDS
        if self.path and not os.access(self.path, os.W_OK) and self.has_table("chatkeep_schema"):
            yield from self._on_a_copy()
            return
        with self.connection() as connection:
            while True:
                try:
                    connection.execute("PRAGMA journal_mode = WAL")
                    break
                except sqlite3.OperationalError as error:
                    # The switch to WAL ignores the busy timeout.
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.02)
        yield

    def _on_a_copy(self) -> Iterator[None]:
        """A read-only file of an older format, such as a backup, is read from a temporary copy."""
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        with self.connection() as connection:
            connection.backup(copy)
        self.disconnect()
        self._connection, self.path = copy, None
        yield
        copy.execute("PRAGMA query_only = ON")

    def note_erasure(self) -> None:
        if self.scrubber:
            self.rows("INSERT INTO chatkeep_scrubs (rewritten) VALUES (0)")

    def scrub(self, soon: bool = False) -> str | None:
        if self.scrubber is None or self.path is None:
            return None
        if not self.rows("SELECT 1 FROM chatkeep_scrubs LIMIT 1"):
            return None
        if not soon:
            return self.scrubber.run()
        self.scrubber.schedule()
        return None

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Keep other threads out, with no connection to the file open."""
        with self.scrubber.idle if self.scrubber else nullcontext(), self._mutex:
            if self.path:
                self.disconnect()
            yield

    def disconnect(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.close()
            self._connection = None

    def shut(self) -> None:
        if self.scrubber and self.path and not self._closed:
            self.scrubber.close()
        with self._mutex:
            self.disconnect()
            self._closed = True


def _create_private(path: Path) -> None:
    """SQLite gives the WAL the mode of the file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Never open an existing file: closing it would drop this process's SQLite locks on it.
        with _opening, suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise StorageError(f"Cannot create {path}: {error.strerror}.") from error


def _before_fork() -> None:
    """A connection that crosses a fork can corrupt the file, so both sides reconnect on use."""
    _opening.acquire()
    for database in list(_databases):
        _forking.enter_context(database.idle())


def _after_fork() -> None:
    _forking.close()
    _opening.release()


_opening = threading.Lock()
_forking = ExitStack()
_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
