"""A reply's request, part by part. What has since been forgotten is left out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chatkeep.facts import table as fact_table
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.secrets import without_secrets
from chatkeep.storage import archive, reports, threads, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Fact, Thread


@dataclass(frozen=True)
class Quotation:
    text: str
    speaker: str
    created_at: str
    thread_id: str
    message_id: str


@dataclass(frozen=True)
class Explanation:
    budget: int
    tokens: int  # By chatkeep's counter; the sum of `parts`.
    parts: dict[str, int]  # In the order of the request.
    recent_messages: int
    facts_sent: int
    recalled: list[Quotation]
    left_out: dict[str, int]
    reported_tokens: int | None = None  # By the provider.
    cached_tokens: int | None = None
    summary: str = ""
    facts: list[Fact] = field(default_factory=list)
    compacted: bool = False  # It was laid out afresh, and did not just add to the one before.


def explain(db: Database, thread: Thread, message_id: str | None) -> Explanation | None:
    if message_id is None:
        report = reports.latest(db, thread)
    else:
        row = tree.located(db, thread, message_id)
        last = tree.end_of_turn(db, thread, row)
        report = reports.at(db, row.address) or reports.at(db, last.address)
    if report is None:
        return None
    return from_report(db, thread, report, reports.summary(db, thread, report.get("summary", 0)))


def from_report(
    db: Database, thread: Thread, report: Mapping[str, Any], summary: str
) -> Explanation:
    rows = archive.load(db, [address for address, _, _ in report["recalled"]])
    names = threads.names(db, [address // THREAD_SPAN for address in rows])
    excerpts = [
        Excerpt(rows[address], start, end, "", elsewhere=address // THREAD_SPAN != thread.id)
        for address, start, end in report["recalled"]
        if address in rows and address // THREAD_SPAN in names
    ]
    recalled = [
        Quotation(e.text, row.speaker, row.created_at, names[row.address // THREAD_SPAN], row.uid)
        for e in without_secrets(db, thread.scope, excerpts)
        for row in [e.source]
    ]
    sent = fact_table.select(
        db, thread.scope, "f.id IN LIST(?) ORDER BY f.id", report.get("facts", [])
    )
    found: dict[str, Any] = {
        "recalled": recalled,
        "facts": [row.fact for row in sent],
        "summary": summary,
    }
    shown = {name: value for name, value in report.items() if name in Explanation.__annotations__}
    return Explanation(tokens=sum(report["parts"].values()), **shown | found)
