"""What each reply's request held, stored under the last message of its turn.

A report has counts and references, never text. The one thing that it could not refer to is a
summary that has since been rewritten, so each summary that was sent is kept once. Most requests
have the same references as the one before, and then only name the report that lists them.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from chatkeep.storage.database import Database, Row
from chatkeep.storage.records import THREAD_SPAN, Stored, Thread

_RECENT = 200
_SHARED = ("recalled", "facts", "attached", "marks")
_LIVE = (
    "chatkeep_reports r JOIN chatkeep_messages m ON m.address = r.address "
    "WHERE r.address BETWEEN ? AND ? AND m.live = 1"
)


def checksum(summary: str) -> int:
    return len(summary) << 32 | zlib.crc32(summary.encode())


def add(
    db: Database, thread: Thread, report: Mapping[str, Any], summary: str, before: Mapping[str, Any]
) -> None:
    """For the thread's head. `summary` is the one that the turn has read. Then save the thread."""
    if "listed_at" in before and all(
        _dumps(report.get(k)) == _dumps(before.get(k)) for k in _SHARED
    ):
        own = {key: value for key, value in report.items() if key not in _SHARED}
        report = own | {"listed_at": before["listed_at"]}
    if report.get("summary") == checksum(summary) != thread.sent_summary:
        thread.sent_summary = checksum(summary)
        sql = "INSERT INTO chatkeep_summaries VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        db.add(sql, thread.id, thread.sent_summary, summary)
    db.add(
        "INSERT INTO chatkeep_reports VALUES (?, ?) ON CONFLICT DO NOTHING",
        *(thread.address(thread.head), _dumps(report)),
    )


def _dumps(value: object) -> str:
    return to_json(value).decode()


def _whole(db: Database, rows: list[Row]) -> Iterator[dict[str, Any]]:
    """If the report with the lists has been forgotten, they are empty."""
    for address, stored in rows:
        report = {"listed_at": address % THREAD_SPAN} | from_json(stored)
        if "recalled" not in report:
            sql = "SELECT report FROM chatkeep_reports WHERE address = ?"
            listed = from_json(
                db.value(sql, address - address % THREAD_SPAN + report["listed_at"]) or "{}"
            )
            report |= {"recalled": []} | {key: listed[key] for key in _SHARED if key in listed}
        yield report


def carry_over(db: Database, pairs: list[tuple[Stored, Stored]]) -> None:
    """To replies that were stored again, because a message before them was edited."""
    for old, new in pairs:
        if new.role != "user" and old.text == new.text:
            sql = "INSERT INTO chatkeep_reports SELECT ?, report FROM chatkeep_reports"
            db.rows(f"{sql} WHERE address = ?", new.address, old.address)


def recent(db: Database, thread: Thread, count: int = _RECENT) -> Iterator[dict[str, Any]]:
    """On the live branch, the newest first."""
    sql = f"SELECT r.address, r.report FROM {_LIVE} ORDER BY r.address DESC LIMIT ?"
    return _whole(db, db.rows(sql, thread.address(0), thread.address(thread.head), count))


def latest(db: Database, thread: Thread) -> dict[str, Any] | None:
    return next(recent(db, thread, 1), None)


def at(db: Database, *addresses: int) -> dict[str, Any] | None:
    """The last of those at these addresses."""
    sql = "SELECT address, report FROM chatkeep_reports WHERE address IN LIST(?)"
    rows = db.rows(f"{sql} ORDER BY address DESC LIMIT 1", list(addresses)) if addresses else []
    return next(_whole(db, rows), None)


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
