"""Finds the facts, and the older passages that bear on this input. It calls no chat model."""

from langchain_core.runnables import RunnableConfig

from chatkeep.memory import facts
from chatkeep.messages import readable
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.turn import Turn
from chatkeep.request.builder import Recalled
from chatkeep.request.window import total
from chatkeep.search import ranking
from chatkeep.search.index import Place
from chatkeep.steps import Steps, blocking

_EMBEDDED_CHARACTERS = 2000
_TOKENS_PER_CANDIDATE = 14  # Fewer than an excerpt takes, so that there is some choice.


def recall(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    if not turn.thread.scope:
        return {"recalled": Recalled()}
    shown = _surely_shown(state, turn)
    has_facts = turn.thread.user_id is not None or bool(state.get("extracted"))
    if shown is None and not has_facts:
        return {"recalled": Recalled()}
    text = readable(turn.said(state).content)
    previous = [m.text for past in turn.past(state)[-1:] for m in past.shown]
    query = {} if ranking.asks_nothing(text) else ranking.query_for(text, "\n".join(previous)[:500])
    by_meaning: list[Place] = []
    if query and shown is not None and (vectors := turn.agent.memory.vectors):
        by_meaning = yield from vectors.nearest(turn.thread, text[-_EMBEDDED_CHARACTERS:])
    return {"recalled": (yield from blocking(_look_up, turn, query, shown, by_meaning))}


def _surely_shown(state: State, turn: Turn) -> range | None:
    """The addresses that the request will hold anyway. None if there is nothing else to find."""
    agent, past, thread = turn.agent, turn.past(state), turn.thread
    shares, counter = agent.shares, agent.gauge.counter
    room = shares.total - shares.recall - shares.facts - turn.standing_tokens(state)
    room -= counter.messages(turn.current(state))
    sure = turn.presenter.newest_that_fit(past, room)
    # A tool's result may have been cut, so its turn is searched like an older one.
    cut = max((t.last for t in sure if any(m.type == "tool" for m in t.stored)), default=0)
    everything = not (cut or state.get("before") or thread.user_id) and total(past) <= room
    if everything or not shares.recall:
        return None
    first = max(sure[0].first, cut + 1) if sure else thread.last_seq + 1
    return range(thread.address(first), thread.span[1])


def _look_up(
    turn: Turn, query: dict[str, float], shown: range | None, by_meaning: list[Place]
) -> Recalled:
    excerpts = []
    if query and shown is not None:
        excerpts = ranking.rank(
            turn.db,
            turn.branch,
            query,
            shown=shown,
            by_meaning=by_meaning,
            allowed=turn.agent.allowed,
            limit=max(20, turn.agent.shares.recall // _TOKENS_PER_CANDIDATE),
        )
    return Recalled(facts.current(turn.db, turn.branch), excerpts, query)
