"""Opening a database for a `Memory`: migrating it, and finishing what a crash cut short."""

import logging
from dataclasses import dataclass

from chatkeep.checkpoints.backends import saver_for
from chatkeep.errors import UsageError
from chatkeep.facts import format_1
from chatkeep.forget.selection import delete_thread
from chatkeep.search import index
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database, Location
from chatkeep.storage.locations import open_database
from chatkeep.storage.migrations.runner import migrate

progress = logging.getLogger("chatkeep.progress")


def open_archive(location: Location | None) -> Database:
    if location is None:
        raise UsageError(
            'Say where to keep conversations: pass db="chat.db" or set CHATKEEP_DB. '
            "checkpointer=InMemorySaver() keeps them in memory instead."
        )
    db = open_database(location)
    try:
        migrate(db, saver_for(db).create_tables, format_1.upgrade_all, _reindex)
        db.scrub(soon=True)  # One may have been cut short.
    except BaseException:
        db.close()
        raise
    return db


def _reindex(db: Database) -> None:
    for done, total in index.rebuild(db):
        progress.info("Updating the search index: %d of %d messages.", done, total)


@dataclass
class Follower:
    """LangGraph's `delete_thread` and `copy_thread` reach the archive too."""

    db: Database

    def thread_deleted(self, thread_id: str) -> None:
        delete_thread(self.db, saver_for(self.db), thread_id)

    def thread_copied(self, source: str, target: str) -> None:
        if (thread := threads.named(self.db, source)).id:
            archive.copy(self.db, thread, target)
