"""Reading and writing the rows of threads and scopes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from chatkeep.errors import StaleTurnError, UsageError
from chatkeep.storage import tombstones
from chatkeep.storage.database import Database
from chatkeep.storage.ids import id_after
from chatkeep.storage.records import Thread, blank_notes

_WRITTEN = (
    "head",
    "last_seq",
    "length",
    "passages",
    "appended",
    "checkpoint",
    "checkpointed",
    "paused",
    "edits",
    "window_floor",
    "quotes",
    "host_erasures",
    "sent_summary",
    "updated_at",
)
_COLUMNS = (
    "name",
    "id",
    "scope",
    "revision",
    *_WRITTEN,
    "notes",
    "summary_due",
    "facts_due",
    "title",
)
_SCOPE_COLUMNS = ("user_id", "erasures")
_SELECT = (
    f"SELECT t.{', t.'.join(_COLUMNS)}, s.{', s.'.join(_SCOPE_COLUMNS)} "
    "FROM chatkeep_threads t JOIN chatkeep_scopes s ON s.id = t.scope "
)


def select(db: Database, clause: str, *parameters: Any) -> list[Thread]:
    found = []
    for row in db.rows(_SELECT + clause, *parameters):
        fields = dict(zip(_COLUMNS + _SCOPE_COLUMNS, row, strict=True))
        fields["notes"] = blank_notes() | json.loads(fields["notes"])
        found.append(Thread(**fields))
    return found


def named(db: Database, name: str) -> Thread:
    return next(iter(select(db, "WHERE t.name = ?", name)), Thread(name))


def of_user(db: Database, user_id: str) -> list[Thread]:
    return select(db, "WHERE s.user_id = ? ORDER BY t.recency DESC", user_id)


def page(
    db: Database, user_id: str | None, limit: int | None = None, before: str | None = None
) -> list[Thread]:
    """Newest first, from just after the thread named `before`."""
    conditions, values = ["1 = 1"], list[Any]()
    if user_id is not None:
        conditions.append("t.scope = ?")
        values.append(user_scope(db, user_id).scope)
    if before is not None:
        if not (
            found := db.rows("SELECT recency, id FROM chatkeep_threads WHERE name = ?", before)
        ):
            raise UsageError(f"There is no thread {before!r}.")
        conditions.append("t.recency <= ? AND (t.recency < ? OR t.id < ?)")
        values += [found[0][0], *found[0]]
    clause = f"WHERE {' AND '.join(conditions)} ORDER BY t.recency DESC, t.id DESC LIMIT ?"
    return select(db, clause, *values, 1 << 62 if limit is None else limit)


def users(db: Database) -> list[str]:
    sql = "SELECT user_id FROM chatkeep_scopes WHERE user_id IS NOT NULL ORDER BY user_id"
    return [user_id for (user_id,) in db.rows(sql)]


def names(db: Database, numbers: list[int]) -> dict[int, str]:
    return dict(db.rows("SELECT id, name FROM chatkeep_threads WHERE id IN LIST(?)", numbers))


def user_scope(db: Database, user_id: str) -> Thread:
    """A thread that is not stored yet, in this user's scope."""
    rows = db.rows("SELECT id, erasures FROM chatkeep_scopes WHERE user_id = ?", user_id)
    scope, erasures = rows[0] if rows else (0, 0)
    return Thread("", scope=scope, user_id=user_id, erasures=erasures)


def for_user(db: Database, name: str, user_id: str | None) -> Thread:
    """The thread as this user may use it. One that has no user yet is theirs once written."""
    thread = named(db, name)
    if not thread.id:
        erasures, thread.user_id = tombstones.before_first_turn(db, name, user_id)
    if user_id is not None and thread.user_id not in (None, user_id):
        raise UsageError(f"Thread {name!r} belongs to another user_id. Use a new thread_id.")
    if thread.id:
        unclaimed = user_id is not None and thread.user_id is None
        return replace(thread, user_id=user_id, unclaimed=True) if unclaimed else thread
    if user_id is None and thread.user_id is not None:
        return for_user(db, name, thread.user_id)
    return replace(
        user_scope(db, user_id) if user_id else thread, name=name, erasures_before=erasures
    )


