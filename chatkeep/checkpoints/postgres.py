"""LangGraph's PostgreSQL saver, on the archive's own connections."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.rows import dict_row

from chatkeep.checkpoints.saver import Saver
from chatkeep.storage.postgres import PostgresDatabase


class _BatchCursor:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    def execute(self, sql: str, parameters: Sequence[Any]) -> None:
        self._database.add(sql, *parameters)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.execute(sql, row)


class PostgresThreadSaver(Saver, PostgresSaver):
    """`PostgresSaver` inside the database's transactions, and without its process-wide mutex."""

    columns: ClassVar[dict[str, str]] = {
        "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, "
        "metadata",
        "checkpoint_blobs": "checkpoint_ns, channel, version, type, blob",
        "checkpoint_writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, "
        "type, blob",
    }
    writes_table = "checkpoint_writes"
    run_id = "metadata ->> 'run_id'"
    database: PostgresDatabase

    def __init__(self, database: PostgresDatabase) -> None:
        super().__init__(None)  # type: ignore[arg-type]  # `_cursor` supplies the connection.
        self.database = database

    def create_tables(self) -> None:
        with self.database.connection() as connection:
            PostgresSaver(connection).setup()

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Generator[Any, None, None]:
        if pipeline and self.database.batch is not None:  # The saver asks for one only to write.
            yield _BatchCursor(self.database)
            return
        self.database.flush()
        scope = self.database.transaction if pipeline else self.database.connection
        with (
            scope(),
            self.database.connection() as connection,
            connection.cursor(binary=True, row_factory=dict_row) as cursor,
        ):
            yield cursor

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        # Read at once: a half-read generator would keep a connection from the pool.
        return iter([*super().list(config, **options)])

    def drop_unused_values(self, thread_id: str) -> None:
        self.database.rows(
            """DELETE FROM checkpoint_blobs b WHERE thread_id = ? AND NOT EXISTS (
                SELECT 1 FROM checkpoints c
                WHERE c.thread_id = b.thread_id AND c.checkpoint_ns = b.checkpoint_ns
                AND c.checkpoint -> 'channel_versions' ->> b.channel = b.version)""",
            thread_id,
        )
