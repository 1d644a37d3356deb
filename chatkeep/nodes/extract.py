"""Learns facts from the user's stored messages. With `background=True`, a worker does this."""

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update


def extract(state: State, config: RunnableConfig) -> Update:
    run_of(config).turn.run_upkeep("extract")
    return {}
