"""`Memory`: everything that can be done with stored conversations without a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from chatkeep.checkpoints.opening import saver_for
from chatkeep.errors import UsageError
from chatkeep.memory import appending, explanation, facts
from chatkeep.memory.explanation import Explanation
from chatkeep.memory.forgetting import Eraser, Forgotten
from chatkeep.messages import checked_id, checked_user, to_messages
from chatkeep.search import ranking
from chatkeep.steps import run
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database, Location
from chatkeep.storage.locks import Lease
from chatkeep.storage.opening import open_database
from chatkeep.storage.records import THREAD_SPAN, Fact, Thread, stated_time
from chatkeep.storage.schema import migrate

if TYPE_CHECKING:
    from chatkeep.search.vectors import Vectors

LOCK_TIMEOUT = 120.0

# Graphs that share an InMemorySaver share its threads, so they must share their archive too.
_in_memory: WeakKeyDictionary[InMemorySaver, Database] = WeakKeyDictionary()


@dataclass(frozen=True)
class ThreadInfo:
    thread_id: str
    user_id: str | None
    messages: int
    updated_at: str | None
    paused: bool


class Memory:
    """The conversations in one database: a SQLite path or URL, or a `postgresql://` URL."""

    def __init__(
        self,
        db: Location | None = None,
        *,
        checkpointer: BaseCheckpointSaver[Any] | None = None,
        embeddings: Embeddings | None = None,
        lock_timeout: float = LOCK_TIMEOUT,
    ) -> None:
        # An archive that lives in a saver's memory ends with that saver, not with `close`.
        self.borrowed = db is None and isinstance(checkpointer, InMemorySaver)
        if db is None and isinstance(checkpointer, InMemorySaver):
            self.db = _in_memory.get(checkpointer) or _open(":memory:")
            _in_memory[checkpointer] = self.db
        else:
            self.db = _open((os.environ.get("CHATKEEP_DB") or None) if db is None else db)
        self.own_saver = saver_for(self.db)
        self.own_saver.follower = _Follower(self.db)
        self.saver: BaseCheckpointSaver[Any] = checkpointer or self.own_saver
        self.lock_timeout = lock_timeout
        self.vectors: Vectors | None = None
        if embeddings is not None:
            from chatkeep.search import vectors  # NumPy is slow to import.

            self.vectors = vectors.Vectors(self.db, embeddings)

    def history(self, thread_id: str) -> list[BaseMessage]:
        """Every message of the thread, oldest first."""
        thread = threads.named(self.db, checked_id(thread_id))
        return [row.dated() for row in archive.read(self.db, archive.live(thread))]

    def threads(self, user_id: str | None = None) -> list[ThreadInfo]:
        """The threads, or those of one user, newest first."""
        if (user := checked_user(user_id)) is None:
            found = threads.select(self.db, "ORDER BY t.recency DESC")
        else:
            found = threads.of_user(self.db, user)
        return [
            ThreadInfo(t.name, t.user_id, t.length, t.updated_at, bool(t.paused)) for t in found
        ]

    def append(self, thread_id: str, messages: Any, user_id: str | None = None) -> None:
        """Add messages without calling a model. `response_metadata["created_at"]` dates one."""
        added = to_messages(messages)
        for message in added:
            stated_time(message)
        with self.holding(thread_id, user_id) as thread:
            if added:
                appending.append(self.db, thread, added)
        if self.vectors and added:
            run(self.vectors.catch_up(thread, len(added)))

    def search(
        self,
        query: str,
        thread_id: str | None = None,
        user_id: str | None = None,
        *,
        limit: int = 20,
    ) -> list[BaseMessage]:
        """Matching messages, best first. `response_metadata` has their time and thread."""
        branch = archive.live(self._scope(thread_id, user_id))
        rows = ranking.search(self.db, branch, query, thread_id is not None, max(limit, 1))[:limit]
        names = threads.names(self.db, [row.address // THREAD_SPAN for row in rows])
        found = [row.dated() for row in rows]
        for row, message in zip(rows, found, strict=True):
            message.response_metadata["thread_id"] = names.get(row.address // THREAD_SPAN)
        return found

    def facts(self, thread_id: str | None = None, user_id: str | None = None) -> list[Fact]:
        """The current facts that a turn on this thread, or by this user, would know."""
        return facts.current(self.db, archive.live(self._scope(thread_id, user_id)))

    def delete_fact(
        self, key: str, thread_id: str | None = None, user_id: str | None = None
    ) -> None:
        """Delete a wrong fact and its earlier values. The messages stay."""
        if not facts.delete(self.db, self._scope(thread_id, user_id).scope, key):
            raise UsageError(f"There is no fact named {key!r}.")

    def explain(self, thread_id: str) -> Explanation | None:
        """The last turn's request, part by part. None if the thread has had no turn."""
        return explanation.explain(self.db, threads.named(self.db, checked_id(thread_id)))

    def forget(
        self,
        thread_id: str | None = None,
        user_id: str | None = None,
        containing: str | None = None,
        *,
        dry_run: bool = False,
    ) -> Forgotten:
        """Erase a thread or a user or, with `containing`, only their turns that hold that text."""
        self._scope(thread_id, user_id)
        if containing is not None and not containing.strip():
            raise UsageError("containing is empty. Leave it out to forget everything.")
        name = None if thread_id is None else checked_id(thread_id)
        erased = Eraser(self.db, self.saver, dry_run).erase(name, checked_user(user_id), containing)
        if not dry_run:
            self.db.scrub()
        return erased

    def close(self) -> None:
        if not self.borrowed:
            self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def holding(self, thread_id: str, user_id: str | None = None) -> Iterator[Thread]:
        """The thread's row, with no turn running on it."""
        name, user = checked_id(thread_id), checked_user(user_id)
        lease = Lease(self.db.locks, name)
        try:
            run(lease.acquire(self.lock_timeout))
            yield threads.for_user(self.db, name, user)
        finally:
            lease.release()

    def _scope(self, thread_id: str | None, user_id: str | None) -> Thread:
        user = checked_user(user_id)
        if thread_id is not None:
            return threads.for_user(self.db, checked_id(thread_id), user)
        if user is None:
            raise UsageError('Say whose memory: pass thread_id="..." or user_id="...".')
        return threads.user_scope(self.db, user)


def _open(location: Location | None) -> Database:
    if location is None:
        raise UsageError(
            'Say where to keep conversations: pass db="chat.db" or set CHATKEEP_DB. '
            "checkpointer=InMemorySaver() keeps them in memory instead."
        )
    db = open_database(location)
    try:
        migrate(db, saver_for(db).create_tables)
    except BaseException:
        db.close()
        raise
    return db


@dataclass
class _Follower:
    """LangGraph's `delete_thread` and `copy_thread` reach the archive too."""

    db: Database

    def thread_deleted(self, thread_id: str) -> None:
        Eraser(self.db, saver_for(self.db)).erase(thread_id, None, None)

    def thread_copied(self, source: str, target: str) -> None:
        if (thread := threads.named(self.db, source)).id:
            archive.copy(self.db, thread, target)
