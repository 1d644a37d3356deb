"""Setting, correcting and deleting facts by hand, inside the caller's transaction.

These reach every branch, so that no edit or switch undoes them.
"""

import time

from chatkeep.facts import changes, table
from chatkeep.facts.table import BY_HAND, Row, topic_of
from chatkeep.search.terms import comparable
from chatkeep.storage import threads
from chatkeep.storage.database import Database


def set_value(db: Database, scope: int, key: str, value: str, replaces: bool) -> None:
    rows = [row for row in _values(db, scope, key) if not row.fact.speaker]
    same = _equal_to(value, rows)
    if replaces:
        _end(db, [row for row in rows if row not in same], rows)
    if all(row.address or row.ended_by > 0 for row in same):
        changes.insert(db, scope, key, address=0, value=value, quote="", rank=time.time())


def correct(db: Database, scope: int, key: str, old: str, value: str) -> bool:
    """Replace one value of a key, and leave its others. False if it has no such value."""
    rows = _values(db, scope, key)
    wrong = [row for row in _equal_to(old, rows) if row.ended_by <= 0]
    if comparable(old) == comparable(value):
        sql = "UPDATE chatkeep_facts SET value = ? WHERE id IN LIST(?)"
        db.rows(sql, value, [row.id for row in wrong])
    elif wrong:
        _end(db, _equal_to(old, rows), rows)
        for speaker in {row.fact.speaker or "" for row in wrong}:
            columns = {"value": value, "quote": "", "rank": time.time(), "speaker": speaker}
            changes.insert(db, scope, key, address=0, **columns)
    return bool(wrong)


def delete(db: Database, scope: int, key: str, value: str | None) -> bool:
    """Delete one value of a key, or the key with all its earlier values.

    The row stays, unlisted, so that its message is not quoted as true or learned from again. Of a
    value that no message has, only a digest stays.
    """
    rows = _values(db, scope, key)
    doomed = [row for row in (rows if value is None else _equal_to(value, rows)) if not row.muted]
    _end(db, doomed, rows)
    for row in doomed:
        kept = row.fact.value if row.address else table.digest(row.fact.value)
        db.rows("UPDATE chatkeep_facts SET deleted = 1, value = ? WHERE id = ?", kept, row.id)
    threads.drop_paused_requests(db, scope)
    return bool(doomed)


def _values(db: Database, scope: int, key: str) -> list[Row]:
    return table.select(db, scope, "f.topic = ?", topic_of(key))


def _equal_to(value: str, rows: list[Row]) -> list[Row]:
    return [row for row in rows if comparable(row.fact.value) == comparable(value)]


def _end(db: Database, ended: list[Row], values: list[Row]) -> None:
    """The `values` that these had replaced stay ended too, whatever becomes of any message."""
    changes.end(db, [row for row in ended if row.ended_by <= 0], None, None)
    pinned: set[int] = set()
    while ended:
        pinned.update(row.id for row in ended)
        addresses = {row.address for row in ended if row.address}
        ended = [row for row in values if row.ended_by in addresses and row.id not in pinned]
    # The words would otherwise outlive the forgetting of their message.
    sql = "UPDATE chatkeep_facts SET ended_by = ?, correction = NULL WHERE id IN LIST(?)"
    db.rows(sql, BY_HAND, list(pinned))
