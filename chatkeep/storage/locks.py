"""Whole turns on one thread take turns."""

import hashlib
import os
import random
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import NamedTuple, Protocol

from filelock import lock_descriptor

from chatkeep.errors import StaleTurnError, StorageError, ThreadBusyError
from chatkeep.steps import Steps, blocking, sleep


class Held(NamedTuple):
    release: Callable[[], object]
    intact: Callable[[], bool] = lambda: True


class Locks(Protocol):
    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        """Take the lock if it is free, and so is the lock `unless`. It dies with the process."""


class Lease:
    """One caller's claim on one thread.

    Whoever is next holds a second lock, the gate, while they wait. Without it a busy caller would
    take the thread back at once after each turn, and the others would starve.
    """

    def __init__(self, locks: Locks, thread_id: str) -> None:
        self._locks = locks
        self._thread_id = thread_id
        digest = hashlib.blake2b(thread_id.encode(), digest_size=8).digest()
        self._key = int.from_bytes(digest) >> 2 << 1
        self._held: list[Held] = []
        # A stream that is dropped with its event loop never reaches its `finally`.
        weakref.finalize(self, _release, self._held)

    def acquire(self, timeout: float) -> Steps[None]:
        """Wait for the thread. Call `release` afterwards, even if this fails."""
        started = time.monotonic()
        while not (yield from blocking(self._advance)):
            waited = time.monotonic() - started
            if waited >= timeout:
                raise ThreadBusyError(
                    f"Thread {self._thread_id!r} is still busy after {timeout:g} s. Another turn "
                    "is running on it, a stream was left half-read without being closed, or a "
                    "chain or tool is writing to the thread of its own turn."
                )
            next_in_line = bool(self._held)
            pause = min(0.001 + waited / 10, 0.02) if next_in_line else random.uniform(0.005, 0.03)
            yield from sleep(pause)

    def _advance(self) -> bool:
        gate = self._key + 1
        if not self._held and (held := self._locks.try_lock(self._key, unless=gate)):
            self._held.append(held)
            return True
        for key in (gate, self._key)[len(self._held) :]:
            held = self._locks.try_lock(key)
            if held is None:
                return False
            self._held.append(held)
        self._held.pop(0).release()
        return True

    def confirm(self) -> None:
        if not all(held.intact() for held in self._held):
            raise StaleTurnError(
                f"The connection that held thread {self._thread_id!r} was lost, so this turn was "
                "not stored. Send it again."
            )

    def release(self) -> None:
        _release(self._held)


def _release(held: list[Held]) -> None:
    while held:
        held.pop().release()


class ProcessLocks:
    """For a database that only this process can see."""

    def __init__(self) -> None:
        self._owners: dict[int, object] = {}

    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        claim = object()
        if unless in self._owners or self._owners.setdefault(key, claim) is not claim:
            return None
        return Held(lambda: self._owners.pop(key))


class FileLocks:
    """A lock file beside the database, there only while its turn runs."""

    def __init__(self, database: Path) -> None:
        self._folder = database.parent
        self._prefix = f"{database.name}-lock-"

    def _path(self, key: int) -> Path:
        return self._folder / f"{self._prefix}{key:016x}"

    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        path = self._path(key)
        try:
            if unless is not None and self._path(unless).exists():
                return None
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(f"Cannot write in {self._folder}: {error.strerror}.") from error
        with suppress(FileNotFoundError):
            # The last holder may have removed the file between our opening and locking it.
            if lock_descriptor(descriptor, blocking=False) and os.path.samestat(
                os.fstat(descriptor), path.stat()
            ):
                return Held(lambda: _remove(path, descriptor))
        os.close(descriptor)
        return None

    def sweep(self) -> None:
        """Remove the files of processes that were killed."""
        for path in self._folder.glob(escape(self._prefix) + "[0-9a-f]" * 16):
            with suppress(StorageError):
                if held := self.try_lock(int(path.name[-16:], 16)):
                    held.release()


def _remove(path: Path, descriptor: int) -> None:
    if os.name == "nt":  # Windows removes no open file, so a waiter's open keeps this one safe.
        os.close(descriptor)
        with suppress(OSError):
            path.unlink()
    else:
        with suppress(OSError):
            path.unlink()
        os.close(descriptor)
