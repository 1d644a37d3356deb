"""The user's own chain as the graph's `respond` node."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSequence
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_stream_writer

from chatkeep.adapters.shapes import Keys
from chatkeep.errors import TooLongError
from chatkeep.messages import identified
from chatkeep.models import failures
from chatkeep.models.providers import GENERIC
from chatkeep.models.tokens import TokenCounter
from chatkeep.nodes.respond import until_taken, with_usage
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.turn import Turn
from chatkeep.request.builder import Request
from chatkeep.steps import Steps, blocking, call, either
from chatkeep.storage import archive

CALL_KEY = "__chatkeep_call"


@dataclass
class ChainCall:
    """One call of the chain. `config` is the caller's, so the chain sees nothing of the graph."""

    chain: Runnable[Any, Any]
    keys: Keys
    value: Any
    config: RunnableConfig
    options: dict[str, Any]
    streaming: bool
    inputs: list[BaseMessage] = field(init=False)
    output: Any = None
    started: bool = False  # Some of the output has reached the caller.

    def __post_init__(self) -> None:
        self.inputs = self.keys.inputs(self.value)

    def prompt_tokens(self, counter: TokenCounter) -> int:
        """What the chain's prompt adds to the input, if the chain starts with one."""
        first = self.chain
        while isinstance(first, RunnableSequence | RunnableBinding):
            first = first.first if isinstance(first, RunnableSequence) else first.bound
        if not isinstance(first, BasePromptTemplate):
            return 0
        fed = self.keys.fed(self.value, [], self.inputs)
        values = fed if isinstance(fed, dict) else dict.fromkeys(first.input_variables, fed)
        if not set(first.input_variables) <= set(values):
            return 0  # The chain will say what is missing.
        prompt = first.format_prompt(**values).to_messages()
        return max(0, counter.messages(prompt) - counter.messages(self.inputs))

    def run(self, history: list[BaseMessage], turn: Turn) -> Steps[list[BaseMessage]]:
        fed = self.keys.fed(self.value, history, self.inputs)
        writer, node_context = get_stream_writer(), copy_context()

        def emit(chunk: Any) -> None:
            node_context.run(writer, chunk)

        node_config = var_child_runnable_config.set(self.config)
        try:
            if self.streaming:
                yield from either(
                    partial(self._stream, fed, emit, turn), partial(self._astream, fed, emit)
                )
            else:
                self.output = yield from call(self.chain, fed, self.config, **self.options)
        finally:
            var_child_runnable_config.reset(node_config)
        return self.keys.outputs(self.output)

    def _stream(self, fed: Any, emit: Callable[[Any], None], turn: Turn) -> None:
        for chunk in self.chain.stream(fed, self.config, **self.options):
            if turn.abandoned:
                break
            emit(self._add(chunk))

    async def _astream(self, fed: Any, emit: Callable[[Any], None]) -> None:
        async for chunk in self.chain.astream(fed, self.config, **self.options):
            emit(self._add(chunk))

    def _add(self, chunk: Any) -> Any:
        try:
            self.output = self.output + chunk if self.started else chunk
        except TypeError:  # Parsers stream ever fuller versions of their result.
            self.output = chunk
        self.started = True
        return chunk


def respond_with_everything(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    chain: ChainCall = config["configurable"][CALL_KEY]
    history = yield from blocking(
        lambda: [r.as_given() for r in archive.read(turn.db, turn.branch)]
    )
    return _stored((yield from chain.run(turn.agent.visible(history), turn)), state)


def respond_within_budget(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    chain: ChainCall = config["configurable"][CALL_KEY]
    failed: list[Exception] = []

    def send(request: Request) -> Steps[list[BaseMessage]]:
        try:
            return (yield from chain.run(request.messages, turn))
        except Exception as error:
            explained = failures.explain(error, GENERIC)
            if chain.started or not isinstance(explained, TooLongError):
                raise
            failed.append(error)
            raise explained from None

    try:
        request, replies = yield from until_taken(state, turn, send)
    except TooLongError as error:  # The app's handlers expect the chain's own errors.
        raise (failed[-1] if failed else error) from None
    return _stored(replies, state) | {
        "request": with_usage(request, replies[-1]) if replies else request
    }


def _stored(replies: list[BaseMessage], state: State) -> Update:
    return {"messages": identified(replies, {message.id for message in state["messages"]})}
