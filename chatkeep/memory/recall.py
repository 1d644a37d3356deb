"""Finding the facts, and the older passages that bear on an input. No chat model is called."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import BaseMessage

from chatkeep.memory import facts
from chatkeep.messages import last_input, readable
from chatkeep.request.builder import Recalled
from chatkeep.request.prompt import Frame
from chatkeep.request.window import PastTurn, total
from chatkeep.search import ranking
from chatkeep.search.ranking import Excerpt
from chatkeep.search.terms import comparable

if TYPE_CHECKING:
    from chatkeep.memory.turn import Turn

_EMBEDDED_CHARACTERS = 2000
_TOKENS_PER_CANDIDATE = 14  # Fewer than an excerpt takes, so that there is some choice.


def recall(turn: "Turn", conversation: list[BaseMessage], frame: Frame) -> Recalled:
    db, thread = turn.memory.db, turn.thread
    if not thread.scope:
        thread.settled_at = 0
        return Recalled()
    past, current = turn.split(conversation)
    shown = _surely_shown(turn, past, current, frame)
    text = readable(last_input(current).content)
    previous = "\n".join(message.text for last in past[-1:] for message in last.shown)
    query = (
        {}
        if ranking.asks_nothing(text)
        else ranking.query_for(text, previous[:500], turn.clock.today)
    )
    found = []
    if query and shown is not None:
        vectors = turn.memory.vectors
        found = excerpts(
            turn,
            query,
            shown=shown,
            by_meaning=vectors.nearest(thread, text[-_EMBEDDED_CHARACTERS:]) if vectors else (),
            limit=max(20, turn.shares.recall // _TOKENS_PER_CANDIDATE),
        )
    rows = facts.standing(db, turn.branch)
    if thread.settled_at != turn.notes["summarized"]:  # The system message is changing anyway.
        thread.settled_facts = max((row.id for row in rows), default=0)
        thread.settled_at = turn.notes["summarized"]
    rows = [
        row for row in facts.distinct(rows) if turn.settings.facts is not False or not row.address
    ]
    known = [replace(row.fact, created_at=turn.clock.day(row.fact.created_at)) for row in rows]
    return Recalled(known, found, query, sum(row.id <= thread.settled_facts for row in rows))


def excerpts(turn: "Turn", query: Mapping[str, float], **options: Any) -> list[Excerpt]:
    """The best passages that the model may see, each with its day and any correction."""
    db, scope, clock = turn.memory.db, turn.thread.scope, turn.clock
    found = ranking.rank(db, turn.branch, query, allowed=turn.settings.visible_rows, **options)
    if not found:
        return []
    turns, values = facts.muted(db, scope)
    found = [e for e in found if not (turns and _is_muted(e, turns, values))]
    ended = facts.corrections(db, scope, [excerpt.source.address for excerpt in found])

    def annotated(excerpt: Excerpt) -> Excerpt:
        changes = dict.fromkeys(ended.get(excerpt.source.address, ()))
        note = "".join(f' [Outdated. On {clock.day(time)}: "{words}"]' for time, words in changes)
        return replace(excerpt, day=clock.day(excerpt.source.created_at), correction=note)

    return [annotated(e) if clock.zone or e.source.address in ended else e for e in found]


def _is_muted(excerpt: Excerpt, turns: set[int], values: list[str]) -> bool:
    source, text = excerpt.source, comparable(excerpt.text)
    return source.address - source.seq + source.turn in turns or any(v in text for v in values)


def _surely_shown(
    turn: "Turn", past: list[PastTurn], current: list[BaseMessage], frame: Frame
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
    cut = max((t.last for t in sure if any(m.type == "tool" for m in t.stored)), default=0)
    everything = not (cut or turn.window.before or thread.user_id) and total(past) <= room
    if everything or not shares.recall:
        return None
    first = max(sure[0].first, cut + 1) if sure else thread.last_seq + 1
    return range(thread.address(first), thread.span[1])
