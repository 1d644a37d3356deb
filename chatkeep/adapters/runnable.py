"""`with_history`: the drop-in for `RunnableWithMessageHistory`."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from typing import Any, cast

from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.base import RunnableLike, coerce_to_runnable
from langchain_core.runnables.utils import get_unique_config_specs
from langgraph.checkpoint.base import BaseCheckpointSaver
from pydantic import BaseModel, RootModel, create_model

from chatkeep.adapters.chain_call import (
    CALL_KEY,
    ChainCall,
    respond_with_everything,
    respond_within_budget,
)
from chatkeep.adapters.histories import Factory, History
from chatkeep.adapters.shapes import Keys
from chatkeep.errors import UsageError
from chatkeep.graph.calls import Address
from chatkeep.graph.compiled import ChatGraph
from chatkeep.graph.create import as_filter, open_memory_model
from chatkeep.graph.session import Session
from chatkeep.graph.wiring import wire, wire_plain
from chatkeep.memory.api import LOCK_TIMEOUT, Memory
from chatkeep.memory.owner import MemoryOwner
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Chat
from chatkeep.models.tokens import CounterSpec, make_counter
from chatkeep.nodes.agent import Agent
from chatkeep.request.prompt import Prompt
from chatkeep.request.window import MessageFilter
from chatkeep.steps import Steps
from chatkeep.storage.database import Location

_SESSION_ID = ConfigurableFieldSpec("session_id", str, "Session ID", default="", is_shared=True)
_PLAIN_WINDOW = 1000  # Without a budget the window only serves Studio and `get_state`.


def with_history(
    chain: RunnableLike[Any, Any],
    import_from: Factory | None = None,
    *,
    db: Location | None = None,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    input_messages_key: str | None = None,
    output_messages_key: str | None = None,
    history_messages_key: str | None = None,
    history_factory_config: Sequence[ConfigurableFieldSpec] | None = None,
    budget: int | None = None,
    memory_model: Chat | str | None = None,
    token_counter: CounterSpec | None = None,
    message_filter: MessageFilter | Runnable[Any, Any] | None = None,
    embeddings: Embeddings | None = None,
    lock_timeout: float = LOCK_TIMEOUT,
) -> "ChainWithHistory":
    """Give a chain a history that is stored safely. docs/migration.md describes the parameters."""
    if budget is None and (memory_model or token_counter or embeddings):
        raise UsageError(
            "memory_model, token_counter and embeddings need a budget, as in budget=8000."
        )
    agent = Agent(
        gauge=Gauge(make_counter(token_counter)),
        budget=_PLAIN_WINDOW if budget is None else budget,
        prompt=Prompt("", has_fields=False),
        memory_model=open_memory_model(memory_model) if memory_model else None,
        message_filter=as_filter(message_filter),
        memory=Memory(
            db, checkpointer=checkpointer, embeddings=embeddings, lock_timeout=lock_timeout
        ),
    )
    plain = budget is None
    wiring = wire_plain(respond_with_everything) if plain else wire(agent, respond_within_budget)
    return ChainWithHistory(
        coerce_to_runnable(chain),
        ChatGraph.compile(wiring, agent),
        Keys(input_messages_key, output_messages_key, history_messages_key),
        list(history_factory_config or [_SESSION_ID]),
        import_from,
    )


class ChainWithHistory(MemoryOwner, Runnable[Any, Any]):
    def __init__(
        self,
        chain: Runnable[Any, Any],
        graph: ChatGraph,
        keys: Keys,
        specs: list[ConfigurableFieldSpec],
        old_store: Factory | None,
    ) -> None:
        self.chain, self._graph, self._keys = chain, graph, keys
        self._specs, self._old_store = specs, old_store
        self.memory = graph.memory

    def get_session_history(self, *values: Any, **named: Any) -> History:
        return self._history(
            dict(zip((spec.id for spec in self._specs), values, strict=False)) | named
        )

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return get_unique_config_specs([*self.chain.config_specs, *self._specs])

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        messages: Any = Sequence[BaseMessage]
        if not self._keys.input:
            return create_model("ChainWithHistoryInput", __base__=RootModel[messages])
        kind = str | BaseMessage | messages if self._keys.history else messages
        fields: dict[str, Any] = {self._keys.input: (kind, ...)}
        return create_model("ChainWithHistoryInput", **fields)

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return cast(type[BaseModel], self.chain.get_output_schema(config))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        def answer(value: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call, turn = self._prepare(value, config, options, streaming=False)
            for _ in self._graph.run_turn(*turn):
                pass
            return call.output

        return self._call_with_config(answer, input, self._with_ids(config, options))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        async def answer(value: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call, turn = self._prepare(value, config, options, streaming=False, awaited=True)
            async for _ in self._graph.arun_turn(*turn):
                pass
            return call.output

        return await self._acall_with_config(answer, input, self._with_ids(config, options))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        def chunks(
            values: Iterator[Any], run_manager: Any, config: RunnableConfig
        ) -> Iterator[Any]:
            _, turn = self._prepare(input, config, options, streaming=True)
            yield from opened.enter_context(closing(self._graph.run_turn(*turn)))

        # The base class does not close what it wraps, and an open turn holds its thread.
        with ExitStack() as opened:
            config = self._with_ids(config, options)
            yield from self._transform_stream_with_config(iter([input]), chunks, config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        async def values() -> AsyncIterator[Any]:
            yield input

        async def chunks(
            values: AsyncIterator[Any], run_manager: Any, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            _, turn = self._prepare(input, config, options, streaming=True, awaited=True)
            async for chunk in await opened.enter_async_context(
                aclosing(self._graph.arun_turn(*turn))
            ):
                yield chunk

        async with AsyncExitStack() as opened:
            config = self._with_ids(config, options)
            async for chunk in self._atransform_stream_with_config(values(), chunks, config):
                yield chunk

    def _with_ids(self, config: RunnableConfig | None, options: dict[str, Any]) -> RunnableConfig:
        config = ensure_config(config)
        for name in {"thread_id", "session_id", "user_id", *(spec.id for spec in self._specs)}:
            if name in options:
                alias = (
                    "session_id" if name == "thread_id" and self._specs == [_SESSION_ID] else name
                )
                config["configurable"][alias] = options.pop(name)
        return config

    def _history(self, given: Mapping[str, Any]) -> History:
        given = {"session_id": given.get("thread_id"), **given}
        return History.named_by(
            [spec.id for spec in self._specs], given, self.memory, self._old_store
        )

    def _prepare(
        self,
        value: Any,
        config: RunnableConfig,
        options: dict[str, Any],
        streaming: bool,
        awaited: bool = False,
    ) -> tuple[ChainCall, tuple[Session, Steps[Any], dict[str, Any]]]:
        history = self._history(config["configurable"])
        history = history.on_this_loop() if awaited else history
        call = ChainCall(self.chain, self._keys, value, config, options, streaming)
        address = Address(
            history.thread_id,
            history.user_id,
            {"configurable": {"thread_id": history.thread_id, CALL_KEY: call}},
        )
        session = Session(self._graph.agent, address, str, history.bring_over)

        def opening() -> Steps[Any]:
            input = yield from session.open(call.inputs)
            counted = "trim" in self._graph.nodes
            session.turn.chain_tokens = (
                call.prompt_tokens(session.agent.gauge.counter) if counted else 0
            )
            return input

        return call, (session, opening(), {"stream_mode": "custom" if streaming else "updates"})
