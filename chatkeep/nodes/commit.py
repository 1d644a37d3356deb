"""Makes the turn count.

It settles what is archived and what leaves the window. The graph then writes that together with
the checkpoint, in one transaction, so that a turn is never in one and not in the other.
"""

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.memory_tool import search_memory
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.turn import Outcome, Turn
from chatkeep.request.window import overflow

_MOST_TURNS = 1000  # Turns that a filter hides cost no tokens, but they do take time.
_QUOTES_NOT_KEPT = "(Quotations from earlier messages. They are not stored twice.)"


def commit(state: State, turn: Turn, config: RunnableConfig) -> Update:
    shares, past = turn.agent.shares, turn.past(state)
    summarized = [t for t in overflow(past, shares.kept) if t.last <= state.get("summarized", 0)]
    # While summaries fail, the window still has a bound. They catch up from the archive.
    leaving = max(summarized, overflow(past, shares.total), past[:-_MOST_TURNS], key=len)
    if turn.history_refused:  # Then the conversation can go on from this turn.
        leaving = past
    # A copy of another message would outlive the forgetting of the original.
    blanked = {m.id: _blank(m) for m in turn.current(state) if _is_memory_search(m)}
    request = state.get("request")
    turn.outcome = Outcome(
        [blanked.get(message.id, message) for message in state["messages"]],
        state.get("learned") or [],
        request.report if request else None,
    )
    removals = [RemoveMessage(str(message.id)) for old in leaving for message in old.stored]
    return {"messages": [*removals, *blanked.values()], "fields": None, "learned": None}


def _is_memory_search(message: BaseMessage) -> bool:
    return message.type == "tool" and message.name == search_memory.name


def _blank(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"content": _QUOTES_NOT_KEPT})