def refuse_empty_id(thread: Thread) -> Thread:
    """An imported thread may have an empty id, so refuse only a new one."""
    if not (thread.id or thread.name):
        raise UsageError("thread_id is empty, which would make strangers share one thread.")
    return thread


def created_meanwhile(db: Database, thread: Thread) -> Thread | None:
    """The empty row that setting a fact has made, while the thread's first turn ran."""
    found = thread if thread.id else for_user(db, thread.name, thread.user_id)
    if thread.id or not found.id or found.revision or not _not_erased(db, thread):
        return None
    # The turn has read its user's scope, and must be refused if part of that is gone.
    in_scope = not thread.scope or user_scope(db, str(thread.user_id)).erasures == thread.erasures
    return found if in_scope else None


def reserve(db: Database, thread: Thread) -> None:
    """Keep a thread that is not stored for its user, unless either was forgotten meanwhile."""
    if thread.id or thread.user_id is None:
        return
    with db.transaction():
        if not named(db, thread.name).id and _not_erased(db, thread):
            tombstones.reserve(db, thread.name, new_scope(db, thread.user_id))


def _not_erased(db: Database, thread: Thread) -> bool:
    return thread.erasures_before in (
        None,
        tombstones.before_first_turn(db, thread.name, thread.user_id)[0],
    )


def hold_scope(db: Database, scope: int) -> None:
    """Keep the scope's other writers out until the transaction ends."""
    db.rows("UPDATE chatkeep_scopes SET erasures = erasures WHERE id = ?", scope)


def claim(db: Database, thread: Thread) -> None:
    """Begin a write: create the thread's rows, or make sure that they are as they were read."""
    if not (thread.id or _not_erased(db, thread)):
        refuse(thread, "Part of its memory was forgotten")
    if thread.scope:
        if not _lock_scope(db, thread):
            refuse(thread, "Part of its memory was forgotten")
        if thread.unclaimed:
            _move(db, thread, new_scope(db, thread.user_id))
    else:
        thread.scope = new_scope(db, thread.user_id)
    if not thread.id:
        thread.id = db.value(
            "INSERT INTO chatkeep_threads (name, scope) VALUES (?, ?) "
            "ON CONFLICT DO NOTHING RETURNING id",
            thread.name,
            thread.scope,
        ) or refuse(thread, "Another writer created it")


def _lock_scope(db: Database, thread: Thread) -> bool:
    """Keep the scope's other writers out until the transaction ends.

    Returns False if something in the scope was forgotten since the thread was read.
    """
    sql = "UPDATE chatkeep_scopes SET erasures = erasures WHERE id = ? AND erasures = ?"
    return bool(db.rows(f"{sql} RETURNING id", thread.scope, thread.erasures))


def new_scope(db: Database, user_id: str | None) -> int:
    scope: int = db.value(
        "INSERT INTO chatkeep_scopes (user_id) VALUES (?) "
        "ON CONFLICT (user_id) DO UPDATE SET user_id = excluded.user_id RETURNING id",
        user_id,
    )
    return scope


def _move(db: Database, thread: Thread, scope: int) -> None:
    for table in ("threads", "postings", "vectors", "facts"):
        db.rows(f"UPDATE chatkeep_{table} SET scope = ? WHERE scope = ?", scope, thread.scope)
    db.rows("DELETE FROM chatkeep_scopes WHERE id = ?", thread.scope)
    thread.scope, thread.unclaimed = scope, False
    thread.erasures = db.value("SELECT erasures FROM chatkeep_scopes WHERE id = ?", scope)


