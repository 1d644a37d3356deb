"""A thread's checkpoints, as the graph reads them.

The thread's row names the current checkpoint, so no clock decides which is the latest. When that
checkpoint does not exist, after an import or a forgetting, it is rebuilt from the archive.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from langchain_core.messages import BaseMessage, ChatMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    copy_checkpoint,
)

from chatkeep.checkpoints.saver import AsyncSaver
from chatkeep.graph.calls import configured
from chatkeep.messages import identified
from chatkeep.nodes.agent import Agent
from chatkeep.storage import archive
from chatkeep.storage.records import Stored, Thread

_CHECKPOINT_FORMAT = 4
_BULK = 200  # With more messages than this added at once, recall alone serves the older ones.
_HEAVY = 8000
_STUB = "chatkeep_archived"


class Snapshots(AsyncSaver):
    """`shown_id` is what the caller calls the thread; the dev server knows only UUIDs."""

    def __init__(self, agent: Agent, thread: Thread, shown_id: str) -> None:
        super().__init__(serde=agent.memory.saver.serde)
        self.agent, self.thread, self.shown_id = agent, thread, shown_id
        self.saver = agent.memory.saver
        self.rebuilt: CheckpointTuple | None = None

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
            found.insert(0, self._rebuild())
        return islice(found, limit)

    def at(self, checkpoint_id: str | None) -> CheckpointTuple | None:
        if checkpoint_id is None:
            return None
        saved = self._stored(checkpoint_id)
        if saved is None and checkpoint_id == self.thread.checkpoint:
            return self._rebuild()
        return saved

    def _stored(self, checkpoint_id: str | None, namespace: str = "") -> CheckpointTuple | None:
        saved = self.saver.get_tuple(locate(self.thread.name, checkpoint_id, namespace))
        return self._shown(saved) if saved and self.thread.id else None

    def _shown(self, saved: CheckpointTuple) -> CheckpointTuple:
        values = saved.checkpoint["channel_values"]
        stubs = [
            m for m in values.get("messages", ()) if _STUB in getattr(m, "additional_kwargs", ())
        ]
        if stubs:
            addresses = {m.id: self.thread.address(values["positions"][m.id]) for m in stubs}
            rows = archive.load(self.agent.memory.db, addresses.values())
            whole = {uid: rows[a].message(id=uid) for uid, a in addresses.items() if a in rows}
            values["messages"] = [whole.get(m.id, m) for m in values["messages"]]
        parent = saved.parent_config
        return saved._replace(
            config=configured(saved.config, {"thread_id": self.shown_id}),
            parent_config=parent and configured(parent, {"thread_id": self.shown_id}),
        )

    def _rebuild(self) -> CheckpointTuple:
        thread = self.thread
        rows = self._window()
        messages = identified((row.message() for row in rows), ())
        before = rows[0].parent if rows else thread.head
        notes = thread.notes.copy()
        if thread.appended > _BULK and before > notes["summarized"]:
            notes.update({"summarized": before, "offset": 0, "skipped": True, "extracted": before})
        positions = {message.id: row.seq for message, row in zip(messages, rows, strict=True)}
        values = {"messages": messages, "positions": positions, "before": before, **notes}
        checkpoint = Checkpoint(
            v=_CHECKPOINT_FORMAT,
            id=str(thread.checkpoint),
            ts=thread.updated_at or datetime.now(UTC).isoformat(),
            channel_values=values,
            channel_versions={name: self.get_next_version(None, None) for name in values},
            versions_seen={},
            updated_channels=None,
        )
        metadata = CheckpointMetadata(source="update", step=0, parents={})
        self.rebuilt = CheckpointTuple(
            locate(self.shown_id, checkpoint["id"]), checkpoint, metadata, None, []
        )
        return self.rebuilt._replace(
            checkpoint=copy_checkpoint(checkpoint), metadata=metadata.copy()
        )

    def _window(self) -> Sequence[Stored]:
        """The newest whole turns that fit. After a bulk load, few enough that no summary is due."""
        agent, shares = self.agent, self.agent.shares
        room = shares.total
        if self.thread.appended > _BULK:
            summary = agent.gauge.counter.text(self.thread.notes["summary"])
            room = shares.window(agent.tool_tokens + summary + shares.facts)
        rows = archive.newest(agent.memory.db, self.thread, min(2000, max(room // 6, 100)))
        start = len(rows)
        for index in reversed(range(len(rows))):
            room -= agent.gauge.counter.message(rows[index].message())
            if room < 0:
                break
            if rows[index].turn == rows[index].seq or not rows[index].parent:
                start = index
        return rows[start:]


def locate(thread_id: str, checkpoint_id: str | None, namespace: str = "") -> RunnableConfig:
    where = {"thread_id": thread_id, "checkpoint_ns": namespace}
    return {"configurable": where | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def lightened(values: Mapping[str, Any], everything: bool = False) -> dict[str, Any]:
    """State as it is saved: an image or a long text is stored once, in the archive."""
    positions = values.get("positions", {})
    if not positions:
        return dict(values)
    messages = [
        _stub(m) if m.id in positions and (everything or _is_heavy(m)) else m
        for m in values["messages"]
    ]
    return {**values, "messages": messages}


def _is_heavy(message: BaseMessage) -> bool:
    if not isinstance(message.content, str) or vars(message).get("artifact") is not None:
        return True
    return (
        len(message.content) + len(message.additional_kwargs.get("reasoning_content") or "")
        > _HEAVY
    )


def _stub(message: BaseMessage) -> BaseMessage:
    return ChatMessage(
        content="", role=message.type, id=message.id, additional_kwargs={_STUB: True}
    )
