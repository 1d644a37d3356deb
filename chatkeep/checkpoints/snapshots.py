"""A thread's checkpoints, as the graph reads them.

The thread's row names the current checkpoint, so no clock decides which is the latest. When that
checkpoint does not exist, as after an import or a forgetting, it is rebuilt from the archive.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from chatkeep.checkpoints import contents
from chatkeep.checkpoints.saver import AsyncSaver
from chatkeep.storage.database import Database
from chatkeep.storage.records import Notes, Thread, Window

_LANGGRAPH_FORMAT = 4
_VERSIONS_PER_REVISION = 1000


class Snapshots(AsyncSaver):
    """`shown_id` is what the caller calls the thread, since the dev server knows only UUIDs."""

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        db: Database,
        thread: Thread,
        shown_id: str,
        current_window: Window,
    ) -> None:
        self.serde = saver.serde
        self.saver, self.db, self.thread, self.shown_id = saver, db, thread, shown_id
        self._current_window = current_window

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        where = config["configurable"]
        if namespace := where.get("checkpoint_ns"):
            return self._stored(where.get("checkpoint_id"), namespace)
        return self.at(where.get("checkpoint_id") or self.thread.paused or self.thread.checkpoint)

    def list(
        self, config: RunnableConfig | None, *, limit: int | None = None, **options: Any
    ) -> Iterator[CheckpointTuple]:
        where = (config or {}).get("configurable", {})
        namespace, wanted = where.get("checkpoint_ns") or "", where.get("checkpoint_id")
        stored = self.saver.list(
            locate(self.thread.name, wanted, namespace), limit=limit, **options
        )
        found = [self._shown(saved) for saved in list(stored)] if self.thread.id else []
        current = self.thread.checkpoint
        pending = current and not (self.thread.checkpointed or namespace or any(options.values()))
        if pending and wanted in (None, current) and not self._stored(current):
            found.insert(0, self.rebuilt())
        return islice(found, limit)

    def at(self, checkpoint_id: str | None) -> CheckpointTuple | None:
        if checkpoint_id is None:
            return None
        saved, current = self._stored(checkpoint_id), self.thread.checkpoint
        if saved or current is None or checkpoint_id < current:
            return saved
        # A run also announces the steps after `commit`. They change nothing, and are not kept.
        return self.rebuilt() if checkpoint_id == current else self.at(current)

    def rebuilt(self, window: Window | None = None, notes: Notes | None = None) -> CheckpointTuple:
        """The current checkpoint, made from the archive, or one for another part of it."""
        number, window = str(self.thread.checkpoint), window or self._current_window
        checkpoint = self._new_checkpoint(number, window, notes or self.thread.notes)
        checkpoint["ts"] = self.thread.updated_at or checkpoint["ts"]
        metadata = CheckpointMetadata(source="update", step=0, parents={})
        return CheckpointTuple(locate(self.shown_id, number), checkpoint, metadata, None, [])

    def _new_checkpoint(self, number: str, window: Window, notes: Notes) -> Checkpoint:
        values = contents.values_of(window, notes)
        return Checkpoint(
            v=_LANGGRAPH_FORMAT,
            id=number,
            ts=datetime.now(UTC).isoformat(),
            channel_values=values,
            channel_versions=dict.fromkeys(values, self._fresh_version()),
            versions_seen={},
            updated_channels=None,
        )

    def _fresh_version(self) -> Any:
        """Savers store a value under its version. Text versions are random, but numbers repeat."""
        version = self.get_next_version(None, None)
        offset = _VERSIONS_PER_REVISION * (self.thread.revision + self.thread.last_seq)
        return version if isinstance(version, str) else version + offset

    def _stored(self, checkpoint_id: str | None, namespace: str = "") -> CheckpointTuple | None:
        saved = self.saver.get_tuple(locate(self.thread.name, checkpoint_id, namespace))
        return self._shown(saved) if saved and self.thread.id else None

    def _shown(self, saved: CheckpointTuple) -> CheckpointTuple:
        checkpoint, thread = saved.checkpoint, self.thread
        if not saved.config["configurable"].get("checkpoint_ns"):
            contents.upgrade(checkpoint)
            contents.fill_stubs(self.db, thread, checkpoint["channel_values"])
        if checkpoint["id"] in (thread.checkpoint, thread.paused):
            checkpoint["channel_values"].update(thread.notes)  # Upkeep writes only to the row.
        parent = saved.parent_config
        return saved._replace(
            config=self._renamed(saved.config), parent_config=parent and self._renamed(parent)
        )

    def _renamed(self, config: RunnableConfig) -> RunnableConfig:
        return {**config, "configurable": {**config["configurable"], "thread_id": self.shown_id}}


def locate(thread_id: str, checkpoint_id: str | None, namespace: str = "") -> RunnableConfig:
    where = {"thread_id": thread_id, "checkpoint_ns": namespace}
    return {"configurable": where | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}