def save(db: Database, thread: Thread) -> None:
    """End a write that `claim` began.

    The notes are left to upkeep, unless `Thread.rewrite_notes` was called.
    """
    saved = db.rows(
        f"UPDATE chatkeep_threads SET {' = ?, '.join(_WRITTEN)} = ?, "
        "notes = CASE WHEN edits = ? THEN notes ELSE ? END, "
        "summary_due = CASE WHEN edits = ? THEN summary_due ELSE 0 END, "
        f"{'' if thread.paused else 'paused_request = NULL, paused_values = NULL, '}"
        "revision = revision + 1, "
        "recency = (SELECT max(recency) + 1 FROM chatkeep_threads) "
        "WHERE id = ? AND revision = ? RETURNING id",
        *(getattr(thread, column) for column in _WRITTEN),
        thread.edits,
        json.dumps(thread.notes, ensure_ascii=False),
        thread.edits,
        thread.id,
        thread.revision,
    )
    if not saved:
        refuse(thread, "Another writer changed it")
    thread.revision += 1


def set_title(db: Database, thread: Thread, title: str | None) -> None:
    thread.title = title
    db.rows("UPDATE chatkeep_threads SET title = ? WHERE id = ?", title, thread.id)


def set_paused_turn(
    db: Database, thread: Thread, request: str | None, values: Mapping[str, str]
) -> None:
    """Its last request, and what its input gave for the prompt's variables, until it ends."""
    sql = "UPDATE chatkeep_threads SET paused_request = ?, paused_values = ? WHERE id = ?"
    db.rows(sql, request, json.dumps(values) if values else None, thread.id)


def paused_turn(db: Database, thread: Thread) -> tuple[str | None, dict[str, str]]:
    sql = "SELECT paused_request, paused_values FROM chatkeep_threads WHERE id = ?"
    request, values = next(iter(db.rows(sql, thread.id)), (None, None))
    return request, json.loads(values or "{}")


def drop_paused_requests(db: Database, scope: int) -> None:
    """They quote the scope's facts and messages, so they go whenever any of those does."""
    sql = "UPDATE chatkeep_threads SET paused_request = NULL"
    db.rows(f"{sql} WHERE scope = ? AND paused_request IS NOT NULL", scope)


def mark_due(db: Database, thread: Thread, summary: int = 0, facts: int = 0) -> None:
    """Record how far upkeep should read. It is stored, so the work outlives this process."""
    db.rows(
        "UPDATE chatkeep_threads "
        "SET summary_due = CASE WHEN summary_due > ? THEN summary_due ELSE ? END, "
        "facts_due = CASE WHEN facts_due > ? THEN facts_due ELSE ? END WHERE id = ?",
        *(summary, summary, facts, facts, thread.id),
    )
    thread.summary_due = max(thread.summary_due, summary)
    thread.facts_due = max(thread.facts_due, facts)


def with_facts_due(db: Database, scope: int) -> list[Thread]:
    return select(db, "WHERE t.scope = ? AND t.facts_due > 0 ORDER BY t.recency", scope)


def advance_notes(db: Database, thread: Thread, changes: Mapping[str, Any]) -> bool:
    """Store what upkeep has found, inside a transaction. A running turn stays valid.

    Returns False, and writes nothing, if the thread was edited or anything in its scope was
    forgotten since `thread` was read.
    """
    if not _lock_scope(db, thread):
        return False
    current = named(db, thread.name)
    then, stored = dict(thread.notes), dict(current.notes)
    if (current.id, current.edits) != (thread.id, thread.edits):
        return False
    if any(stored[name] != then[name] for name in changes):
        return False
    stored.update(changes)
    db.rows(
        "UPDATE chatkeep_threads SET notes = ?, "
        "facts_due = CASE WHEN facts_due > ? THEN facts_due ELSE 0 END WHERE id = ?",
        *(json.dumps(stored, ensure_ascii=False), stored["extracted"], thread.id),
    )
    return True


def outdate_checkpoint(thread: Thread) -> None:
    """After a change that no run made, the state is rebuilt from the archive under a new id."""
    thread.checkpoint = id_after(thread.paused or thread.checkpoint)
    thread.checkpointed = 0
    thread.paused = None


def refuse(thread: Thread, cause: str) -> NoReturn:
    raise StaleTurnError(
        f"The turn on thread {thread.name!r} was not stored. {cause} while the turn ran. "
        "Send it again."
    )
