"""The tools with which the model reads and searches its own memory."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

from chatkeep.errors import UsageError
from chatkeep.request import quoting
from chatkeep.request.prompt import READ_MEMORY
from chatkeep.search.periods import between
from chatkeep.turn import reading, searching
from chatkeep.turn.current_turn import turn_of


@tool
def search_memory(
    query: str,
    config: RunnableConfig,
    since: str | None = None,
    until: str | None = None,
    page: int = 1,
) -> str:
    """Search earlier conversations with this user by a few keywords.

    since and until (YYYY-MM-DD) limit the days, and then the query may be empty.
    """
    turn = turn_of(config)  # The scope is the run's, so the model cannot choose another.
    try:
        within = between(since, until)
    except UsageError as error:
        return str(error)
    request = turn.request
    can_read = bool(request and request.frame and request.frame.can_read)
    # A chain decides for itself how much of its history the model gets.
    sent = request.messages if request and request.frame and not request.is_for_chain else []
    return searching.page_of(turn.base, query, within, page, sent, can_read)


@tool(description=READ_MEMORY, response_format="content_and_artifact")
def read_memory(ref: str, config: RunnableConfig, page: int = 1) -> tuple[str, Any]:
    turn = turn_of(config)
    request = turn.request
    current = turn.so_far or (request.current.stored if request and request.current else [])
    text = reading.read(turn.base, ref, page, current, request.report if request else None)
    if text is None:
        return "Nothing in this conversation has that reference. Copy one exactly.", None
    return text, {quoting.READING: [ref, page]}
