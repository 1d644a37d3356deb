"""The archive's tables. Migrations are only ever appended; the version is how many have run."""

from collections.abc import Callable

from chatkeep.errors import StorageError
from chatkeep.storage.database import Database
from chatkeep.storage.migrations import format_1, format_2, format_3

MIGRATIONS = (format_1.STATEMENTS, format_2.STATEMENTS, format_3.STATEMENTS)


def migrate(
    db: Database,
    create_saver_tables: Callable[[], None],
    upgrade_facts: Callable[[Database], None],
    reindex: Callable[[Database], None],
    target: int = len(MIGRATIONS),
) -> None:
    """The three functions do what needs more than this layer knows."""
    if _version(db) == target:
        reindex(db)  # It may have been cut short.
        return
    with db.migrating():
        create_saver_tables()
        with db.transaction():
            db.rows("CREATE TABLE IF NOT EXISTS chatkeep_schema (version INTEGER PRIMARY KEY)")
            version = _version(db)
            for index in range(version, target):
                for statement in MIGRATIONS[index]:
                    db.rows(statement)
                db.insert("chatkeep_schema", [(index + 1,)])
            if version == 1:  # It comes last, since it reads the tables as they are today.
                upgrade_facts(db)
        reindex(db)


def _version(db: Database) -> int:
    if not db.has_table("chatkeep_schema"):
        return 0
    version: int = db.value("SELECT max(version) FROM chatkeep_schema") or 0
    return check_version(version, db.name)


def check_version(version: int, name: str) -> int:
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{name} was written by a newer chatkeep (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). Upgrade chatkeep."
        )
    return version
