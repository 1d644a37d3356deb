"""Builds a request that fits the budget. It is a view of the history, so nothing is deleted."""

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.context import run_of
from chatkeep.nodes.state import State, Update


def trim(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    return {"request": run.turn.fit(state["messages"], run.frame(state), state["recalled"])}
