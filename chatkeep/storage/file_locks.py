"""Locks between processes, as single bytes of one file beside the database.

One descriptor serves any number of turns. The file is there only while some turn is running.
"""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from chatkeep.concurrency import reset_after_fork
from chatkeep.errors import StorageError
from chatkeep.storage.locks import Held

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, start: int, length: int, locked: bool) -> None:
        os.lseek(descriptor, start, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, length or 1)

else:
    import fcntl

    def _set(descriptor: int, start: int, length: int, locked: bool) -> None:
        fcntl.lockf(
            descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, length, start
        )


class FileLocks:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """A forked child inherits the descriptor, but none of the locks."""
        self._mutex = threading.RLock()
        self._keys: set[int] = set()  # The system does not keep a process from its own locks.
        self._close()

    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        with self._mutex:
            if key in self._keys or unless in self._keys:
                return None
            try:
                if (unless is None or self._is_free(unless)) and self._take(key):
                    self._keys.add(key)
                    return Held(lambda: self._release(key))
                return None
            finally:
                self.tidy()

    def _is_free(self, key: int) -> bool:
        if taken := self._take(key):
            _set(self._open(), key, 1, locked=False)
        return taken

    def _take(self, key: int, length: int = 1) -> bool:
        descriptor = self._open()
        try:
            _set(descriptor, key, length, locked=True)
            # Another process may have removed the file between our opening and locking it.
            return bool(self._keys) or os.path.samestat(os.fstat(descriptor), self._path.stat())
        except (BlockingIOError, PermissionError, FileNotFoundError):
            return False

    def _open(self) -> int:
        if self._descriptor is None:
            try:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            except OSError as error:
                raise StorageError(
                    f"Cannot write in {self._path.parent}: {error.strerror}."
                ) from error
        return self._descriptor

    def _release(self, key: int) -> None:
        with self._mutex:
            _set(self._open(), key, 1, locked=False)
            self._keys.remove(key)
            self.tidy()

    def tidy(self) -> None:
        """Remove the file if no process has a lock in it, such as after one was killed."""
        with self._mutex:
            if not self._keys:
                with suppress(StorageError, OSError):
                    exists = self._descriptor is not None or self._path.exists()
                    if exists and self._take(0, length=0):  # That is all of it.
                        self._path.unlink()
                self._close()

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None


@cache
def _locks_at(path: Path) -> FileLocks:
    return FileLocks(path)


def locks_for(database: Path) -> FileLocks:
    """One for each file, since closing any descriptor of it drops all of a process's locks."""
    locks = _locks_at(database.with_name(f"{database.name}-lock"))
    locks.tidy()
    return locks
