"""`Memory.search`: the messages that themselves match, however many."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from itertools import islice

from chatkeep.search.index import Place
from chatkeep.search.lookup import DEPTH, Lookup
from chatkeep.search.periods import Period
from chatkeep.search.query import Query, query_for
from chatkeep.search.ranking import rough_scores, top
from chatkeep.search.terms import comparable
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored, Thread

_PAGE = 200
_EVERYTHING = 1 << 40


def find(
    db: Database,
    thread: Thread | None,
    text: str,
    alone: bool,
    limit: int,
    meaning: Mapping[Place, float],
    within: Period | None,
    today: date,
    day_of: Callable[[str], str],
) -> list[Stored]:
    """Best first: in the thread's scope, in the thread `alone`, or without one everywhere."""

    def first(rows: Iterator[Stored]) -> list[Stored]:
        dated = (row for row in rows if not within or within.holds(day_of(row.created_at)))
        return list(islice(dated, limit))

    if not (query := query_for(text, today=today, literal=True)):
        return first(_scan(db, thread, text, alone)) if within or text.strip() else []
    if thread and alone:
        meaning = {p: m for p, m in meaning.items() if p[0] // THREAD_SPAN == thread.id}
    lookup = Lookup(db, thread, alone, within=within)
    found = first(_matching(db, query, lookup, max(DEPTH, 6 * limit), meaning))
    if len(found) < limit and lookup.was_cut_short:
        return first(_matching(db, query, lookup, _EVERYTHING, meaning))
    return found


def _matching(
    db: Database,
    query: Query,
    lookup: Lookup,
    depth: int,
    meaning: Mapping[Place, float],
) -> Iterator[Stored]:
    matches = lookup.find(query, depth)
    scores = rough_scores(query, matches, meaning)
    addresses = list(dict.fromkeys(address for address, _ in top(scores, scores, len(scores))))
    for start in range(0, len(addresses), _PAGE):
        rows = archive.load(db, page := addresses[start : start + _PAGE])
        yield from (rows[a] for a in page if a in rows and rows[a].live)


def _scan(db: Database, within: Thread | None, text: str, alone: bool) -> Iterator[Stored]:
    """The index lacks very common words and punctuation, so those are looked for by reading."""
    wanted = comparable(text)
    pattern = re.compile(wanted and rf"(?<![a-z\d]){re.escape(wanted)}(?![a-z\d])")
    user_id = within.user_id if within else None
    for thread in [within] if within and alone else threads.page(db, user_id):
        rows = archive.read(db, archive.live(thread))
        yield from (row for row in rows if pattern.search(comparable(row.described)))
