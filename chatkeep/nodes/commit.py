"""Stores the turn and its checkpoint in one transaction, and frees the thread."""

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update


def commit(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    update = run.commit(state, config)
    run.turn.release()
    return update
