"""LangGraph's SQLite saver, on the archive's own connection."""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, ClassVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from chatkeep.checkpoints.saver import Saver
from chatkeep.storage.sqlite import SqliteDatabase


class SqliteThreadSaver(Saver, SqliteSaver):
    """`SqliteSaver` inside the database's transactions."""

    columns: ClassVar[dict[str, str]] = {
        "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, "
        "metadata",
        "writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, value",
    }
    writes_table = "writes"
    run_id = "json_extract(CAST(metadata AS TEXT), '$.run_id')"
    database: SqliteDatabase

    def __init__(self, database: SqliteDatabase) -> None:
        super().__init__(None)  # type: ignore[arg-type]  # `cursor` supplies the connection.
        self.database = database
        self.is_setup = True

    def create_tables(self) -> None:
        with self.database.connection() as connection:
            SqliteSaver(connection).setup()

    @contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor, None, None]:
        scope = self.database.transaction if transaction else self.database.connection
        with (
            scope(),
            self.database.connection() as self.conn,
            closing(self.conn.cursor()) as cursor,
        ):
            yield cursor

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        # Read at once: a half-read generator would keep the connection from other threads.
        return iter([*super().list(config, **options)])

    def drop_unused_values(self, thread_id: str) -> None:
        """SQLite keeps a checkpoint's values in its own row."""
