"""The saver that a run sees. What the run writes stays in memory, so failing leaves nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    copy_checkpoint,
    get_checkpoint_metadata,
)

from chatkeep.graph.snapshots import Snapshots, lightened, locate
from chatkeep.nodes.agent import Agent
from chatkeep.storage.ids import id_after
from chatkeep.storage.records import Thread


@dataclass
class Put:
    namespace: str
    parent: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata


@dataclass
class Writes:
    namespace: str
    checkpoint_id: str
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str


class Draft(Snapshots):
    def __init__(self, agent: Agent, thread: Thread, shown_id: str) -> None:
        super().__init__(agent, thread, shown_id)
        self.base: CheckpointTuple | None = None  # Where the run starts.
        self.puts: list[Put] = []
        self.writes: list[Writes] = []
        self._newest = thread.paused or thread.checkpoint
        self._written_values: dict[str, Any] = {}
        self._new_ids: dict[str | None, str] = {}

    @property
    def final(self) -> Put | None:
        return next((put for put in reversed(self.puts) if not put.namespace), None)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        where = config["configurable"]
        namespace, wanted = where.get("checkpoint_ns") or "", where.get("checkpoint_id")
        for put in reversed(self.puts):
            if put.namespace == namespace and wanted in (None, put.checkpoint["id"]):
                return self._as_tuple(put)
        if not namespace and self.base and wanted == self.base.checkpoint["id"]:
            return self.base._replace(checkpoint=copy_checkpoint(self.base.checkpoint))
        return super().get_tuple(config) if namespace or wanted else self._latest()

    def _latest(self) -> CheckpointTuple | None:
        if self.base is None:
            return None
        if self.base.checkpoint["id"] in (self.thread.paused, self.thread.checkpoint):
            return self.get_tuple(self.base.config)
        return super().get_tuple(locate(self.shown_id, None))

    def _as_tuple(self, put: Put) -> CheckpointTuple:
        number = put.checkpoint["id"]
        return CheckpointTuple(
            locate(self.shown_id, number, put.namespace),
            copy_checkpoint(put.checkpoint),
            put.metadata,
            locate(self.shown_id, put.parent, put.namespace) if put.parent else None,
            [
                (task.task_id, channel, value)
                for task in self.writes
                if task.checkpoint_id == number
                for channel, value in task.writes
            ],
        )

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        namespace = config["configurable"].get("checkpoint_ns") or ""
        parent = config["configurable"].get("checkpoint_id")
        if not namespace:
            self._newest = self._new_ids[checkpoint["id"]] = id_after(
                self._newest, checkpoint["id"]
            )
            checkpoint = checkpoint | {"id": self._newest}
            parent = self._new_ids.get(parent, parent) if self.base or self.final else None
        self.puts.append(
            Put(namespace, parent, checkpoint, get_checkpoint_metadata(config, metadata))
        )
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
        self.writes.append(Writes(namespace, where["checkpoint_id"], writes, task_id, task_path))

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        self.put_writes(*args, **kwargs)

    def start_at(self, checkpoint_id: str | None) -> None:
        current = checkpoint_id == self.thread.checkpoint and self.thread.checkpointed
        recent = self.agent.memory.own_saver.recent.take(self.thread.name, checkpoint_id)
        self.base = self._shown(recent) if recent and current else self.at(checkpoint_id)

    def remember_final(self) -> None:
        assert self.final is not None
        saved = self._as_tuple(self.final)._replace(pending_writes=[])
        saved.checkpoint["channel_values"] = self._written_values
        self.agent.memory.own_saver.recent.put(self.thread.name, saved)

    def flush(self, finished: bool, keep: int | None = None) -> None:
        """Write to the real saver. Only a paused turn needs its subgraphs and task results."""
        name = self.thread.name
        puts = [put for put in self.puts if not (finished and put.namespace)]
        if self.rebuilt:  # So that the thread can be taken back to before this turn.
            puts.insert(0, Put("", None, self.rebuilt.checkpoint, self.rebuilt.metadata))
        if keep is not None:  # Pruning first lets the new rows take over the pages of the old.
            roots = [put for put in puts if not put.namespace]
            puts = [put for put in puts if put.namespace] + roots[-keep:]
            if len(roots) > 1 or self.thread.revision > keep:
                self.agent.memory.own_saver.keep_newest(name, max(keep - len(roots), 0))
        for put in puts:
            values = put.checkpoint["channel_values"]
            try:
                self._write(put, values if put.namespace else lightened(values))
            except TypeError:  # The archive takes values that a saver cannot, such as 2**64.
                self._write(put, lightened(values, everything=True))
        for task in () if finished else self.writes:
            number = self._new_ids.get(task.checkpoint_id, task.checkpoint_id)
            where = locate(name, number, task.namespace)
            self.saver.put_writes(where, task.writes, task.task_id, task.task_path)

    def _write(self, put: Put, values: dict[str, Any]) -> None:
        self._written_values = values
        versions = put.checkpoint["channel_versions"]
        self.saver.put(
            locate(self.thread.name, put.parent, put.namespace),
            put.checkpoint | {"channel_values": values},
            put.metadata,
            {channel: versions[channel] for channel in values if channel in versions},
        )
