"""`import_from`: an app's old history object, which is read once and never written."""

import asyncio
from typing import Any

from chatkeep.errors import UsageError
from chatkeep.messages import to_messages
from chatkeep.storage import tombstones
from chatkeep.storage.database import Database
from chatkeep.storage.records import Thread
from chatkeep.turn import appending

_IN_PROCESS = {"InMemoryChatMessageHistory", "StreamlitChatMessageHistory"}


class OldStore:
    def __init__(self, db: Database, history: Any) -> None:
        """`history` is a history object, a list of messages, or None."""
        if _lives_in_this_process(history):
            raise UsageError(
                f"import_from was given a {type(history).__name__}, which lives only in this "
                "process. Its session ids need not be unique beyond it, so visitors could be shown "
                "each other's chats, and after a restart it has nothing to import. Either keep it, "
                "with no db: with_history(chain, get_session_history). Or give each visitor an id "
                "of their own, and have the factory return memory.chat_history(that_id)."
            )
        self._db, self._history = db, history

    def is_due(self, thread: Thread) -> bool:
        """Only a thread that was never used, imported or forgotten is filled from the old store."""
        if (
            self._history is None
            or thread.id
            or any(tombstones.of(self._db, "thread", thread.name))
        ):
            return False
        return (
            thread.user_id is None or not tombstones.of(self._db, "user", thread.user_id).forgotten
        )

    def bring_over(self, thread: Thread, loop: asyncio.AbstractEventLoop | None = None) -> Thread:
        """Import if that is due. The caller holds the thread. An async one passes its `loop`."""
        if self.is_due(thread):
            messages = [message for item in self._read(loop) for message in to_messages(item)]
            with self._db.transaction():
                if self.is_due(thread):  # It may have been forgotten while we were reading.
                    appending.append(self._db, thread, messages)
                    tombstones.mark(self._db, "thread", thread.name, "imported")
        return thread

    def _read(self, loop: asyncio.AbstractEventLoop | None) -> Any:
        old = self._history
        if isinstance(old, list | tuple):
            return old
        if loop and hasattr(old, "aget_messages"):  # Some stores have no other way in.
            return asyncio.run_coroutine_threadsafe(old.aget_messages(), loop).result()
        return old.messages


def _lives_in_this_process(history: Any) -> bool:
    if _IN_PROCESS & {kind.__name__ for kind in type(history).__mro__}:
        return True
    # An app's own class needs a path, a client or at least a key to reach a store.
    state = getattr(history, "__dict__", {})
    only_data = all(isinstance(value, list | int | None) for value in state.values())
    return only_data and isinstance(state.get("messages"), list)
