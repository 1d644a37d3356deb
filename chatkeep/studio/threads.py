"""Serving the database's threads through `langgraph dev`, which knows only UUIDs."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from chatkeep.calls import Call
from chatkeep.checkpoints.saver import AsyncSaver
from chatkeep.checkpoints.snapshots import Snapshots
from chatkeep.environment import Environment
from chatkeep.graph.compiled import ChatGraph
from chatkeep.graph.create import graph_from
from chatkeep.memory.api import Memory
from chatkeep.storage import threads
from chatkeep.studio.graph import ServedGraph

GRAPH_ID = "chatkeep"
_KEPT_STEPS = 20  # The server asks for a checkpoint at every step, about six to a turn.


def server_id(thread_id: str) -> str:
    try:
        if str(UUID(thread_id)) == thread_id:
            return thread_id
    except ValueError:
        pass
    return str(uuid5(NAMESPACE_URL, f"chatkeep:{thread_id}"))


class ThreadIds:
    def __init__(self, memory: Memory, user_id: str | None) -> None:
        self.memory, self.user_id = memory, user_id
        self._names: dict[str, str] = {}
        self._newest = 0
        self.marks: dict[str, tuple[int, ...]] = {}  # Of the threads that the server may have.
        self.changing = asyncio.Lock()
        self.unlisting: set[str] = set()  # Being dropped from the server, not from the database.

    def stored_name(self, uuid: str) -> str:
        if uuid not in self._names and uuid[14:15] == "5":  # The version that `server_id` makes.
            # Some slack, since PostgreSQL may commit threads in another order than it numbers them.
            sql = "SELECT id, name FROM chatkeep_threads WHERE id > ?"
            found = dict[int, str](self.memory.db.rows(sql, self._newest - 1000))
            self._names |= {server_id(name): name for name in found.values()}
            self._newest = max(found, default=0)
        return self._names.get(uuid, uuid)


@cache
def shared() -> tuple[ChatGraph, ThreadIds]:
    environment = Environment()
    graph = graph_from(environment, keep_checkpoints=_KEPT_STEPS, background=False)
    ids = ThreadIds(graph.memory, environment.user)
    # The server refuses a graph that has a checkpointer. Runs reach the database all the same.
    changes = {"checkpointer": None, "ids": ids}
    attributes: dict[str, Any] = {
        name: value for name, value in vars(graph).items() if name != "__orig_class__"
    }
    return ServedGraph(**{**attributes, **changes}), ids


class ServerSaver(AsyncSaver):
    """For what the server does itself: reading, deleting and copying threads, and rolling back."""

    def __init__(self, graph: ChatGraph, ids: ThreadIds) -> None:
        super().__init__(serde=graph.memory.saver.serde)
        self._graph, self._ids, self._saver = graph, ids, graph.memory.saver

    def _reader(self, config: RunnableConfig) -> Snapshots:
        return self._graph.snapshots(Call(str(config["configurable"]["thread_id"]), None, config))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._reader(config).get_tuple(config)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return self._reader(config).list(config, **options) if config else iter(())

    def delete_thread(self, thread_id: str) -> None:
        name = self._ids.stored_name(str(thread_id))
        if (
            str(thread_id) not in self._ids.unlisting
            and threads.named(self._graph.memory.db, name).id
        ):
            self._graph.memory.forget(name)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._saver.delete_for_runs(run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._saver.copy_thread(self._ids.stored_name(str(source_thread_id)), target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._saver.prune([self._ids.stored_name(str(t)) for t in thread_ids], strategy=strategy)
