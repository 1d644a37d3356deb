"""Builds a request that fits the budget. It is a view of the history, so nothing is deleted."""

import logging

from langchain_core.runnables import RunnableConfig

from chatkeep.concurrency import in_thread
from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update

logger = logging.getLogger(__name__)

_LONG = 20_000


def trim(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    request = run.turn.fit(run.conversation(state), run.frame(state), state["recalled"])
    report = request.report
    if run.context and report["left_out"]["messages"] and not report["recent_messages"]:
        logger.warning("The context leaves no room for earlier turns. Raise the budget.")
    return {"request": request}


async def atrim(state: State, config: RunnableConfig) -> Update:
    if any(len(message.text) > _LONG for message in state["messages"][-3:]):
        return await in_thread(trim, state, config)  # Counting it would hold up the event loop.
    return trim(state, config)
