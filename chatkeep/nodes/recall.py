"""Finds the facts and the older passages that bear on the input."""

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.run import Run, run_of
from chatkeep.nodes.state import State, Update
from chatkeep.request.builder import Recalled


def recall(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    return _found(run, run.turn.recall(run.conversation(state), run.frame(state)))


async def arecall(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    return _found(run, await run.turn.arecall(run.conversation(state), run.frame(state)))


def _found(run: Run, recalled: Recalled) -> Update:
    for_resuming = {"erasures": run.erasures, "rewound_to": run.turn.rewound_to}
    return {"recalled": recalled} | ({} if run.draft else for_resuming)
