"""Runs the tools that the model asked for: all of a reply's calls, or one that it is sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolCall,
    ToolMessage,
)
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from chatkeep.errors import ToolLimitError
from chatkeep.messages import added_by, identified, last_turn, storable
from chatkeep.nodes.run import Run, run_of
from chatkeep.nodes.state import State, Update
from chatkeep.request.repair import tool_calls
from chatkeep.turn.current_turn import running_tools_of

_MOST_STEPS = 500  # Without `max_tool_steps`, a turn ends after these,
_REPEATS = 9  # or after so many in a row that had the same calls and results as an earlier one.
_LAST_STEP = "Not run: the limit on tool calls is reached. Answer with what you have."


def tools(state: State | list[ToolCall], config: RunnableConfig) -> Update:
    run = run_of(config)
    if not isinstance(state, list) and is_past_limit(state, run):
        return _not_run(state, run)
    with _running(run) as node:
        return _with_results(state, run, node.invoke(state, config))


async def atools(state: State | list[ToolCall], config: RunnableConfig) -> Update:
    run = run_of(config)
    if not isinstance(state, list) and is_past_limit(state, run):
        return _not_run(state, run)
    with _running(run) as node:
        return _with_results(state, run, await node.ainvoke(state, config))


def is_past_limit(state: State, run: Run) -> bool:
    return _steps_past_limit(state, run) > 0


def all_return_directly(reply: BaseMessage, run: Run) -> bool:
    """As in `create_agent`, the turn then ends with their results."""
    known = run.settings.tools.tools_by_name if run.settings.tools else {}
    called = [known[call["name"]] for call in tool_calls(reply) if call["name"] in known]
    return bool(called) and all(tool.return_direct for tool in called)


def _steps_past_limit(state: State, run: Run) -> int:
    """Counting the one that the model now asks for."""
    turn, limit = last_turn(state["messages"]), run.settings.max_tool_steps
    starts = [index for index, message in enumerate(turn) if message.type == "ai"]
    if limit is not None:
        return len(starts) - limit
    if turn[starts[-1] - 1].content == _LAST_STEP:
        return 2
    steps = [
        (
            [(c["name"], c["args"]) for c in tool_calls(turn[a])],
            [m.content for m in turn[a + 1 : b]],
        )
        for a, b in pairwise(starts[-3 * _REPEATS :])
    ]
    repeated = [step in steps[:index] for index, step in enumerate(steps)][-_REPEATS:]
    return 1 if sum(repeated) == _REPEATS else len(starts) - _MOST_STEPS


@contextmanager
def _running(run: Run) -> Iterator[ToolNode]:
    try:
        with running_tools_of(run.turn):
            yield cast(ToolNode, run.settings.tools)
    except GraphInterrupt:
        run.ending = True
        raise
    run.ending |= run.returns_direct


def _not_run(state: State, run: Run) -> Update:
    if _steps_past_limit(state, run) > 1:
        done = sum(message.type == "ai" for message in last_turn(state["messages"])) - 2
        raise ToolLimitError(
            f"The model still wanted tools after {done} steps. Raise max_tool_steps, or ask for "
            "less at once."
        )
    calls = tool_calls(state["messages"][-1])
    return {"messages": identified([_failure(call["id"], _LAST_STEP) for call in calls], ())}


def _with_results(state: State | list[ToolCall], run: Run, output: Any) -> Update:
    """A tool that returns a `Command` makes the tool node's output a list of updates."""
    messages = [] if isinstance(state, list) else state["messages"]
    invalid = cast(AIMessage, messages[-1]).invalid_tool_calls if messages else ()
    results = [_failure(call["id"], "The arguments were not valid JSON.") for call in invalid]
    taken = {*run.turn.base.window.positions, *(message.id for message in messages)}
    for update in output if isinstance(output, list) else [output]:
        if isinstance(update, Command) and update.graph == Command.PARENT:
            results += [message for message in _hand_off(run, update) if message.id not in taken]
        else:
            results += added_by(update.update if isinstance(update, Command) else update)
    results = identified(map(storable, results), taken)
    run.turn.tools_finished(results)
    run.has_unsaved_work = True
    return {"messages": results}


def _hand_off(run: Run, command: Command[Any]) -> list[BaseMessage]:
    """The parent gets the same ids as the archive, so that its copy is recognised later."""
    if messages := identified(added_by(command.update), ()):
        command = replace(command, update={**cast(Update, command.update), "messages": messages})
    run.hand_off(command)
    return messages


def _failure(call_id: str | None, text: str) -> BaseMessage:
    return ToolMessage(text, tool_call_id=call_id or "", status="error")
