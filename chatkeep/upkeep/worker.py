"""A queue of jobs that coalesce and back off, with threads that exist only while it has work."""

import math
import threading
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

from chatkeep.concurrency import reset_after_fork

J = TypeVar("J")

_THREADS = 8
_RETRY_SECONDS = (2, 8, 30, 120, 600)  # After these, a job waits until it is submitted again.
_SLOW_SECONDS = 3
_LONGEST_REST = 600


@dataclass
class _Entry(Generic[J]):
    job: J
    queued: bool = False
    running: bool = False
    untried: bool = True  # It was submitted since it last failed.
    failures: int = 0
    rests_until: float = -math.inf


class Worker(Generic[J]):
    """`attempt` runs a job and returns whether it succeeded. One key runs one job at a time."""

    def __init__(self, attempt: Callable[[J], bool]) -> None:
        self._attempt = attempt
        self._closed = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._entries: dict[Hashable, _Entry[J]] = {}
        self._threads = 0

    def submit(self, key: Hashable, job: J) -> None:
        """Queue the job, in place of any with the same key that has not started."""
        with self._changed:
            entry = self._entries.setdefault(key, _Entry(job))
            entry.job, entry.queued, entry.untried = job, True, True
            self._changed.notify_all()
            if not self._closed and self._threads < min(_THREADS, len(self._entries)):
                # A blank context keeps the job out of the callbacks and streams of this turn.
                work = threading.Thread(target=Context().run, args=(self._work,), daemon=True)
                work.start()
                self._threads += 1

    def run_here(self, key: Hashable, job: J, attempt: Callable[[J], bool]) -> bool:
        """Run the job in the calling thread, and remember it if it fails."""
        started = monotonic()
        succeeded = Context().run(attempt, job)
        with self._changed:
            entry = self._entries.setdefault(key, _Entry(job))
            if not succeeded:
                entry.job = job
                entry.rests_until = max(entry.rests_until, _rest_after(started))
            elif entry.running or (entry.queued and entry.untried):
                entry.failures, entry.rests_until = 0, -math.inf
            else:
                del self._entries[key]
            self._changed.notify_all()
        return succeeded

    def is_resting(self, key: Hashable) -> bool:
        entry = self._entries.get(key)
        return entry is not None and monotonic() < entry.rests_until

    def unfinished(self) -> list[J]:
        with self._changed:
            return [entry.job for entry in self._entries.values()]

    def wait(self, deadline: float, matters: Callable[[J], bool]) -> None:
        """Wait until each job that matters has been tried since it was last submitted."""

        def done() -> bool:
            busy = False
            for entry in self._entries.values():
                if (entry.running or (entry.queued and entry.untried)) and matters(entry.job):
                    busy = True
                    if entry.rests_until > -math.inf:
                        entry.rests_until = -math.inf
                        self._changed.notify_all()
            return self._closed or not busy

        with self._changed:
            self._changed.wait_for(done, max(0, deadline - monotonic()))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while taken := self._take():
            key, entry = taken
            started, succeeded = monotonic(), False
            try:
                succeeded = self._attempt(entry.job)
            finally:
                self._finish(key, entry, succeeded, started)

    def _take(self) -> tuple[Hashable, _Entry[J]] | None:
        with self._changed:
            while not self._closed:
                soonest, now = math.inf, monotonic()
                for key, entry in self._entries.items():
                    if entry.queued and not entry.running:
                        if entry.rests_until <= now:
                            entry.queued, entry.running, entry.untried = False, True, False
                            return key, entry
                        soonest = min(soonest, entry.rests_until)
                if soonest == math.inf:
                    break
                self._changed.wait(soonest - now)
            self._threads -= 1
            return None

    def _finish(self, key: Hashable, entry: _Entry[J], succeeded: bool, started: float) -> None:
        with self._changed:
            entry.running = False
            del self._entries[key]  # If it goes back in, it goes to the end of the queue.
            if succeeded:
                entry.failures = 0
            else:
                pause = _RETRY_SECONDS[min(entry.failures, len(_RETRY_SECONDS) - 1)]
                entry.rests_until = max(monotonic() + pause, _rest_after(started))
                entry.queued |= entry.failures < len(_RETRY_SECONDS)
                entry.failures += 1
            if entry.queued or not succeeded:
                self._entries[key] = entry
            self._changed.notify_all()


def _rest_after(started: float) -> float:
    """A slow failure, such as a timeout, is not repeated for ten times as long as it took."""
    spent = monotonic() - started
    return monotonic() + min(10 * spent, _LONGEST_REST) if spent > _SLOW_SECONDS else -math.inf
