"""The tools with which the model reads and searches its own memory."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

from chatkeep.request import quoting
from chatkeep.request.prompt import READ_MEMORY
from chatkeep.turn import reading
from chatkeep.turn.current_turn import turn_of
from chatkeep.turn.recall import excerpts


@tool
def search_memory(query: str, config: RunnableConfig) -> str:
    """Search earlier conversations with this user. Give a few keywords or a date."""
    base = turn_of(config).base  # The scope is the run's, so the model cannot choose another.
    if not (found := excerpts(base, query, 12)):
        return "Nothing was found."
    return quoting.quotation(quoting.in_order(found), base.presenter.clock.today)


@tool(description=READ_MEMORY, response_format="content_and_artifact")
def read_memory(ref: str, config: RunnableConfig, page: int = 1) -> tuple[str, Any]:
    turn = turn_of(config)
    request = turn.request
    current = turn.so_far or (request.current.stored if request and request.current else [])
    text = reading.read(turn.base, ref, page, current, request.report if request else None)
    if text is None:
        return "Nothing in this conversation has that reference. Copy one exactly.", None
    return text, {quoting.READING: [ref, page]}
