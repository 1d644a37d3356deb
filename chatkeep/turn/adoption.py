"""Conversations that were kept without chatkeep come over when their thread is first used."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from chatkeep.checkpoints.snapshots import locate
from chatkeep.forget.selection import delete_thread
from chatkeep.storage import threads, tombstones
from chatkeep.storage.database import Database
from chatkeep.storage.records import Thread
from chatkeep.turn import storing
from chatkeep.turn.base import Resources


def is_unused(db: Database, thread: Thread) -> bool:
    """Only a thread that was never used, imported or forgotten is filled from an old store."""
    if thread.id or any(tombstones.of(db, "thread", thread.name)):
        return False
    return thread.user_id is None or not tombstones.of(db, "user", thread.user_id).forgotten


def from_old_store(
    db: Database, read: Callable[[], Sequence[BaseMessage]] | None, thread: Thread
) -> Thread:
    if read and is_unused(db, thread):
        messages = read()
        with db.transaction():
            if is_unused(db, thread):  # It may have been forgotten while we were reading.
                storing.append(db, thread, messages)
                tombstones.mark(db, "thread", thread.name, "imported")
    return thread


def from_checkpointer(memory: Resources, user_id: str | None, thread: Thread) -> Thread:
    """Follow what was done to the graph's checkpointer without chatkeep."""
    db, saver, latest = memory.db, memory.saver, locate(thread.name, None)
    if thread.id:
        if memory.in_memory and thread.checkpointed and not any(saver.list(latest)):
            delete_thread(db, saver, thread.name)  # As the saver has.
            return threads.for_user(db, thread.name, user_id)
    elif saved := saver.get_tuple(locate(threads.refuse_empty_id(thread).name, None)):
        values: dict[str, Any] = saved.checkpoint["channel_values"]
        is_stock = values.get("messages") and "positions" not in values
        if is_stock and not tombstones.of(db, "thread", thread.name).forgotten:
            thread.checkpoint = saved.checkpoint["id"]
            storing.append(db, thread, convert_to_messages(values["messages"]))
    return thread
