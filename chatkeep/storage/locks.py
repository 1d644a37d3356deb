"""Whole turns on one thread take turns."""

import asyncio
import hashlib
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from chatkeep.concurrency import in_thread, reset_after_fork
from chatkeep.errors import StaleTurnError, ThreadBusyError


class Held(NamedTuple):
    release: Callable[[], object]
    intact: Callable[[], bool] = lambda: True


class Locks(Protocol):
    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        """Take the lock if it is free, and so is the lock `unless`. It dies with the process."""


class Lease:
    """One caller's claim on one thread, or on one kind of upkeep for it.

    Whoever is next holds a second lock, the gate, while they wait. Without it a busy caller would
    take the thread back at once after each turn, and the others would starve.
    """

    def __init__(self, locks: Locks, name: str, purpose: str = "") -> None:
        self._locks = locks
        self._name = name
        digest = hashlib.blake2b(name.encode(), digest_size=8, person=purpose.encode()).digest()
        self._key = int.from_bytes(digest) >> 2 << 1
        self._held: list[Held] = []
        # A cancelled caller may release the lease while a worker thread is still taking it.
        self._mutex = threading.RLock()
        # A stream that is dropped with its event loop never reaches its `finally`.
        self._release = weakref.finalize(self, _release, self._held, os.getpid())
        self._release.atexit = False  # Upkeep may still be finishing then.

    def acquire(self, timeout: float) -> None:
        """Wait for the lock. Call `release` afterwards, even if this fails."""
        pauses = self._pauses(timeout)
        while not self._advance():
            time.sleep(next(pauses))

    async def aacquire(self, timeout: float) -> None:
        pauses = self._pauses(timeout)
        while not await in_thread(self._advance):
            await asyncio.sleep(next(pauses))

    def _pauses(self, timeout: float) -> Iterator[float]:
        started = time.monotonic()
        while (waited := time.monotonic() - started) < timeout:
            next_in_line = bool(self._held)
            yield min(0.001 + waited / 10, 0.02) if next_in_line else random.uniform(0.005, 0.03)
        raise ThreadBusyError(
            f"Thread {self._name!r} is still busy after {timeout:g} s. Another turn is running on "
            "it, a stream was left half-read without being closed, or a tool is writing to the "
            "thread of its own turn."
        )

    def _advance(self) -> bool:
        gate = self._key + 1
        with self._mutex:
            if not self._release.alive:
                return False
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

    @contextmanager
    def confirmed(self) -> Iterator[None]:
        """Check that the lock is still ours, and keep `release` waiting until the block ends."""
        with self._mutex:
            if not (self._held and all(held.intact() for held in self._held)):
                raise StaleTurnError(
                    f"The lock on thread {self._name!r} was lost, so this turn was not stored. "
                    "Send it again."
                )
            yield

    def release(self) -> None:
        with self._mutex:
            self._release()


def _release(held: list[Held], process: int) -> None:
    while held and os.getpid() == process:  # A forked child must not free its parent's locks.
        held.pop().release()


class ProcessLocks:
    """For a database that only this process can see."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._owners: dict[int, object] = {}

    def try_lock(self, key: int, unless: int | None = None) -> Held | None:
        claim = object()
        if unless in self._owners or self._owners.setdefault(key, claim) is not claim:
            return None
        return Held(lambda: self._owners.pop(key))
