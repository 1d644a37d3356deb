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
from chatkeep.request.window import ShownTurn
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.features import text_scores
from chatkeep.search.index import Place
from chatkeep.search.lookup import Lookup, Matches
from chatkeep.search.need import (
    GLANCES,
    HINT_TOKENS,
    Need,
    asks_for_last_time,
    changes_subject,
    could_earn,
    earned_share,
    has_rare_word,
    is_beyond_chance,
    need_of,
)
from chatkeep.search.passages import spans
from chatkeep.search.query import Query, edges, query_for
from chatkeep.search.ranking import Ranker
from chatkeep.search.terms import only_acknowledges
from chatkeep.storage import archive, reports, threads
from chatkeep.storage.records import THREAD_SPAN, Stored
from chatkeep.turn.base import Base
from chatkeep.turn.quotable import as_quoted, still_quotable

_TOKENS_PER_CANDIDATE = 10  # Fewer than an excerpt takes, so that there is some choice.
_GLANCE_DEPTH = 240
_LAST_MESSAGES = 12
_REPORTED_TURNS = 8  # Messages that were appended since the last turn have no report.


def recall(base: Base, conversation: list[BaseMessage], frame: Frame) -> Recalled:
    if not base.thread.scope or base.settings.whole_history:
        return Recalled()
    past, current = base.split(conversation)
    text = readable(last_input(current).content)
    known, ahead = (
        refreshed(base, Recalled(carried=base.carried), _last_report(base, past)),
        ahead_of(base, current),
    )
    shown = _surely_shown(base, past, current, frame, ahead, known.last_report)
    query, found, allowance = Query(), list[Excerpt](), 0
    if (known.facts or shown is not None) and (need := need_of(text)) is not Need.NONE:
        previous = "\n".join(message.text for last in past[-1:] for message in last.said.messages)
        query = query_for(text, previous[:500], base.presenter.clock.today, speakers(base))
        if shown is not None:
            need = Need.FULL if _opens_thread(base, past) else need
            recent = "\n".join(edges(m.text) for turn in past[-2:] for m in turn.said.messages)
            found, allowance = _within_need(base, query, need, shown, ahead, recent)
    return replace(known, excerpts=found, query=query.terms, allowance=allowance)


def _opens_thread(base: Base, past: list[ShownTurn]) -> bool:
    """Whether the user has said no more than hello. People resume work with statements."""
    said = (message.text for turn in past for message in turn.stored if message.type == "human")
    return not base.window.before and all(map(only_acknowledges, said))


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


def ahead_of(base: Base, current: list[BaseMessage]) -> range:
    """The stored addresses from this turn's start on. It has some if it replaces an earlier one.

    Recall skips them: as a perfect match, the question itself would make all others look weak.
    """
    stored = base.window.positions.get(str(current[0].id)) if current else None
    first, thread = stored or base.branch.head + 1, base.thread
    return range(thread.address(first), thread.address(thread.last_seq + 1))


def _within_need(
    base: Base, query: Query, need: Need, shown: range, ahead: range, recent: str
) -> tuple[list[Excerpt], int]:
    """The excerpts, and the most tokens that they may take."""
    lookup, allowance = Lookup(base.db, base.thread, skipped=ahead), base.shares.recall
    has_other_threads = lookup.passages > base.thread.passages
    is_new = need is not Need.FULL and has_other_threads and changes_subject(query, recent)
    meaning = meaning_of(base, query.text, ahead)
    striking = any(address not in shown for address, _ in getattr(meaning, "striking", ()))
    if need is Need.UNSURE and not (is_new or striking):
        promising = partial(could_earn, query, lookup, shown)
        matches = lookup.find(query, _GLANCE_DEPTH, False, promising) if query else {}
    else:
        matches = lookup.find(query) if query else {}
    if need is not Need.FULL:
        scores = {p: s for p, s in text_scores(matches, query).items() if p[0] not in shown}
        best = max(scores, key=scores.__getitem__, default=None)
        share = best and earned_share(query, lookup, matches, best, shown)
        is_elsewhere = is_new and best and best[0] // THREAD_SPAN != base.thread.id
        if best and is_elsewhere and is_beyond_chance(query, lookup, matches, best):
            pass  # It opens a subject, as a thread's first message does.
        elif share is not None or need is Need.SOME or striking:
            least, most = GLANCES[need]
            allowance = min(allowance, least + int((most - least) * (share or 0)))
        elif has_rare_word(query, lookup, matches, shown):
            allowance = min(allowance, HINT_TOKENS)
        else:
            return [], 0
    count = max(20, allowance // _TOKENS_PER_CANDIDATE)
    found = ranker(base, query, matches, shown, meaning).best(count)
    if asks_for_last_time(query.text):
        found = [*_end_of_last_thread(base), *found]
    return as_quoted(base, found), allowance


def speakers(base: Base) -> set[str]:
    """A new thread has those of the one before."""
    if not base.window.messages and base.thread.scope:
        rows = _last_thread(base)
        return {row.speaker for row in rows if row.fields.get("name") and row.role != "tool"}
    return {m.name for m in base.window.messages if m.name and m.type != "tool"}


def meaning_of(base: Base, text: str, skipped: range) -> Mapping[Place, float]:
    vectors = base.vectors if text.strip() else None
    return vectors.nearest(base.thread, text, skipped=skipped) if vectors else {}


def ranker(
    base: Base,
    query: Query,
    matches: Mapping[str, Matches],
    shown: range,
    meaning: Mapping[Place, float],
) -> Ranker:
    allowed, day_of = base.settings.visible_rows, base.presenter.clock.day
    tokens = base.presenter.counter.text
    return Ranker(base.db, base.branch, query, matches, tokens, meaning, shown, allowed, day_of)


def _last_thread(base: Base) -> list[Stored]:
    """Its last messages."""
    db, clause = base.db, "WHERE t.scope = ? AND t.id != ? AND t.head > 0"
    order = "ORDER BY t.recency DESC LIMIT 1"
    latest = threads.select(db, f"{clause} {order}", base.thread.scope, base.thread.id)
    return [row for thread in latest for row in archive.newest(db, thread, _LAST_MESSAGES)]


def _end_of_last_thread(base: Base) -> list[Excerpt]:
    """The opening passage of each of its last messages, newest first."""
    said = [row for row in base.settings.visible_rows(_last_thread(base)) if row.role != "tool"]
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
