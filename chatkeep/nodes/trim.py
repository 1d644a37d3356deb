"""Builds the request within the budget. It is a view: nothing is deleted."""

from dataclasses import replace

from langchain_core.runnables import RunnableConfig

from chatkeep.nodes.state import State, Update
from chatkeep.nodes.turn import Turn
from chatkeep.request.builder import Materials, Request, build


def trim(state: State, turn: Turn, config: RunnableConfig) -> Update:
    if "recalled" not in state:  # A run that resumes here leaves both steps to `respond`.
        return {}
    return {"request": fit(state, turn, turn.agent.shares.total)}


def fit(state: State, turn: Turn, budget: int) -> Request:
    agent = turn.agent
    materials = Materials(
        presenter=turn.presenter,
        thread=turn.thread,
        frame=turn.frame(state),
        past=turn.past(state),
        current=turn.current(state),
        summary=state.get("summary", ""),
        recalled=state["recalled"],
        tool_tokens=agent.tool_tokens,
        chain_tokens=turn.chain_tokens,
    )
    return build(materials, replace(agent.shares, total=budget))
