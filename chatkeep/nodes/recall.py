"""Finds the facts and the older passages that bear on the input."""

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.context import run_of
from chatkeep.nodes.state import State, Update


def recall(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    return {"recalled": run.turn.recall(state["messages"], run.frame(state))}


async def arecall(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    return {"recalled": await run.turn.arecall(state["messages"], run.frame(state))}
