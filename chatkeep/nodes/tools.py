"""Runs the tools that the model asked for, and adds their results to the request."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from chatkeep.errors import ToolLimitError
from chatkeep.messages import identified, storable
from chatkeep.nodes.context import Run, run_of
from chatkeep.nodes.state import State, Update
from chatkeep.request.repair import split_turns, tool_calls

_LAST_STEP = "Not run: the limit on tool calls is reached. Answer with what you have."


def tools(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    if _past_limit(state, run):
        return _with_results(state, run, None)
    with _noting_pause(run) as node:
        return _with_results(state, run, node.invoke(state, config))


async def atools(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    if _past_limit(state, run):
        return _with_results(state, run, None)
    with _noting_pause(run) as node:
        return _with_results(state, run, await node.ainvoke(state, config))


def _past_limit(state: State, run: Run) -> bool:
    step = sum(message.type == "ai" for message in split_turns(state["messages"])[-1])
    limit = run.settings.max_tool_steps
    if step > limit + 1:
        raise ToolLimitError(
            f"The model still wanted tools after {limit} steps. Raise max_tool_steps, or ask for "
            "less at once."
        )
    return step > limit


@contextmanager
def _noting_pause(run: Run) -> Iterator[ToolNode]:
    try:
        yield cast(ToolNode, run.settings.tools)
    except GraphInterrupt:
        run.paused = True
        raise


def _with_results(state: State, run: Run, output: Any) -> Update:
    """`output` is the tool node's, or None if the tools were not run."""
    messages = state["messages"]
    reply = cast(AIMessage, messages[-1])
    if output is None:
        results = [_failure(call["id"], _LAST_STEP) for call in tool_calls(reply)]
    else:
        invalid = reply.invalid_tool_calls
        results = [_failure(call["id"], "The arguments were not valid JSON.") for call in invalid]
        results += _messages(output)
    results = identified(map(storable, results), {message.id for message in messages})
    if output is not None and _returns_directly(reply, run):
        run.replied = True
        return {"messages": results}
    request = run.turn.fit([*messages, *results], run.frame(state), state["recalled"])
    return {"messages": results, "request": request}


def _returns_directly(reply: AIMessage, run: Run) -> bool:
    """As in `create_agent`: every tool that was run has `return_direct` set."""
    known = cast(ToolNode, run.settings.tools).tools_by_name
    ran = [known[call["name"]] for call in reply.tool_calls if call["name"] in known]
    return bool(ran) and all(tool.return_direct for tool in ran)


def _failure(call_id: str | None, text: str) -> BaseMessage:
    return ToolMessage(text, tool_call_id=call_id or "", status="error")


def _messages(output: Any) -> list[BaseMessage]:
    """A tool that returns a `Command` makes the node's output a list of updates."""
    updates = output if isinstance(output, list) else [output]
    updates = [update.update if isinstance(update, Command) else update for update in updates]
    return [message for update in updates for message in (update or {}).get("messages", ())]
