"""`memory.middleware()`: chatkeep's memory in LangChain's `create_agent`.

`after_agent` does not run after an error, so no lock is held from one hook to the next.
"""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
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
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime
from langgraph.types import Command

from chatkeep.adapters.agent.requests import AgentModels, frame_of, with_request
from chatkeep.adapters.agent.run import AgentTurn, Progress, known_count
from chatkeep.calls import read_call, saver_in
from chatkeep.checkpoints.host import PROGRESS_KEY, HostSaver
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.memory.api import Memory
from chatkeep.messages import as_messages, identified
from chatkeep.models import failures
from chatkeep.turn import current_turn, hosts
from chatkeep.turn.retries import Fallbacks
from chatkeep.turn.turn import refuse_empty_id

_MOST_RUNS = 256  # One that has been pushed out is read again from the database.
Update = dict[str, Any]
ToolResult = ToolMessage | Command[Any]


class MemoryState(AgentState[Any]):
    chatkeep: NotRequired[Annotated[Progress, PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[MemoryState, Any, Any]):
    state_schema = MemoryState

    def __init__(self, memory: Memory) -> None:
        self.memory, self._models = memory, AgentModels(memory)
        self._runs: OrderedDict[str, AgentTurn] = OrderedDict()
        self._mutex = threading.Lock()

    # Finding this turn's input, and bringing over what the agent had before it.

    def before_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        run, copy = self._new_run(), state["messages"]
        with self._dropping_input(run, copy):
            known, inputs = self._read(run, state)
            if inputs is None:
                with run.turn:
                    inputs = hosts.take_over(run.turn, copy, known)
        return self._begin(run, state, inputs)

    async def abefore_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        run, copy = self._new_run(), state["messages"]
        with self._dropping_input(run, copy):
            known, inputs = await in_thread(self._read, run, state)
            if inputs is None:
                async with run.turn:
                    inputs = await in_thread(hosts.take_over, run.turn, copy, known)
        return await in_thread(self._begin, run, state, inputs)

    def _new_run(self) -> AgentTurn:
        call = read_call(None, None, {})
        zone, replacing = map(call.config["configurable"].get, ("timezone", "replacing"))
        turn = self.memory.turn(call.thread_id, call.user_id, timezone=zone, replacing=replacing)
        self._models.start(turn)
        return AgentTurn(turn)

    def _is_delegated(self, run: AgentTurn) -> bool:
        """An agent that is called by a tool inherits the thread id of its caller."""
        *callers, _ = ensure_config()["configurable"]["checkpoint_ns"].split("|")
        in_tool = any(caller.startswith("tools:") for caller in callers)
        return in_tool or current_turn.is_inside_turn(self.memory.db, run.turn.thread_id)

    def _read(
        self, run: AgentTurn, state: MemoryState
    ) -> tuple[int | None, list[BaseMessage] | None]:
        """How many messages are known, and the input. That is None if a write must come first."""
        run.read(delegated := self._is_delegated(run))
        if delegated:
            return None, list(state["messages"])
        known = known_count(state["messages"], state.get("chatkeep"))
        earlier, inputs = hosts.unstored(run.turn, state["messages"], known)
        return known, None if earlier or refuse_empty_id(run.turn.thread).unclaimed else inputs

    @contextmanager
    def _dropping_input(self, run: AgentTurn, copy: list[Any]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            hosts.drop(self.memory.db, run.turn.thread_id, hosts.last_input(copy))
            raise

    def _begin(self, run: AgentTurn, state: MemoryState, inputs: list[BaseMessage]) -> Update:
        messages, delegated = state["messages"], self._is_delegated(run)
        last = hosts.last_input(inputs)
        if len(last) < len(inputs):  # The agent's checkpoint may be that of a concurrent run.
            with self._mutex:
                others = {uid for other in self._runs.values() for uid in other.progress["inputs"]}
            inputs = [m for m in inputs[: -len(last)] if m.id not in others] + last
        run.begin(messages, inputs, delegated)
        self._keep(run)

        update: Update = {PROGRESS_KEY: run.progress}
        saver = saver_in(ensure_config())
        if isinstance(saver, HostSaver) and saver.database is self.memory.db and inputs:
            # The archive beside it has the earlier turns, so checkpoints need not repeat them.
            own = {message.id for message in run.own(messages)}
            opening = next((i for i, m in enumerate(messages) if m.type != "system"), 0)
            old = (m for m in messages[opening:-1] if m.id not in own)
            update["messages"] = [RemoveMessage(str(message.id)) for message in old]
        return update

    def _keep(self, run: AgentTurn) -> None:
        with self._mutex:
            self._runs[run.progress["run"]] = run
            if len(self._runs) > _MOST_RUNS:
                self._runs.popitem(last=False)

    def _run_of(self, state: Any) -> AgentTurn:
        """The run may have begun in another process, or before the agent had this middleware."""
        progress: Progress | None = state.get(PROGRESS_KEY)
        if progress and not progress["finished"]:
            if not (run := self._runs.get(progress["run"])):
                run = self._new_run()
                run.turn.rewound_to = progress["rewound_to"]
                run.read(progress["delegated"])
            run.progress = progress
        else:
            run, copy = self._new_run(), state["messages"]
            run.read(delegated := self._is_delegated(run))
            inputs = list(copy)
            if not delegated:
                with run.turn:
                    inputs = hosts.take_over(run.turn, copy, known_count(copy, progress))
            run.begin(copy, inputs, delegated)
        self._keep(run)
        return run

    # Building the request.

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        run, fallbacks = self._prepare(request)
        with run.turn.settings.replying():
            while True:
                try:
                    response = handler(with_request(request, fallbacks.request.messages))
                except BaseException as error:
                    if not _recover(run, fallbacks, request, error):
                        raise
                else:
                    return _answered(run, fallbacks, response)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        in_worker = in_own_thread if self.memory.vectors else in_thread
        run, fallbacks = await in_worker(self._prepare, request)
        with run.turn.settings.replying():
            while True:
                try:
                    response = await handler(with_request(request, fallbacks.request.messages))
                except BaseException as error:
                    if not await in_thread(_recover, run, fallbacks, request, error):
                        raise
                else:
                    return _answered(run, fallbacks, response)

    def _prepare(self, request: ModelRequest[Any]) -> tuple[AgentTurn, Fallbacks]:
        run, state = self._run_of(request.state), list[BaseMessage](request.state["messages"])
        settings = self._models.settings(request.model, run.turn)
        return run, run.prepare(settings, frame_of(request), state, list(request.messages))

    # Tools.

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        run = self._checked_run(request.state)
        with _running_tool(run, request):
            result = handler(request)
        if not _is_handoff(result):
            return result
        result, messages = _with_ids(result, request)
        self._finish(run, messages)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        run = await in_thread(self._checked_run, request.state)
        with _running_tool(run, request):
            result = await handler(request)
        if not _is_handoff(result):
            return result
        result, messages = _with_ids(result, request)
        await self._afinish(run, messages)
        return result

    def _checked_run(self, state: Any) -> AgentTurn:
        run = self._run_of(state)
        run.check()
        return run

    # Storing the turn.

    def after_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        return self._finish(self._run_of(state), list(state["messages"]))

    async def aafter_agent(self, state: MemoryState, runtime: Runtime[Any]) -> Update:
        return await self._afinish(await in_thread(self._run_of, state), list(state["messages"]))

    def _finish(self, run: AgentTurn, messages: list[BaseMessage]) -> Update:
        if not _is_due(run):
            run.failed(messages)
        elif not run.turn.stored:
            try:
                run.turn.open(run.carry_over)
                run.store(messages)
            finally:
                run.turn.release()
            run.turn.run_upkeep()
        return self._finished(run, messages)

    async def _afinish(self, run: AgentTurn, messages: list[BaseMessage]) -> Update:
        if not _is_due(run):
            await in_thread(run.failed, messages)
        elif not run.turn.stored:
            try:
                await run.turn.aopen(run.carry_over)
                await in_thread(run.store, messages)
            finally:
                await run.turn.arelease()
            await run.turn.arun_upkeep()
        return self._finished(run, messages)

    def _finished(self, run: AgentTurn, messages: list[BaseMessage]) -> Update:
        with self._mutex:
            self._runs.pop(run.progress["run"], None)
        seen = messages[-1].id if messages else None
        return {PROGRESS_KEY: {**run.progress, "inputs": [], "seen": seen, "finished": True}}


def _is_due(run: AgentTurn) -> bool:
    """A turn that ended before any model had answered was blocked by a guard."""
    return run.progress["answered"] and not run.progress["delegated"]


def _recover(
    run: AgentTurn, fallbacks: Fallbacks, request: ModelRequest[Any], error: BaseException
) -> bool:
    """Whether a smaller or plainer request is worth trying. The error itself is left as it is."""
    if isinstance(error, GraphBubbleUp):
        return False
    if isinstance(error, Exception):
        provider, sent = run.turn.settings.provider, fallbacks.request.messages
        if (cause := failures.explain(error, provider, sent=sent)) and fallbacks.fall_back(cause):
            return True
    run.failed(request.state["messages"])
    return False


def _answered(
    run: AgentTurn, fallbacks: Fallbacks, response: ModelResponse[Any]
) -> ExtendedModelResponse[Any]:
    for reply in response.result[:1]:
        run.answered(fallbacks, reply)
    update = {PROGRESS_KEY: {**run.progress, "answered": True}}
    return ExtendedModelResponse(response, Command(update=update))


@contextmanager
def _running_tool(run: AgentTurn, request: ToolCallRequest) -> Iterator[None]:
    try:
        with current_turn.running_tools_of(run.turn):
            yield
    except GraphBubbleUp:
        raise
    except Exception:
        run.failed(request.state["messages"])
        raise


def _is_handoff(result: ToolResult) -> bool:
    """A command to the parent graph ends the agent's run without `after_agent`."""
    return isinstance(result, Command) and result.graph == Command.PARENT


def _with_ids(command: Any, request: ToolCallRequest) -> tuple[ToolResult, list[BaseMessage]]:
    """The command, whose messages get the ids that they are stored with, and the whole state."""
    update = command.update if isinstance(command.update, dict) else {}
    if added := identified(as_messages(update.get("messages", [])), ()):
        command = replace(command, update=update | {"messages": added})
    return command, list({m.id: m for m in (*request.state["messages"], *added)}.values())
