"""What each reply's request held, stored under the last message of its turn.

A report has counts and references, never text. The one thing that it could not refer to is a
summary that has since been rewritten, so each summary that was sent is kept once.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread

_RECENT = 200
_LIVE = (
    "chatkeep_reports r JOIN chatkeep_messages m ON m.address = r.address "
    "WHERE r.address BETWEEN ? AND ? AND m.live = 1"
)


def checksum(summary: str) -> int:
    return len(summary) << 32 | zlib.crc32(summary.encode())


def add(db: Database, thread: Thread, report: Mapping[str, Any], summary: str) -> None:
    """For the thread's head. `summary` is the one that the turn has read. Then save the thread."""
    if report.get("summary") == checksum(summary) != thread.sent_summary:
        thread.sent_summary = checksum(summary)
        sql = "INSERT INTO chatkeep_summaries VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        db.add(sql, thread.id, thread.sent_summary, summary)
    db.add(
        "INSERT INTO chatkeep_reports VALUES (?, ?) ON CONFLICT DO NOTHING",
        *(thread.address(thread.head), json.dumps(report, separators=(",", ":"))),
    )


def carry_over(db: Database, pairs: list[tuple[Stored, Stored]]) -> None:
    """To replies that were stored again, because a message before them was edited."""
    for old, new in pairs:
        if new.role != "user" and old.text == new.text:
            sql = "INSERT INTO chatkeep_reports SELECT ?, report FROM chatkeep_reports"
            db.rows(f"{sql} WHERE address = ?", new.address, old.address)


def latest(db: Database, thread: Thread) -> dict[str, Any] | None:
    stored = db.value(
        f"SELECT r.report FROM {_LIVE} ORDER BY r.address DESC LIMIT 1",
        *(thread.address(0), thread.address(thread.head)),
    )
    return stored and dict(json.loads(stored))


def at(db: Database, address: int) -> dict[str, Any] | None:
    stored = db.value("SELECT report FROM chatkeep_reports WHERE address = ?", address)
    return stored and dict(json.loads(stored))


def newest_of(db: Database, addresses: list[int]) -> dict[str, Any] | None:
    sql = (
        "SELECT report FROM chatkeep_reports WHERE address IN LIST(?) ORDER BY address DESC LIMIT 1"
    )
    stored = db.value(sql, addresses) if addresses else None
    return stored and dict(json.loads(stored))


def recent(db: Database, thread: Thread) -> Iterator[dict[str, Any]]:
    sql = f"SELECT r.report FROM {_LIVE} ORDER BY r.address DESC LIMIT {_RECENT}"
    for (stored,) in db.rows(sql, *thread.span):
        yield json.loads(stored)


def any_in(db: Database, thread: Thread, first: int, last: int | None = None) -> bool:
    """Whether a reply that was generated here is live between these seqs."""
    sql = f"SELECT 1 FROM {_LIVE} LIMIT 1"
    return bool(db.rows(sql, thread.address(first), thread.address(last or thread.head)))


def summary(db: Database, thread: Thread, number: int) -> str:
    sql = "SELECT summary FROM chatkeep_summaries WHERE thread = ? AND checksum = ?"
    return str(db.value(sql, thread.id, number) or "")


def summaries(db: Database, thread: Thread) -> list[str]:
    sql = "SELECT summary FROM chatkeep_summaries WHERE thread = ?"
    return [text for (text,) in db.rows(sql, thread.id)]


def drop_summaries(db: Database, thread: Thread) -> None:
    db.rows("DELETE FROM chatkeep_summaries WHERE thread = ?", thread.id)
    thread.sent_summary = 0
