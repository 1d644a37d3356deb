"""Removing deleted text from a SQLite file's bytes.

`secure_delete` misses the stale copies that rebalancing leaves inside live pages, so the file is
rewritten, and then its WAL is emptied. What is still to do is a row in the file, so it survives a
crash. It runs on a connection of its own, and never waits for a reader under the write lock.
"""

import random
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from chatkeep.concurrency import reset_after_fork
from chatkeep.errors import StorageError, ThreadBusyError
from chatkeep.storage.locks import Lease, Locks

_WRITE_LOCK_MS = 60_000
_READER_SECONDS = 1.0
_FIRST_DELAY, _LONGEST_DELAY = 1.0, 30.0
_REST_FACTOR = 20  # Scrubs that nobody waits for take at most a twentieth of the time.
_SPACE_FACTOR = 2.1  # A rewrite makes a temporary copy, and another in the WAL.

READER = "another program has a read open on the file"
DISK = "the disk has too little free space to rewrite the file"


class Scrubber:
    def __init__(self, path: Path, locks: Locks) -> None:
        self._path, self._locks = path, locks
        self._closed = False
        self._rests_until = 0.0
        self.idle = threading.RLock()  # Held while the connection is open.
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._timer: threading.Timer | None = None
        self._scheduling = threading.Lock()

    def run(self, delay: float = _FIRST_DELAY) -> str | None:
        """Scrub now. If that cannot be finished, say why, and try again after `delay`."""
        lease = self._lease()
        try:
            lease.acquire(_WRITE_LOCK_MS / 1000)
            uri = f"{self._path.as_uri()}?mode=rw"
            with (
                self.idle,
                closing(sqlite3.connect(uri, isolation_level=None, uri=True)) as connection,
            ):
                obstacle = self._scrub(connection)
        except (sqlite3.Error, StorageError, OSError) as error:
            is_full = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
            obstacle = DISK if is_full else f"the file could not be rewritten ({error})"
        finally:
            lease.release()
        if obstacle and self._path.exists():
            self.schedule(delay)
        return obstacle

    def schedule(self, delay: float = _FIRST_DELAY) -> None:
        with self._scheduling:
            if not (self._timer or self._closed):
                wait = max(delay, self._rests_until - time.monotonic())
                self._timer = threading.Timer(wait, self._run_later, [delay])
                self._timer.daemon = True
                self._timer.start()

    def _run_later(self, delay: float) -> None:
        with self._scheduling:
            self._timer = None
        if not self._closed:
            self.run(min(1.5 * delay, _LONGEST_DELAY))

    def is_running(self) -> bool:
        lease = self._lease()
        try:
            lease.acquire(0)
        except ThreadBusyError:
            return True
        finally:
            lease.release()
        return False

    def close(self) -> None:
        with self._scheduling:
            self._closed, timer = True, self._timer
        if timer:
            timer.cancel()
            self.run()
        with self.idle:  # Wait for one that is running.
            pass

    def _lease(self) -> Lease:
        return Lease(self._locks, "", purpose="scrub")

    def _scrub(self, connection: sqlite3.Connection) -> str | None:
        connection.execute(f"PRAGMA busy_timeout = {_WRITE_LOCK_MS}")
        sql = "SELECT max(id), min(rewritten) FROM chatkeep_scrubs"
        ((last, rewritten),) = connection.execute(sql).fetchall()
        if last is None:
            return None
        if not rewritten:
            ((pages,),), ((size,),) = (
                connection.execute(f"PRAGMA page_{n}") for n in ("count", "size")
            )
            if shutil.disk_usage(self._path.parent).free < _SPACE_FACTOR * pages * size:
                return DISK
            if not _caught_up(connection, truncate=False):  # The copy would only swell the WAL.
                return READER
            started = time.monotonic()
            connection.execute("VACUUM")
            self._rests_until = started + _REST_FACTOR * (time.monotonic() - started)
            connection.execute("UPDATE chatkeep_scrubs SET rewritten = 1 WHERE id <= ?", [last])
        if not _caught_up(connection, truncate=True):
            return READER
        connection.execute("DELETE FROM chatkeep_scrubs WHERE id <= ?", [last])
        return None


def _caught_up(connection: sqlite3.Connection, truncate: bool) -> bool:
    """Copy the WAL into the file. Each try gives up at once if a reader is in the way."""
    deadline, target = None, None
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            ((busy, frames, copied),) = connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            if not busy:
                target = frames if target is None else min(target, frames)
            if not truncate and target is not None and not busy and copied >= target:
                return True
            if (
                truncate
                and not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
            ):
                return True
            # While another connection is copying, no reader is to blame.
            deadline = deadline or (None if busy else time.monotonic() + _READER_SECONDS)
            if deadline and time.monotonic() > deadline:
                return False
            time.sleep(random.uniform(0.001, 0.005))
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_WRITE_LOCK_MS}")
