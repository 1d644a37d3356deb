"""`memory.middleware()`: chatkeep's memory in LangChain's `create_agent`, and in deep agents.

`after_agent` does not run after an error, so no lock is held from one hook to the next.
"""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime
from langgraph.types import Command

from chatkeep.adapters.agent.requests import AgentModels, frame_of, with_request, without_idle_tools
from chatkeep.adapters.agent.run import AgentRun, Progress
from chatkeep.calls import read_call, saver_in
from chatkeep.checkpoints.host import PROGRESS_KEY, HostSaver
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import ChatkeepError
from chatkeep.messages import added_by, identified
from chatkeep.turn import current_turn
from chatkeep.turn.base import Resources
from chatkeep.turn.inputs import Source, erased_since_host_turn
from chatkeep.turn.turn import Turn

_MOST_RUNS = 256  # One that has been pushed out is read again from the database.
Update = dict[str, Any]
ToolResult = ToolMessage | Command[Any]


class MemoryState(AgentState[Any]):
    chatkeep: NotRequired[Annotated[Progress, PrivateStateAttr]]


class ChatkeepMiddleware(AgentMiddleware[MemoryState, Any, Any]):
    """A deep agent replaces any middleware of its own that has the same name."""

    state_schema = MemoryState

    def __init__(self, memory: Resources, tools: list[BaseTool]) -> None:
        self.tools = tools
        self.memory, self._models = memory, AgentModels(memory.settings)
        self._runs: OrderedDict[str, AgentRun] = OrderedDict()
        self._mutex = threading.Lock()

    def before_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        given = list[BaseMessage](state["messages"])
        has_ids = all(message.id for message in given)  # A deep agent gives none to plain text.
        messages = given if has_ids else identified(given, ())
        try:
            run = self._begin(messages, state.get("chatkeep"))
        except ChatkeepError:
            if has_ids:
                raise
            # The next hook raises it, once the state has the ids by which the input is passed over.
            return {PROGRESS_KEY: None, "messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]}
        saver = saver_in(ensure_config())
        if isinstance(saver, HostSaver) and saver.database is self.memory.db and run.own(messages):
            # The archive beside it has the earlier turns, so checkpoints need not repeat them.
            gone = {m.id for m in messages[:-1]} - {m.id for m in run.own(messages)}
        else:
            gone = {*erased_since_host_turn(run.turn.base, messages[:-1] if saver else [])}
        edits: list[BaseMessage] = [RemoveMessage(str(m.id)) for m in messages if m.id in gone]
        if not has_ids:
            edits = [RemoveMessage(REMOVE_ALL_MESSAGES), *(m for m in messages if m.id not in gone)]
        return {PROGRESS_KEY: run.progress} | ({"messages": edits} if edits else {})

    async def abefore_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        return await in_own_thread(self.before_agent, state, runtime)  # It may wait for the thread.

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        request = without_idle_tools(request, self.tools)
        run, state = self._prepare(request), request.state["messages"]
        with run.keeping_work(), run.calling_model(state):
            while True:
                with run.turn.asking():
                    response = handler(with_request(request, run.turn))
                    if all(run.takes(reply, state) for reply in response.result[:1]):
                        return _with_progress(run, response)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        in_worker = in_own_thread if self.memory.settings.embeddings else in_thread
        request = without_idle_tools(request, self.tools)
        run, state = await in_worker(self._prepare, request), request.state["messages"]
        async with run.akeeping_work():
            with run.calling_model(state):
                while True:
                    with run.turn.asking():
                        response = await handler(with_request(request, run.turn))
                        replies = response.result
                        if not replies or await in_thread(run.takes, replies[0], state):
                            return _with_progress(run, response)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        run, state = self._checked_run(request.state), request.state["messages"]
        with run.keeping_work(), run.calling_tool(state):
            result = run.noting(handler(request))
        if _is_handoff(result):
            result, messages = _with_ids(result, state)
            self._finish(run, messages)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        run, state = await in_thread(self._checked_run, request.state), request.state["messages"]
        async with run.akeeping_work():
            with run.calling_tool(state):
                result = run.noting(await handler(request))
        if _is_handoff(result):
            result, messages = _with_ids(result, state)
            await self._afinish(run, messages)
        return result

    def after_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        return self._finish(self._run_of(state), list(state["messages"]))

    async def aafter_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        return await self._afinish(await in_thread(self._run_of, state), list(state["messages"]))

    def _prepare(self, request: ModelRequest[Any]) -> AgentRun:
        run, frame = self._checked_run(request.state), frame_of(request)
        run.turn.use(self._models.settings(request.model), has_tools=bool(frame.tools))
        state, asked = list[Any](request.state["messages"]), list[Any](request.messages)
        run.turn.prepare(run.conversation(state, asked), frame)
        return run

    def _finish(self, run: AgentRun, state: list[BaseMessage]) -> Update:
        if run.is_due:
            with run.abandoning(run.own(state)):
                run.turn.locked(partial(run.commit, state))
        return self._finished(run, state)

    async def _afinish(self, run: AgentRun, state: list[BaseMessage]) -> Update:
        if run.is_due:
            with run.abandoning(run.own(state)):
                await run.turn.alocked(partial(run.commit, state))
        return self._finished(run, state)

    def _finished(self, run: AgentRun, state: list[BaseMessage]) -> Update:
        run.turn.abandon(run.own(state))  # Unless it is stored.
        run.reply_end.release()
        with self._mutex:
            self._runs.pop(run.progress["run"], None)
        return {PROGRESS_KEY: {**run.progress, "inputs": [], "finished": True}}

    # The runs in progress.

    def _new_run(self) -> AgentRun:
        call, config = read_call(None, None, {}), ensure_config()
        *callers, _ = config["configurable"]["checkpoint_ns"].split("|")
        nodes = [caller.partition(":")[0] for caller in callers]
        # An agent that is called by a tool inherits the thread id of its caller.
        is_delegated = "tools" in nodes or current_turn.running_on(self.memory, call.thread_id)
        turn = Turn(
            self.memory,
            call.thread_id,
            call.user_id,
            self._models.latest,
            timezone=call.timezone,
            replacing=call.replacing,
            node="|".join(nodes),
            detached=bool(is_delegated),
        )
        return AgentRun(turn, Source.CHECKPOINT if saver_in(config) else Source.HOST, bool(nodes))

    def _begin(self, messages: list[BaseMessage], previous: Progress | None) -> AgentRun:
        run = self._new_run()
        with self._mutex:  # The agent's checkpoint may be that of a concurrent run.
            others = [other.progress for other in self._runs.values()]
        unfinished = [*others, *([previous] if previous else ())]
        if previous and not previous["finished"]:
            self._new_run().keep_work_of(previous, messages)
        run.begin(messages, {uid for progress in unfinished for uid in progress["inputs"]})
        return self._keep(run)

    def _run_of(self, state: Any) -> AgentRun:
        """The run may have begun in another process, or before the agent had this middleware."""
        progress: Progress | None = state.get(PROGRESS_KEY)
        if not progress or progress["finished"]:
            return self._begin(state["messages"], progress)
        if not (run := self._runs.get(progress["run"])):
            run = self._new_run()
            run.turn.read().resume(progress["erasures"], progress["rewound_to"])
        run.progress = progress
        return self._keep(run)

    def _checked_run(self, state: Any) -> AgentRun:
        run = self._run_of(state)
        run.turn.check()
        return run

    def _keep(self, run: AgentRun) -> AgentRun:
        with self._mutex:
            self._runs[run.progress["run"]] = run
            if len(self._runs) > _MOST_RUNS:
                self._runs.popitem(last=False)
        return run


def _with_progress(run: AgentRun, response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
    update = {PROGRESS_KEY: {**run.progress, "answered": not run.failed}}
    return ExtendedModelResponse(response, Command(update=update))


def _is_handoff(result: ToolResult) -> bool:
    """A command to the parent graph ends the agent's run without `after_agent`."""
    return isinstance(result, Command) and result.graph == Command.PARENT


def _with_ids(command: Any, state: list[BaseMessage]) -> tuple[ToolResult, list[BaseMessage]]:
    """The command, whose messages get the ids that they are stored with, and the whole state."""
    if added := identified(added_by(command.update), ()):
        command = replace(command, update=command.update | {"messages": added})
    return command, list({m.id: m for m in (*state, *added)}.values())
