"""The last request of a thread, part by part.

What is stored is counts and references, never text, so forgetting has nothing to do here.
"""

import json
from dataclasses import dataclass

from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Thread


@dataclass(frozen=True)
class Quotation:
    text: str
    speaker: str
    created_at: str
    thread_id: str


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


def explain(db: Database, thread: Thread) -> Explanation | None:
    stored = db.value("SELECT report FROM chatkeep_threads WHERE id = ?", thread.id)
    if stored is None:
        return None
    report = json.loads(stored)
    rows = archive.load(db, [address for address, _, _ in report["recalled"]])
    names = threads.names(db, [address // THREAD_SPAN for address in rows])
    report["recalled"] = [
        Quotation(row.text[start:end], row.speaker, row.created_at, names[address // THREAD_SPAN])
        for address, start, end in report["recalled"]
        if (row := rows.get(address))
    ]
    return Explanation(tokens=sum(report["parts"].values()), **report)
