"""Serving the database's threads through `langgraph dev`, which knows only UUIDs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph_sdk import get_client
from langgraph_sdk.errors import NotFoundError

from chatkeep.checkpoints.saver import AsyncSaver
from chatkeep.checkpoints.snapshots import Snapshots
from chatkeep.concurrency import in_thread
from chatkeep.environment import Environment
from chatkeep.graph.calls import Call
from chatkeep.graph.compiled import ChatGraph
from chatkeep.graph.create import graph_from
from chatkeep.memory.api import Memory
from chatkeep.storage import threads
from chatkeep.storage.records import Thread

logger = logging.getLogger(__name__)

GRAPH_ID = "chatkeep"
_KEPT_STEPS = 100  # The server asks for a checkpoint at every step, about six to a turn.
_REFRESH_SECONDS = 3


def server_id(thread_id: str) -> str:
    try:
        if str(UUID(thread_id)) == thread_id:
            return thread_id
    except ValueError:
        pass
    return str(uuid5(NAMESPACE_URL, f"chatkeep:{thread_id}"))


class ThreadIds:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._names: dict[str, str] = {}
        self.unlisting: set[str] = set()  # Being dropped from the server, not from the database.

    def refresh(self) -> dict[str, Thread]:
        """The stored threads by the server's ids, oldest first."""
        found = {server_id(t.name): t for t in threads.select(self.memory.db, "ORDER BY t.recency")}
        self._names |= {uuid: thread.name for uuid, thread in found.items()}
        return found

    def stored_name(self, uuid: str) -> str:
        if uuid not in self._names:
            self.refresh()
        return self._names.get(uuid, uuid)


@cache
def shared() -> tuple[ChatGraph, ThreadIds]:
    graph = graph_from(Environment(), keep_checkpoints=_KEPT_STEPS, background=False)
    ids = ThreadIds(graph.memory)
    # The server refuses a graph that has a checkpointer. Runs reach the database all the same.
    return graph.copy({"checkpointer": None, "stored_name": ids.stored_name}), ids


@asynccontextmanager
async def keep_listed(ids: ThreadIds) -> AsyncIterator[None]:
    """The server lists only the threads that it has been told of."""
    task = asyncio.create_task(_list_forever(ids))
    try:
        yield
    finally:
        task.cancel()


async def _list_forever(ids: ThreadIds) -> None:
    client = get_client(api_key=None).threads  # With no URL, this calls the server in-process.
    listed: dict[str, tuple[int, int]] = {}
    while True:
        try:
            stored = await in_thread(ids.refresh)
            marks = {uuid: (thread.id, thread.erasures) for uuid, thread in stored.items()}
            # The server's own record of a thread and its runs quotes what was since forgotten.
            for uuid in [uuid for uuid, mark in listed.items() if marks.get(uuid) != mark]:
                ids.unlisting.add(uuid)
                try:
                    with suppress(NotFoundError):
                        await client.delete(uuid)
                finally:
                    ids.unlisting.remove(uuid)
                del listed[uuid]
            for uuid in (uuid for uuid in stored if uuid not in listed):
                metadata = {"graph_id": GRAPH_ID, "thread_name": stored[uuid].name}
                await client.create(thread_id=uuid, metadata=metadata, if_exists="do_nothing")
                listed[uuid] = marks[uuid]
        except Exception as error:
            logger.warning("Could not list the stored threads: %s", error)
        await asyncio.sleep(_REFRESH_SECONDS)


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
