"""Finding the facts, and the older passages that bear on an input. No chat model is called."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from chatkeep.turn.turn import Turn

_TOKENS_PER_CANDIDATE = 10  # Fewer than an excerpt takes, so that there is some choice.
_GLANCE_DEPTH = 240
_LAST_MESSAGES = 12


def recall(turn: "Turn", conversation: list[BaseMessage], frame: Frame) -> Recalled:
    db, thread = turn.memory.db, turn.thread
    if not thread.scope:
        thread.settled_at = 0
        return Recalled()
    past, current = turn.split(conversation)
    text = readable(last_input(current).content)
    rows, ahead = fact_table.standing(db, turn.branch), _ahead(turn, current)
    shown = _surely_shown(turn, past, current, frame, ahead)
    query, found, allowance = Query(), list[Excerpt](), 0
    if (rows or shown is not None) and (need := need_of(text)) is not Need.NONE:
        previous = "\n".join(message.text for last in past[-1:] for message in last.shown)
        query = query_for(text, previous[:500], turn.clock.today, speakers(turn))
        if shown is not None:
            found, allowance = _within_need(turn, query, need, shown, ahead)

    if thread.settled_at != turn.notes["summarized"]:  # The system message is changing anyway.
        thread.settled_facts = max((row.id for row in rows), default=0)
        thread.settled_at = turn.notes["summarized"]
    rows = [
        row
        for row in fact_table.distinct(rows)
        if turn.settings.facts is not False or not row.address
    ]
    known = [replace(row.fact, created_at=turn.clock.day(row.fact.created_at)) for row in rows]
    settled = sum(row.id <= thread.settled_facts for row in rows)
    ids = {fact: row.id for fact, row in zip(known, rows, strict=True)}
    return Recalled(known, found, query.terms, settled, allowance, ids)


def _ahead(turn: "Turn", current: list[BaseMessage]) -> range:
    """The stored addresses from this turn's start on. It has some if it replaces an earlier one.

    Recall skips them: as a perfect match, the question itself would make all others look weak.
    """
    stored = turn.window.positions.get(str(current[0].id)) if current else None
    first, thread = stored or turn.branch.head + 1, turn.thread
    return range(thread.address(first), thread.address(thread.last_seq + 1))


def _within_need(
    turn: "Turn", query: Query, need: Need, shown: range, ahead: range
) -> tuple[list[Excerpt], int]:
    """The excerpts, and the most tokens that they may take."""
    lookup, allowance = Lookup(turn.memory.db, turn.thread, skipped=ahead), turn.shares.recall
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
    found = ranker(turn, query, matches, shown, ahead).best(count)
    if asks_for_last_time(query.text):
        found = [*_end_of_last_thread(turn), *found]
    return _as_quoted(turn, found), allowance


def speakers(turn: "Turn") -> set[str]:
    return {m.name for m in turn.window.messages if m.name and m.type != "tool"}


def ranker(
    turn: "Turn",
    query: Query,
    matches: Mapping[str, Matches],
    shown: range,
    skipped: range = range(0),
) -> Ranker:
    vectors = turn.memory.vectors
    meaning = vectors.nearest(turn.thread, query.text, skipped=skipped) if vectors else {}
    allowed = turn.settings.visible_rows
    return Ranker(turn.memory.db, turn.branch, query, matches, meaning, shown, allowed)


def excerpts(turn: "Turn", text: str, count: int) -> list[Excerpt]:
    query = query_for(text, "", turn.clock.today, speakers(turn))
    last = [] if turn.rewound_to is None else turn.window.messages[-1:]
    ahead = _ahead(turn, [message for message in last if message.type == "human"])
    matches = Lookup(turn.memory.db, turn.thread, skipped=ahead).find(query)
    return _as_quoted(turn, ranker(turn, query, matches, ahead, ahead).best(10 * count))[:count]


def _end_of_last_thread(turn: "Turn") -> list[Excerpt]:
    """The opening passage of each of its last messages, newest first."""
    db, clause = turn.memory.db, "WHERE t.scope = ? AND t.id != ? AND t.head > 0"
    order = "ORDER BY t.recency DESC LIMIT 1"
    latest = threads.select(db, f"{clause} {order}", turn.thread.scope, turn.thread.id)
    rows = [row for thread in latest for row in archive.newest(db, thread, _LAST_MESSAGES)]
    said = [row for row in turn.settings.visible_rows(rows) if row.fields["type"] != "tool"]
    return [Excerpt(row, *spans(row.text)[0], row.day) for row in reversed(said) if row.text]


def _as_quoted(turn: "Turn", found: list[Excerpt]) -> list[Excerpt]:
    """Those that the model may see, each with its day and any correction."""
    db, scope, clock = turn.memory.db, turn.thread.scope, turn.clock
    if not found:
        return []
    turns, values = fact_table.muted(db, scope)
    found = [e for e in found if not (turns and _is_muted(e, turns, values))]
    ended = fact_table.corrections(db, scope, [excerpt.source.address for excerpt in found])

    def annotated(excerpt: Excerpt) -> Excerpt:
        source, note = excerpt.source, ""
        for time, words in dict.fromkeys(ended.get(source.address, ())):
            note += f' [Outdated. On {clock.day(time)}: "{words}"]'
        elsewhere = source.address // THREAD_SPAN != turn.thread.id
        day = clock.day(source.created_at)
        return Excerpt(source, excerpt.start, excerpt.end, day, note, elsewhere)

    return list(map(annotated, found))


def _is_muted(excerpt: Excerpt, turns: set[int], values: list[str]) -> bool:
    source, text = excerpt.source, comparable(excerpt.text)
    return source.address - source.seq + source.turn in turns or any(v in text for v in values)


def _surely_shown(
    turn: "Turn", past: list[PastTurn], current: list[BaseMessage], frame: Frame, ahead: range
) -> range | None:
    """The addresses that the request will hold anyway. None if there is nothing else to find."""
    thread, shares, counter = turn.thread, turn.shares, turn.counter
    room = (
        shares.total - shares.tool_loop - shares.recall - shares.facts - (frame.chain_tokens or 0)
    )
    room -= counter.messages([*frame.before, *current]) + counter.text(frame.tools)
    room -= min(counter.text(turn.notes["summary"]), shares.summary)
    sure = turn.presenter.newest_that_fit(past, room)
    # A tool's result may have been cut, so its turn is searched like an older one.
    cut = max((t.last for t in sure if t.has_results), default=0)
    everything = (
        not (cut or turn.window.before or thread.user_id or not thread.id) and total(past) <= room
    )
    if everything or not shares.recall:
        return None
    first = thread.address(max(sure[0].first, cut + 1)) if sure else ahead.start
    return range(first, thread.span[1])
