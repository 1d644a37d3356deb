"""Upkeep: the summaries, facts and vectors that follow a turn's commit.

What is due is recorded in the thread's row, so a job here is only a reminder to look. If the
process dies, the thread's next turn finds the same work.
"""

import atexit
import itertools
import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args
from weakref import WeakSet

from langchain_core.runnables import RunnableConfig

from chatkeep.errors import ThreadBusyError
from chatkeep.facts.extraction import extract_next
from chatkeep.memory.settings import Settings
from chatkeep.models.priority import Preempted, ReplyPriority
from chatkeep.search import index
from chatkeep.storage.database import Database
from chatkeep.storage.locks import Lease
from chatkeep.upkeep.summaries import summarize_next
from chatkeep.upkeep.worker import Worker

if TYPE_CHECKING:
    from chatkeep.search.vectors import Vectors

logger = logging.getLogger(__name__)

Kind = Literal["summarize", "extract", "embed", "index"]

WAIT_SECONDS = 10.0
# The most steps that a caller waits for when there is a backlog. A step is one model call.
_INLINE_STEPS: dict[Kind, int] = {"summarize": 4, "extract": 3, "embed": 10, "index": 1000}


@dataclass(frozen=True)
class Job:
    kind: Kind
    thread_id: str
    scope: int
    settings: Settings
    awaited: int = 0  # How many messages the caller has added, and waits to be able to search.

    @property
    def key(self) -> Hashable:
        """A summary belongs to a thread. Facts and vectors belong to all of a user's threads."""
        return self.thread_id if self.kind == "summarize" else self.scope


class Upkeep:
    def __init__(self, db: Database) -> None:
        self._db, self._closed = db, False
        self._vectors: dict[int, Vectors] = {}
        # One worker for each kind, so that a slow embedder holds up no summary.
        self._workers = {kind: Worker(self._in_background) for kind in get_args(Kind)}

    def vectors(self, settings: Settings) -> "Vectors | None":
        if (embeddings := settings.embeddings) is None:
            return None
        from chatkeep.search.vectors import Vectors  # NumPy is slow to import.

        return self._vectors.setdefault(id(embeddings), Vectors(self._db, embeddings))

    def schedule(self, jobs: list[Job]) -> list[Job]:
        """Have them done in the background. Returns those that are for the caller to run."""
        inline = [job for job in jobs if job.awaited or not job.settings.background]
        for job in jobs:
            if job not in inline:
                self._submit(job)
        return inline

    def _submit(self, job: Job) -> None:
        if self not in _active:
            _active.add(self)
            # Exit handlers run newest first, and this must come before the embedded model stops.
            atexit.unregister(_wait_at_exit)
            atexit.register(_wait_at_exit)
        self._workers[job.kind].submit(job.key, job)

    def run_inline(self, job: Job) -> None:
        """Do a bounded part of the job now, unless it is resting or someone else is doing it."""
        worker = self._workers[job.kind]
        if not worker.is_resting(job.key):
            steps = max(_INLINE_STEPS[job.kind], job.awaited)
            worker.run_here(job.key, job, partial(self._attempt, wait=0, steps=steps))

    def catch_up(self, jobs: Sequence[Job]) -> bool:
        """Do the whole of each job now, and return whether all succeeded."""
        results = [self._workers[job.kind].run_here(job.key, job, self._attempt) for job in jobs]
        return all(results)

    def unfinished(self) -> list[Job]:
        return [job for worker in self._workers.values() for job in worker.unfinished()]

    def wait(self, deadline: float, scope: int | None = None, kind: Kind | None = None) -> None:
        for worker in self._workers.values() if kind is None else [self._workers[kind]]:
            worker.wait(deadline, lambda job: scope in (None, job.scope))

    def close(self) -> None:
        self._closed = True
        _active.discard(self)
        for worker in self._workers.values():
            worker.close()

    def _in_background(self, job: Job) -> bool:
        priority = None if job.kind in ("embed", "index") else job.settings.reply_priority
        return self._attempt(job, priority=priority)

    def _attempt(self, job: Job, **how: Any) -> bool:
        try:
            self.run(job, **how)
        except ThreadBusyError:
            return False
        except Exception as error:  # The messages stay in the archive, and it is tried again.
            if not self._closed:
                logger.warning("Upkeep (%s) failed: %s: %s", job.kind, type(error).__name__, error)
            return False
        return True

    def run(
        self,
        job: Job,
        wait: float | None = None,
        steps: int | None = None,
        priority: ReplyPriority | None = None,
    ) -> None:
        """Take the job's own lease, so that no other process pays for the same calls."""
        config = RunnableConfig(
            callbacks=[*job.settings.upkeep_callbacks, *([priority] if priority else ())],
            run_name=f"chatkeep {job.kind}",
            tags=["chatkeep:upkeep"],
            metadata={"thread_id": job.thread_id},
        )
        for _ in itertools.count() if steps is None else range(steps):
            if priority:
                priority.wait_until_quiet()
            lease = Lease(self._db.locks, str(job.key), purpose=job.kind)
            try:
                lease.acquire(job.settings.lock_timeout if wait is None else wait)
                if self._closed or not self._step(job, config):
                    return
            except Preempted:
                continue
            finally:
                lease.release()

    def _step(self, job: Job, config: RunnableConfig) -> bool:
        if job.kind == "summarize":
            return summarize_next(self._db, job.settings, job.thread_id, config)
        if job.kind == "extract":
            return extract_next(self._db, job.settings, job.scope, config)
        if job.kind == "index":
            return index.add_next(self._db, job.scope)
        vectors = self.vectors(job.settings)
        return vectors is not None and vectors.embed_next(job.scope, job.settings.visible_rows)

    def uses(self, db: Database) -> bool:
        return self._db.same_as(db)


def wait_for(db: Database, scope: int | None = None, kind: Kind | None = None) -> None:
    """Wait, within a bound, for the upkeep that any `Memory` of this process has pending."""
    deadline = time.monotonic() + WAIT_SECONDS
    for upkeep in _active.copy():
        if upkeep.uses(db):
            upkeep.wait(deadline, scope, kind)


def _wait_at_exit() -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    for upkeep in _active.copy():
        upkeep.wait(deadline)
        upkeep.close()


_active: WeakSet[Upkeep] = WeakSet()
