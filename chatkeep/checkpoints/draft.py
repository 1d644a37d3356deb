"""The saver that a run sees. What the run writes stays in memory, so failing leaves nothing."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    copy_checkpoint,
    get_checkpoint_metadata,
)

from chatkeep.checkpoints import contents
from chatkeep.checkpoints.saver import Saver
from chatkeep.checkpoints.snapshots import Snapshots, locate
from chatkeep.storage.ids import id_after
from chatkeep.storage.records import Notes, Thread, Window

logger = logging.getLogger(__name__)


@dataclass
class Put:
    namespace: str  # Empty, unless the checkpoint is that of a graph inside a tool.
    parent: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    window: Window  # Those of its messages that the archive has.


@dataclass
class Writes:
    namespace: str
    checkpoint_id: str
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str


class Draft(Snapshots):
    """Call `begin`, run the graph, then call `finish` or `pause` inside the turn's transaction."""

    def begin(self, base: CheckpointTuple | None, window: Window, notes: Notes, keep: int) -> None:
        """The run starts from `base`. Once it is stored, `keep` checkpoints will remain."""
        self.base, self._window, self._notes, self._keep = base, window, notes.copy(), keep
        self._newest = self.thread.paused or self.thread.checkpoint
        self._finished = False
        self._new_ids: dict[str | None, str] = {}
        self._puts: list[Put] = []
        self._writes: list[Writes] = []
        self._unwritten: tuple[list[Put], list[Writes]] = [], []
        # After an append, the current state has no checkpoint yet, and could not be gone back to.
        self._unsaved = (
            self.rebuilt() if self.thread.checkpoint and not self.thread.checkpointed else None
        )

    @property
    def changed(self) -> bool:
        return bool(self._puts or self._writes)

    @property
    def last(self) -> Put | None:
        return next((put for put in reversed(self._puts) if not put.namespace), None)

    # What LangGraph calls during the run.

    def with_allowlist(self, *args: Any, **kwargs: Any) -> Self:
        """The base class would return a copy, whose writes we would never see."""
        return self

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        where = config["configurable"]
        namespace, wanted = where.get("checkpoint_ns") or "", where.get("checkpoint_id")
        for put in reversed(self._puts):
            if put.namespace == namespace and wanted in (None, put.checkpoint["id"]):
                parent = locate(self.shown_id, put.parent, namespace) if put.parent else None
                found = locate(self.shown_id, put.checkpoint["id"], namespace)
                writes = self._writes_at(put.checkpoint["id"])
                checkpoint = copy_checkpoint(put.checkpoint)
                return CheckpointTuple(found, checkpoint, put.metadata, parent, writes)
        if namespace or (wanted and self.base and wanted != self.base.checkpoint["id"]):
            return super().get_tuple(config)
        return self.base and self.base._replace(checkpoint=copy_checkpoint(self.base.checkpoint))

    def _writes_at(self, checkpoint_id: str) -> list[tuple[str, str, Any]]:
        tasks = (task for task in self._writes if task.checkpoint_id == checkpoint_id)
        return [(task.task_id, channel, value) for task in tasks for channel, value in task.writes]

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        namespace = config["configurable"].get("checkpoint_ns") or ""
        parent = config["configurable"].get("checkpoint_id")
        if self._finished:  # The steps after `commit` change nothing.
            return locate(self.shown_id, checkpoint["id"], namespace)
        if not namespace:
            self._newest = id_after(self._newest, checkpoint["id"])
            self._new_ids[checkpoint["id"]] = self._newest
            checkpoint = checkpoint | {"id": self._newest}
            parent = self._new_ids.get(parent, parent) if self.base or self.last else None
        metadata = get_checkpoint_metadata(config, metadata)
        self._puts.append(Put(namespace, parent, checkpoint, metadata, self._window))
        return locate(self.shown_id, checkpoint["id"], namespace)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        where = config["configurable"]
        namespace = where.get("checkpoint_ns") or ""
        self._writes.append(Writes(namespace, where["checkpoint_id"], writes, task_id, task_path))

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)

    # What chatkeep calls to store it.

    def finish(self, metadata: CheckpointMetadata, thread: Thread, window: Window) -> None:
        """End a turn with a checkpoint of the window that it left."""
        self.thread, previous = thread, self.last or self.base
        parent = previous.checkpoint["id"] if previous else None
        checkpoint = self._new_checkpoint(id_after(self._newest), window, self.thread.notes)
        self._finish(self._steps(), Put("", parent, checkpoint, metadata, window))

    def finish_edit(self, thread: Thread, window: Window) -> None:
        """End an edit between turns. Its own checkpoint is kept, since the caller has its id."""
        self.thread, (*steps, final) = thread, self._steps()
        self._set_values(final, contents.values_of(window, self.thread.notes))
        final.window = window
        self._finish(steps, final)

    def _finish(self, steps: list[Put], final: Put) -> None:
        self._store([*steps, final], [])
        self._finished = True
        thread = self.thread
        thread.checkpoint, thread.checkpointed, thread.paused = final.checkpoint["id"], 1, None

    def pause(self, thread: Thread, window: Window) -> None:
        """Only a paused turn needs its tasks' results, and the checkpoints of graphs in tools."""
        self.thread, nested = thread, [put for put in self._puts if put.namespace]
        self.thread.quotes = 1
        self._store([*nested, *self._steps()], self._writes)
        final = self.last or self.base
        self.thread.paused = final.checkpoint["id"] if final else None

    def _steps(self) -> list[Put]:
        """The run's own checkpoints, each with its place in the archive."""
        steps = [put for put in self._puts if not put.namespace]
        place = contents.values_of(self._window, self._notes)
        for put in steps:
            state = put.checkpoint["channel_values"]
            self._set_values(put, {k: v for k, v in place.items() if k not in state})
        return steps

    def _set_values(self, put: Put, values: dict[str, Any]) -> None:
        put.checkpoint = copy_checkpoint(put.checkpoint)
        put.checkpoint["channel_values"].update(values)
        versions = put.checkpoint["channel_versions"]
        versions |= {name: self.get_next_version(versions.get(name), None) for name in values}

    def _store(self, puts: list[Put], writes: list[Writes]) -> None:
        self.thread.quotes |= len(puts) > 1
        if old := self._unsaved:
            puts.insert(0, Put("", None, old.checkpoint, old.metadata, self._current_window))
        if not (isinstance(self.saver, Saver) and self.saver.database is self.db):
            self._unwritten = puts, writes
            return
        # Pruning first lets the new rows take over the pages of the old.
        roots = [put for put in puts if not put.namespace]
        if len(roots) > 1 or self.thread.revision >= self._keep:
            self.saver.keep_newest(self.thread.name, max(self._keep - len(roots), 0))
        self._write([put for put in puts if put.namespace] + roots[-self._keep :], writes)

    def write_to_other_saver(self) -> None:
        """A saver of the user's own may share our file, so it is written after our transaction."""
        try:
            self._write(*self._unwritten)
        except Exception as error:
            if self.thread.paused:
                raise
            # The turn is stored, and its checkpoint will be rebuilt from the archive.
            logger.warning("The checkpointer failed: %s: %s", type(error).__name__, error)

    def _write(self, puts: list[Put], writes: list[Writes]) -> None:
        for put in puts:
            try:
                self._write_checkpoint(put, all_stubs=False)
            except TypeError:  # The archive takes values that a saver cannot, such as 2**64.
                self._write_checkpoint(put, all_stubs=True)
        for task in writes:
            number = self._new_ids.get(task.checkpoint_id, task.checkpoint_id)
            where = locate(self.thread.name, number, task.namespace)
            self.saver.put_writes(where, task.writes, task.task_id, task.task_path)

    def _write_checkpoint(self, put: Put, all_stubs: bool) -> None:
        values = dict(put.checkpoint["channel_values"])
        if not put.namespace:
            values["messages"] = self._stored_form(values["messages"], put.window, all_stubs)
        versions = put.checkpoint["channel_versions"]
        self.saver.put(
            locate(self.thread.name, put.parent, put.namespace),
            put.checkpoint | {"channel_values": values},
            put.metadata,
            {channel: versions[channel] for channel in values if channel in versions},
        )

    def _stored_form(self, messages: list[BaseMessage], window: Window, all_stubs: bool) -> object:
        if isinstance(self.saver, Saver) and messages == window.messages and not all_stubs:
            return contents.packed(window, self.saver.serde)
        return contents.with_stubs(messages, window, all_stubs)
