"""Adding messages to the archive and to its index together."""

from collections.abc import Mapping, Sequence

from langchain_core.messages import BaseMessage

from chatkeep.messages import identified
from chatkeep.search import index
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread


def add(
    db: Database,
    thread: Thread,
    messages: Sequence[BaseMessage],
    *,
    times: Mapping[str | None, str] | None = None,
    answered_together: bool = False,
) -> list[Stored]:
    rows = archive.add(db, thread, messages, times=times, answered_together=answered_together)
    thread.passages += index.add(db, thread.scope, rows)
    return rows


def append(
    db: Database, thread: Thread, messages: Sequence[BaseMessage], answered_together: bool = False
) -> list[Stored]:
    """Add messages without a run. The caller holds the thread's lease."""
    with db.transaction():
        threads.claim(db, thread)
        rows = add(db, thread, identified(messages, ()), answered_together=answered_together)
        thread.appended += len(rows)
        threads.outdate_checkpoint(thread)
        threads.save(db, thread)
    return rows
