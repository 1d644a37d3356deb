"""The saver that goes with a database."""

from typing import TYPE_CHECKING, cast

from chatkeep.checkpoints.saver import Saver
from chatkeep.checkpoints.sqlite import SqliteThreadSaver
from chatkeep.storage.database import Database
from chatkeep.storage.sqlite import SqliteDatabase

if TYPE_CHECKING:
    from chatkeep.storage.postgres import PostgresDatabase


def saver_for(db: Database) -> Saver:
    if isinstance(db, SqliteDatabase):
        return SqliteThreadSaver(db)
    from chatkeep.checkpoints.postgres import PostgresThreadSaver  # It needs the postgres extra.

    return PostgresThreadSaver(cast("PostgresDatabase", db))
