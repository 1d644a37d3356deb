"""The checkpoints that this process wrote last. Loading one is a tenth of a turn's time."""

import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple

_MOST_BYTES = 32_000_000
_OVERHEAD = 1000  # Of a message object; a checkpoint has about eight times that.


class _Entry(NamedTuple):
    saved: CheckpointTuple
    size: int
    # The messages are shared with the caller of the last turn, who may have changed them since.
    as_saved: list[dict[str, Any]]


class RecentCheckpoints:
    """A stored checkpoint never changes, so one found under its id cannot be stale."""

    def __init__(self) -> None:
        self._by_thread: OrderedDict[str, _Entry] = OrderedDict()
        self._bytes = 0
        self._mutex = threading.RLock()

    def put(self, thread_id: str, saved: CheckpointTuple) -> None:
        messages = saved.checkpoint["channel_values"]["messages"]
        size = 8 * _OVERHEAD + sum(_OVERHEAD + len(message.content) for message in messages)
        with self._mutex:
            self.drop(thread_id)
            self._by_thread[thread_id] = _Entry(saved, size, [vars(m).copy() for m in messages])
            self._bytes += size
            while self._bytes > _MOST_BYTES:
                self.drop(next(iter(self._by_thread)))

    def take(self, thread_id: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        """The caller may change what it gets, so each is handed out once."""
        entry = self.drop(thread_id)
        if entry is None or entry.saved.checkpoint["id"] != checkpoint_id:
            return None
        messages = entry.saved.checkpoint["channel_values"]["messages"]
        return entry.saved if [vars(message) for message in messages] == entry.as_saved else None

    def drop(self, thread_id: str) -> _Entry | None:
        with self._mutex:
            entry = self._by_thread.pop(thread_id, None)
            self._bytes -= entry.size if entry else 0
        return entry
