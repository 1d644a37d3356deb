"""An optional tool, with which the model searches its own memory."""

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

from chatkeep.memory.recall import excerpts
from chatkeep.memory.surrounding import turn_of
from chatkeep.request import quoting
from chatkeep.search import ranking


@tool
def search_memory(query: str, config: RunnableConfig) -> str:
    """Search earlier conversations with this user. Give a few keywords or a date."""
    turn = turn_of(config)  # The scope comes from the run, so the model cannot choose another.
    found = excerpts(turn, ranking.query_for(query, today=turn.clock.today))
    if not found:
        return "Nothing was found."
    return quoting.quotation(quoting.in_order(found[:12]), turn.clock.today)
