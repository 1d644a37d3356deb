"""Runs the tools that the model asked for."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from chatkeep.errors import ToolLimitError
from chatkeep.messages import identified, storable
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.turn import Turn
from chatkeep.request.repair import split_turns, tool_calls
from chatkeep.steps import Steps, call

_LAST_STEP = "Not run: the limit on tool calls is reached. Answer with what you have."


def wants_tools(state: State) -> bool:
    reply = state["messages"][-1] if state["messages"] else None
    return isinstance(reply, AIMessage) and bool(tool_calls(reply))


def tools(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    toolbox, reply = turn.agent.tools, state["messages"][-1]
    assert toolbox is not None and isinstance(reply, AIMessage)
    step = sum(message.type == "ai" for message in split_turns(turn.current(state) or [reply])[-1])
    if step > toolbox.max_steps + 1:
        raise ToolLimitError(
            f"The model still wanted tools after {toolbox.max_steps} steps. Raise max_tool_steps, "
            "or ask for less at once."
        )
    if step > toolbox.max_steps:
        results = [_failure(tool_call["id"], _LAST_STEP) for tool_call in tool_calls(reply)]
    else:
        results = [
            _failure(tool_call["id"], "The arguments were not valid JSON.")
            for tool_call in reply.invalid_tool_calls
        ]
        try:
            results += _messages((yield from call(toolbox.node, state, config)))
        except GraphInterrupt:
            turn.paused = True
            raise
    taken = {message.id for message in state["messages"]}
    return {"messages": identified(map(storable, results), taken), "request": None}


def _failure(call_id: str | None, text: str) -> BaseMessage:
    return ToolMessage(text, tool_call_id=call_id or "", status="error")


def _messages(output: Any) -> list[BaseMessage]:
    """A tool that returns a `Command` makes the node's output a list of updates."""
    updates = output if isinstance(output, list) else [output]
    updates = [update.update if isinstance(update, Command) else update for update in updates]
    return [message for update in updates for message in (update or {}).get("messages", ())]
