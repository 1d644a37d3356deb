"""An optional tool, with which the model searches its own memory."""

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

from chatkeep.request import quoting
from chatkeep.turn.current_turn import turn_of
from chatkeep.turn.recall import excerpts


@tool
def search_memory(query: str, config: RunnableConfig) -> str:
    """Search earlier conversations with this user. Give a few keywords or a date."""
    base = turn_of(config).base  # The scope is the run's, so the model cannot choose another.
    if not (found := excerpts(base, query, 12)):
        return "Nothing was found."
    return quoting.quotation(quoting.in_order(found), base.presenter.clock.today)
