"""Finding the facts, and the older passages that bear on an input. No chat model is called."""

from typing import TYPE_CHECKING

from langchain_core.messages import BaseMessage

from chatkeep.memory import facts
from chatkeep.messages import last_input, readable
from chatkeep.request.builder import Recalled
from chatkeep.request.prompt import Frame
from chatkeep.request.window import PastTurn, total
from chatkeep.search import ranking

if TYPE_CHECKING:
    from chatkeep.memory.turn import Turn

_EMBEDDED_CHARACTERS = 2000
_TOKENS_PER_CANDIDATE = 14  # Fewer than an excerpt takes, so that there is some choice.


def recall(turn: "Turn", conversation: list[BaseMessage], frame: Frame) -> Recalled:
    db, thread = turn.memory.db, turn.thread
    if not thread.scope:
        return Recalled()
    past, current = turn.split(conversation)
    shown = _surely_shown(turn, past, current, frame)
    if shown is None and thread.user_id is None and not turn.notes["extracted"]:
        return Recalled()
    text = readable(last_input(current).content)
    previous = "\n".join(message.text for last in past[-1:] for message in last.shown)
    query = {} if ranking.asks_nothing(text) else ranking.query_for(text, previous[:500])
    excerpts = []
    if query and shown is not None:
        vectors = turn.memory.vectors
        excerpts = ranking.rank(
            db,
            turn.branch,
            query,
            shown=shown,
            by_meaning=vectors.nearest(thread, text[-_EMBEDDED_CHARACTERS:]) if vectors else (),
            allowed=turn.settings.visible_rows,
            limit=max(20, turn.shares.recall // _TOKENS_PER_CANDIDATE),
        )
    return Recalled(facts.current(db, turn.branch), excerpts, query)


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
