"""Finding the facts, and the older passages that bear on an input. No chat model is called."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import cast

from langchain_core.messages import BaseMessage

from chatkeep.facts import table as fact_table
from chatkeep.messages import last_input, readable
from chatkeep.request.attachments import Carried, Recalled
from chatkeep.request.layout import NO_REPORT, Marks, Report
from chatkeep.request.prompt import Frame
from chatkeep.request.quoting import reading_in
from chatkeep.request.window import ShownTurn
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
from chatkeep.storage import archive, reports, threads
from chatkeep.turn import reading
from chatkeep.turn.base import Base
from chatkeep.turn.quotable import as_quoted, still_quotable

_TOKENS_PER_CANDIDATE = 10  # Fewer than an excerpt takes, so that there is some choice.
_GLANCE_DEPTH = 240
_LAST_MESSAGES = 12
_READ_AGAIN = 8
_REPORTED_TURNS = 8  # Messages that were appended since the last turn have no report.


def recall(base: Base, conversation: list[BaseMessage], frame: Frame) -> Recalled:
    if not base.thread.scope or base.settings.whole_history:
        return Recalled()
    past, current = base.split(conversation)
    text = readable(last_input(current).content)
    known, ahead = (
        refreshed(base, Recalled(carried=base.carried), _last_report(base, past)),
        _ahead(base, current),
    )
    shown = _surely_shown(base, past, current, frame, ahead, known.last_report)
    query, found, allowance = Query(), list[Excerpt](), 0
    if (known.facts or shown is not None) and (need := need_of(text)) is not Need.NONE:
        previous = "\n".join(message.text for last in past[-1:] for message in last.said.messages)
        query = query_for(text, previous[:500], base.presenter.clock.today, speakers(base))
        if shown is not None:
            found, allowance = _within_need(base, query, need, shown, ahead)
    readings = _read_again(base, past)
    return replace(known, excerpts=found, query=query.terms, allowance=allowance, readings=readings)


def _read_again(base: Base, past: list[ShownTurn]) -> dict[str | None, str]:
    """What `read_memory` gave in the last few turns, which is stored only as a reference."""
    results = (message for turn in past if turn.steps for message in turn.stored)
    asked = [(message.id, found) for message in results if (found := reading_in(message))]
    texts = {uid: reading.read(base, *found, [], None) for uid, found in asked[-_READ_AGAIN:]}
    return {uid: text for uid, text in texts.items() if text}


def refreshed(base: Base, recalled: Recalled, last_report: Report | None) -> Recalled:
    """The facts as they stand now, and what may still be quoted of the last request's passages."""
    now = base.presenter.clock.now.timestamp()
    standing = fact_table.standing(base.db, base.branch, now) if base.thread.scope else []
    rows = fact_table.distinct(standing)
    facts = {
        row.id: replace(row.fact, created_at=base.presenter.clock.day(row.fact.created_at))
        for row in rows
        if base.settings.facts is not False or not row.address
    }
    passages = last_report["recalled"] if last_report else []
    carried = still_quotable(base, passages, recalled.carried) if passages else Carried()
    return replace(recalled, facts=facts, last_report=last_report, carried=carried)


def _last_report(base: Base, past: list[ShownTurn]) -> Report | None:
    """Once something has been erased, a reference may no longer mean what it did."""
    report = reports.at(
        base.db, *(base.thread.address(turn.last) for turn in past[-_REPORTED_TURNS:])
    )
    if report and report.get("erasures") != base.thread.erasures:
        return NO_REPORT
    return cast(Report | None, report)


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
    return as_quoted(base, found), allowance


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
    return as_quoted(base, ranker(base, query, matches, ahead, ahead).best(10 * count))[:count]


def _end_of_last_thread(base: Base) -> list[Excerpt]:
    """The opening passage of each of its last messages, newest first."""
    db, clause = base.db, "WHERE t.scope = ? AND t.id != ? AND t.head > 0"
    order = "ORDER BY t.recency DESC LIMIT 1"
    latest = threads.select(db, f"{clause} {order}", base.thread.scope, base.thread.id)
    rows = [row for thread in latest for row in archive.newest(db, thread, _LAST_MESSAGES)]
    said = [row for row in base.settings.visible_rows(rows) if row.fields["type"] != "tool"]
    return [Excerpt(row, *spans(row.text)[0], row.day) for row in reversed(said) if row.text]


def _surely_shown(
    base: Base,
    past: list[ShownTurn],
    current: list[BaseMessage],
    frame: Frame,
    ahead: range,
    last_report: Report | None,
) -> range | None:
    """The addresses that the request will hold anyway. None if there is nothing else to find."""
    thread, shares, counter = base.thread, base.shares, base.presenter.counter
    room = shares.total - shares.recall - shares.facts - (frame.chain_tokens or 0)
    room -= counter.messages([*frame.before, *chain(*base.instructions), *current])
    room -= counter.text(frame.tools) + min(counter.text(base.notes["summary"]), shares.summary)
    marks = Marks._make(last_report.get("marks", Marks())) if last_report else Marks()
    sure: list[ShownTurn] = []
    for turn in reversed(past):
        room -= turn.tokens
        # A tool's result may have been cut, so its turn is searched like an older one.
        if room < 0 or turn.steps or turn.position < marks.first + bool(marks.oldest_limit):
            break
        sure.append(turn)
    has_more = len(sure) < len(past) or base.window.before or thread.user_id or not thread.id
    if not (has_more and shares.recall):
        return None
    return range(thread.address(sure[-1].first) if sure else ahead.start, thread.span[1])
