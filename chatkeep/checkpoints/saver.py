"""What chatkeep adds to LangGraph's official savers, once for both databases."""

import builtins
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import Any, ClassVar, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from chatkeep.concurrency import in_thread
from chatkeep.errors import UsageError
from chatkeep.storage.database import Database


class AsyncSaver(BaseCheckpointSaver[str]):
    """The async methods as the sync ones in a worker thread, so one saver serves every loop."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_thread(self.get_tuple, config)

    async def alist(
        self, config: RunnableConfig | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for saved in await in_thread(lambda: builtins.list(self.list(config, **options))):
            yield saved

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await in_thread(self.put, *args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await in_thread(self.put_writes, *args, **kwargs)

    async def adelete_thread(self, thread_id: str) -> None:
        await in_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await in_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await in_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await in_thread(self.prune, thread_ids, strategy=strategy)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await in_thread(self.get_delta_channel_history, **options)


class Follower(Protocol):
    """Keeps data of its own for each thread, which goes where the checkpoints go."""

    def thread_deleted(self, thread_id: str) -> None: ...

    def thread_copied(self, source: str, target: str) -> None: ...


class Saver(AsyncSaver):
    """Mixed into an official saver: pruning, copying and deleting by run."""

    # Each table's columns besides thread_id.
    columns: ClassVar[dict[str, str]]
    writes_table: ClassVar[str]
    run_id: ClassVar[str]

    database: Database
    follower: Follower | None = None

    @abstractmethod
    def create_tables(self) -> None:
        """Create LangGraph's tables. Call it outside any transaction."""

    @abstractmethod
    def drop_unused_values(self, thread_id: str) -> None:
        """Delete channel values that are stored apart and that no checkpoint refers to."""

    def delete_checkpoints(self, thread_id: str) -> bool:
        """Returns whether there were any."""
        with self.database.transaction():
            statements = (f"DELETE FROM {t} WHERE thread_id = ? RETURNING 1" for t in self.columns)
            return sum(len(self.database.rows(sql, thread_id)) for sql in statements) > 0

    def delete_thread(self, thread_id: str) -> None:
        if self.follower:
            self.follower.thread_deleted(str(thread_id))
        self.delete_checkpoints(str(thread_id))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        with self.database.transaction():
            if self.follower:
                self.follower.thread_copied(source, target)
            for table, columns in self.columns.items():
                self.database.rows(
                    f"INSERT INTO {table} (thread_id, {columns}) SELECT ?, {columns} "
                    f"FROM {table} WHERE thread_id = ? ON CONFLICT DO NOTHING",
                    target,
                    source,
                )

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        with self.database.transaction():
            self._delete(f"{self.run_id} IN LIST(?)", [str(run_id) for run_id in run_ids])

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise UsageError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        for thread_id in map(str, thread_ids):
            if strategy != "keep_latest":
                self.delete_thread(thread_id)
                continue
            with self.database.transaction():
                self._delete(
                    "thread_id = ? AND (checkpoint_ns, checkpoint_id) NOT IN (SELECT checkpoint_ns,"
                    " max(checkpoint_id) FROM checkpoints WHERE thread_id = ? GROUP BY 1)",
                    thread_id,
                    thread_id,
                )

    def keep_newest(self, thread_id: str, count: int) -> None:
        """Prune to `count` checkpoints, with those of subgraphs that ran since the oldest."""
        self._delete(
            "thread_id = ? AND checkpoint_id <= (SELECT checkpoint_id FROM checkpoints WHERE"
            " thread_id = ? AND checkpoint_ns = '' ORDER BY checkpoint_id DESC LIMIT 1 OFFSET ?)",
            thread_id,
            thread_id,
            count,
        )

    def delete_before(self, thread_id: str, namespace: str, checkpoint_id: str) -> None:
        """With those of single runs of subgraphs. One that keeps its own state has no task id."""
        older = "thread_id = ? AND checkpoint_id < ? AND checkpoint_ns"
        self._delete(f"{older} = ?", thread_id, checkpoint_id, namespace)
        if not namespace:
            self._delete(f"{older} LIKE ?", thread_id, checkpoint_id, "%:%")

    def _delete(self, condition: str, *parameters: Any) -> None:
        deleted = self.database.rows(
            f"DELETE FROM checkpoints WHERE {condition} RETURNING thread_id, checkpoint_id",
            *parameters,
        )
        for thread_id in {thread_id for thread_id, _ in deleted}:
            self.database.rows(
                f"DELETE FROM {self.writes_table} WHERE thread_id = ? AND checkpoint_id IN LIST(?)",
                thread_id,
                [checkpoint_id for owner, checkpoint_id in deleted if owner == thread_id],
            )
            self.drop_unused_values(thread_id)
