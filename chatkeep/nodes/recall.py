"""Finds the facts and the older passages that bear on the input."""

from functools import partial

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update


def recall(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    recalled = run.turn.recall(run.conversation(state), run.frame(state))
    return {"recalled": recalled} | run.for_resuming()


async def arecall(state: State, config: RunnableConfig) -> Update:
    return await run_of(config).turn.off_loop(partial(recall, state, config))
