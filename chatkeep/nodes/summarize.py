"""Folds the older turns into the summary. With `background=True`, a worker does this."""

from langchain_core.runnables import RunnableConfig

from chatkeep.concurrency import in_own_thread
from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update
from chatkeep.storage import threads


def summarize(state: State, config: RunnableConfig) -> Update:
    turn = run_of(config).turn
    turn.run_upkeep("summarize")
    if run_of(config).draft is None:  # A parent graph may have a summary of its own.
        return {}
    return {"summary": threads.named(turn.memory.db, turn.thread_id).notes["summary"]}


async def asummarize(state: State, config: RunnableConfig) -> Update:
    return await in_own_thread(summarize, state, config)
