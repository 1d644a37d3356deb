"""Finding the facts, and the older passages that bear on an input. No chat model is called."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

from langchain_core.messages import BaseMessage

from chatkeep.facts import table as fact_table
from chatkeep.messages import last_input, readable
from chatkeep.request.builder import Recalled
from chatkeep.request.prompt import Frame
from chatkeep.request.window import PastTurn, total
from chatkeep.search.features import text_scores
from chatkeep.search.lookup import Lookup, Matches
from chatkeep.search.need import (
    GLANCE_TOKENS,
    Need,
    asks_for_last_time,
    could_earn,
    earned_share,
    need_of,
)
from chatkeep.search.passages import spans
from chatkeep.search.query import Query, query_for
from chatkeep.search.ranking import Excerpt, Ranker
from chatkeep.search.terms import comparable
from chatkeep.storage import archive, threads
from chatkeep.storage.records import THREAD_SPAN
from chatkeep.turn.base import Base

_TOKENS_PER_CANDIDATE = 10  # Fewer than an excerpt takes, so that there is some choice.
_GLANCE_DEPTH = 240
_LAST_MESSAGES = 12


def recall(base: Base, conversation: list[BaseMessage], frame: Frame) -> Recalled:
    db, thread = base.db, base.thread
    if not thread.scope or base.settings.whole_history:
        return Recalled(settling=(0, 0))
    past, current = base.split(conversation)
    text = readable(last_input(current).content)
    rows, ahead = fact_table.standing(db, base.branch), _ahead(base, current)
    shown = _surely_shown(base, past, current, frame, ahead)
    query, found, allowance = Query(), list[Excerpt](), 0
    if (rows or shown is not None) and (need := need_of(text)) is not Need.NONE:
        previous = "\n".join(message.text for last in past[-1:] for message in last.shown)
        query = query_for(text, previous[:500], base.presenter.clock.today, speakers(base))
        if shown is not None:
            found, allowance = _within_need(base, query, need, shown, ahead)

    settling = thread.settled_at, thread.settled_facts
    if thread.settled_at != base.notes["summarized"]:  # The system message is changing anyway.
        settling = base.notes["summarized"], max((row.id for row in rows), default=0)
    rows = [
        row
        for row in fact_table.distinct(rows)
        if base.settings.facts is not False or not row.address
    ]
    known = [
        replace(row.fact, created_at=base.presenter.clock.day(row.fact.created_at)) for row in rows
    ]
    settled = sum(row.id <= settling[1] for row in rows)
    ids = {fact: row.id for fact, row in zip(known, rows, strict=True)}
    return Recalled(known, found, query.terms, settled, allowance, ids, settling)


def _ahead(base: Base, current: list[BaseMessage]) -> range:
    """The stored addresses from this turn's start on. It has some if it replaces an earlier one.

    Recall skips them: as a perfect match, the question itself would make all others look weak.
    """
    stored = base.window.positions.get(str(current[0].id)) if current else None
    first, thread = stored or base.branch.head + 1, base.thread
    return range(thread.address(first), thread.address(thread.last_seq + 1))


def _within_need(
    base: Base, query: Query, need: Need, shown: range, ahead: range
) -> tuple[list[Excerpt], int]:
    """The excerpts, and the most tokens that they may take."""
    lookup, allowance = Lookup(base.db, base.thread, skipped=ahead), base.shares.recall
    if need is Need.UNSURE:
        promising = partial(could_earn, query, lookup, shown)
        matches = lookup.find(query, _GLANCE_DEPTH, False, promising) if query else {}
    else:
        matches = lookup.find(query) if query else {}
    if need is not Need.FULL:
        scores = {p: s for p, s in text_scores(matches, query).items() if p[0] not in shown}
        best = max(scores, key=scores.__getitem__, default=None)
        share = best and earned_share(query, lookup, matches, best, shown)
        if share is None and need is Need.UNSURE:
            return [], 0
        glance = min(allowance, GLANCE_TOKENS * (2 if need is Need.SOME else 1))
        allowance = glance + int((allowance - glance) * (share or 0))
    count = max(20, allowance // _TOKENS_PER_CANDIDATE)
    found = ranker(base, query, matches, shown, ahead).best(count)
    if asks_for_last_time(query.text):
        found = [*_end_of_last_thread(base), *found]
    return _as_quoted(base, found), allowance


def speakers(base: Base) -> set[str]:
    return {m.name for m in base.window.messages if m.name and m.type != "tool"}


def ranker(
    base: Base,
    query: Query,
    matches: Mapping[str, Matches],
    shown: range,
    skipped: range = range(0),
) -> Ranker:
    vectors = base.vectors
    meaning = vectors.nearest(base.thread, query.text, skipped=skipped) if vectors else {}
    allowed = base.settings.visible_rows
    return Ranker(base.db, base.branch, query, matches, meaning, shown, allowed)


def excerpts(base: Base, text: str, count: int) -> list[Excerpt]:
    query = query_for(text, "", base.presenter.clock.today, speakers(base))
    last = base.window.messages[-1:] if base.is_rewound else []
    ahead = _ahead(base, [message for message in last if message.type == "human"])
    matches = Lookup(base.db, base.thread, skipped=ahead).find(query)
    return _as_quoted(base, ranker(base, query, matches, ahead, ahead).best(10 * count))[:count]


def _end_of_last_thread(base: Base) -> list[Excerpt]:
    """The opening passage of each of its last messages, newest first."""
    db, clause = base.db, "WHERE t.scope = ? AND t.id != ? AND t.head > 0"
    order = "ORDER BY t.recency DESC LIMIT 1"
    latest = threads.select(db, f"{clause} {order}", base.thread.scope, base.thread.id)
    rows = [row for thread in latest for row in archive.newest(db, thread, _LAST_MESSAGES)]
    said = [row for row in base.settings.visible_rows(rows) if row.fields["type"] != "tool"]
    return [Excerpt(row, *spans(row.text)[0], row.day) for row in reversed(said) if row.text]


def _as_quoted(base: Base, found: list[Excerpt]) -> list[Excerpt]:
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


def _is_muted(excerpt: Excerpt, turns: set[int], values: list[str]) -> bool:
    source, text = excerpt.source, comparable(excerpt.text)
    return source.address - source.seq + source.turn in turns or any(v in text for v in values)


def _surely_shown(
    base: Base, past: list[PastTurn], current: list[BaseMessage], frame: Frame, ahead: range
) -> range | None:
    """The addresses that the request will hold anyway. None if there is nothing else to find."""
    thread, shares, counter = base.thread, base.shares, base.presenter.counter
    room = (
        shares.total - shares.tool_loop - shares.recall - shares.facts - (frame.chain_tokens or 0)
    )
    room -= counter.messages([*frame.before, *chain(*base.instructions), *current]) + counter.text(
        frame.tools
    )
    room -= min(counter.text(base.notes["summary"]), shares.summary)
    sure = base.presenter.newest_that_fit(past, room)
    # A tool's result may have been cut, so its turn is searched like an older one.
    cut = max((t.last for t in sure if t.has_results), default=0)
    everything = (
        not (cut or base.window.before or thread.user_id or not thread.id) and total(past) <= room
    )
    if everything or not shares.recall:
        return None
    first = thread.address(max(sure[0].first, cut + 1)) if sure else ahead.start
    return range(first, thread.span[1])
