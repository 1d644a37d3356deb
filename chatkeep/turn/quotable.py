"""What a model may be shown of stored messages: nothing hidden, and corrections beside the rest."""

from chatkeep.facts import table as fact_table
from chatkeep.request.attachments import Carried
from chatkeep.request.layout import Passage
from chatkeep.search.ranking import Excerpt
from chatkeep.search.terms import comparable
from chatkeep.storage import archive
from chatkeep.storage.records import THREAD_SPAN, Stored
from chatkeep.turn.base import Base


def as_quoted(base: Base, found: list[Excerpt]) -> list[Excerpt]:
    """Those that the model may see, each with its day and any correction."""
    db, scope, clock = base.db, base.thread.scope, base.presenter.clock
    if not found:
        return []
    turns, values = fact_table.muted(db, scope)
    found = [e for e in found if not (turns and _is_muted(e, turns, values))]
    ended = fact_table.corrections(db, scope, [excerpt.source.address for excerpt in found])

    def annotated(excerpt: Excerpt) -> Excerpt:
        source, note = excerpt.source, ""
        for time, words in dict.fromkeys(ended.get(source.address, ())):
            note += f' [Outdated. On {clock.day(time)}: "{words}"]'
        elsewhere = source.address // THREAD_SPAN != base.thread.id
        day = clock.day(source.created_at)
        return Excerpt(source, excerpt.start, excerpt.end, day, note, elsewhere)

    return list(map(annotated, found))


def still_quotable(base: Base, passages: list[Passage], known: Carried) -> Carried:
    """`known` is the last answer. It holds if a glance shows that nothing under it has changed."""
    db, scope, addresses = base.db, base.thread.scope, sorted({at for at, _, _ in passages})
    standing = None
    if not (base.is_rewound or base.settings.message_filter):
        changes = fact_table.corrections(db, scope, addresses), fact_table.muted(db, scope)
        standing = passages, archive.live_among(db, addresses), changes, base.presenter.clock.zone
        if standing == known.standing:
            return known
    live = [r for r in archive.load(db, addresses).values() if base.branch.holds(r.address, r.live)]
    rows = {row.address: row for row in base.settings.visible_rows(live)}
    excerpts = [Excerpt(rows[at], start, end, "") for at, start, end in passages if at in rows]
    return Carried(
        {(e.source.address, e.start, e.end): e for e in as_quoted(base, excerpts)}, standing
    )


def _is_muted(excerpt: Excerpt, turns: set[int], values: list[str]) -> bool:
    source, text = excerpt.source, comparable(excerpt.text)
    return source.address - source.seq + source.turn in turns or any(v in text for v in values)


def is_muted(base: Base, row: Stored) -> bool:
    return not as_quoted(base, [Excerpt(row, 0, len(row.described), "")])
