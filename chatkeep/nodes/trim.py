"""Builds a request that fits the budget. It is a view of the history, so nothing is deleted."""

import logging
from functools import partial

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update

logger = logging.getLogger(__name__)

_LONG = 20_000


def trim(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    recalled = state.get("recalled") if run.resumed else state["recalled"]
    request = run.turn.prepare(run.conversation(state), run.frame(state), recalled)
    report = request.report
    if run.context and report["left_out"]["messages"] and not report["recent_messages"]:
        logger.warning("The context leaves no room for earlier turns. Raise the budget.")
    return {"request": request}


async def atrim(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    if run.resumed or any(len(message.text) > _LONG for message in state["messages"][-3:]):
        return await run.turn.off_loop(partial(trim, state, config))  # Or the loop would wait.
    return trim(state, config)
