"""Another chatkeep database. It is read from a copy, since opening it could migrate it."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from chatkeep.checkpoints.backends import saver_for
from chatkeep.facts.format_1 import upgrade_all
from chatkeep.storage import archive, threads, tombstones
from chatkeep.storage.database import Database
from chatkeep.storage.migrations import runner
from chatkeep.storage.sqlite import SqliteDatabase
from chatkeep.transfer import portable
from chatkeep.transfer.spool import Spool

MARKER_TABLE = "chatkeep_schema"
_TABLES = ("scopes", "threads", "messages", "facts", "origins")


def read(source: sa.Connection, spool: Spool) -> None:
    version = source.scalar(sa.text(f"SELECT max(version) FROM {MARKER_TABLE}"))
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(SqliteDatabase(Path(folder, "copy.db"))) as copy,
    ):
        create_saver_tables = saver_for(copy).create_tables
        migrate = partial(runner.migrate, copy, create_saver_tables, upgrade_all, _no_index)
        migrate(runner.check_version(version, "The source"))
        with copy.transaction():
            for table in (f"chatkeep_{name}" for name in _TABLES):
                query = sa.text(f"SELECT * FROM {table}").execution_options(yield_per=1000)
                for rows in source.execute(query).partitions(1000):
                    copy.insert(table, [tuple(row) for row in rows])
        migrate()
        _read_threads(copy, spool)


def _no_index(db: Database) -> None:
    """The copy is only read through once."""


def _read_threads(db: Database, spool: Spool) -> None:
    for thread in threads.select(db, "ORDER BY t.recency"):
        spool.history(thread.name, portable.header(db, thread))
        for row in archive.read(db, archive.live(thread)):
            spool.add(thread.name, f"thread {thread.name!r}", portable.record(row))
    spool.next_store()
    for header in portable.user_headers(db):
        spool.history(header["user_id"], header)
    spool.forgotten = tombstones.forgotten(db)
