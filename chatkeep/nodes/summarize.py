"""Folds the older turns into the summary. With `background=True`, a worker does this."""

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update


def summarize(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    run.turn.run_upkeep("summarize")
    return run.with_summary()
