"""The Runnable that `with_history` returns."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from functools import partial
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.utils import get_unique_config_specs
from pydantic import BaseModel, RootModel, create_model

from chatkeep.adapters.history.chain_call import ChainCall, StreamedOutput
from chatkeep.adapters.history.chat_history import ChatHistory
from chatkeep.adapters.history.exchanges import Exchange, ThreadExchange
from chatkeep.adapters.history.sessions import AppSessions, StoredSessions
from chatkeep.adapters.history.shapes import Keys
from chatkeep.errors import UsageError
from chatkeep.memory.owner import MemoryOwner
from chatkeep.turn.turn import Turn

SESSION_ID = ConfigurableFieldSpec(
    "session_id", str, "Session ID", "Unique identifier for a session.", "", is_shared=True
)


class ChainWithHistory(MemoryOwner, Runnable[Any, Any]):
    """It has the old class's attributes. It has a `memory` only if it was given a database."""

    def __init__(
        self,
        chain: Runnable[Any, Any],
        keys: Keys,
        specs: list[ConfigurableFieldSpec],
        sessions: AppSessions | StoredSessions,
        settings: dict[str, Any],  # For this chain alone.
        name: str | None,
        config: RunnableConfig | None,
    ) -> None:
        self.chain, self.config, self.history_factory_config = chain, config or {}, specs
        self.name = name or "RunnableWithMessageHistory"  # Apps filter their events by it.
        self.input_messages_key, self.output_messages_key = keys.input, keys.output
        self.history_messages_key, self.get_session_history = keys.history, sessions.factory
        self._keys, self._sessions, self._settings = keys, sessions, settings
        if isinstance(sessions, StoredSessions):
            self.memory = sessions.memory

    def close(self) -> None:
        if isinstance(self._sessions, StoredSessions):
            super().close()

    @property
    def bound(self) -> "ChainWithHistory":
        """As on the old class: the same, with the history in `configurable["message_history"]`."""
        specs, sessions = (
            self.history_factory_config,
            AppSessions(lambda given: given, ["message_history"]),
        )
        return ChainWithHistory(
            self.chain, self._keys, specs, sessions, self._settings, self.name, None
        )

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return get_unique_config_specs([*self.chain.config_specs, *self.history_factory_config])

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        messages: Any = Sequence[BaseMessage]
        if not self._keys.input:
            return create_model("RunnableWithChatHistoryInput", __base__=RootModel[messages])
        kind = str | BaseMessage | messages if self._keys.history else messages
        fields: dict[str, Any] = {self._keys.input: (kind, ...)}
        return create_model("RunnableWithChatHistoryInput", **fields)

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return cast(type[BaseModel], self.chain.get_output_schema(config))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        config = self._with_ids(config, options)
        return self._call_with_config(partial(self._invoke, options=options), input, config)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        config = self._with_ids(config, options)
        return await self._acall_with_config(partial(self._ainvoke, options=options), input, config)

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        def chunks(inputs: Iterator[Any], config: RunnableConfig) -> Iterator[Any]:
            return opened.enter_context(closing(self._stream(input, config, options)))

        # The base class does not close what it wraps, and an open turn holds its thread.
        with ExitStack() as opened:
            config = self._with_ids(config, options)
            yield from self._transform_stream_with_config(iter([input]), cast(Any, chunks), config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        async def inputs() -> AsyncIterator[Any]:
            yield input

        def chunks(inputs: AsyncIterator[Any], config: RunnableConfig) -> AsyncIterator[Any]:
            stream = self._astream(input, config, options)
            opened.push_async_callback(stream.aclose)
            return stream

        async with AsyncExitStack() as opened:
            config = self._with_ids(config, options)
            traced = self._atransform_stream_with_config(inputs(), cast(Any, chunks), config)
            async for chunk in traced:
                yield chunk

    def _invoke(
        self, value: Any, run_manager: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> Any:
        exchange, config = self._begin(value, config)
        with closing(exchange):
            exchange.open()
            while True:
                with exchange.attempt() as fed:
                    output = self.chain.invoke(fed, config, **options)
                    break
            exchange.save(output)
        return output

    async def _ainvoke(
        self, value: Any, run_manager: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> Any:
        exchange, config = self._begin(value, config)
        async with aclosing(exchange):
            await exchange.aopen()
            while True:
                with exchange.attempt() as fed:
                    output = await self.chain.ainvoke(fed, config, **options)
                    break
            await exchange.asave(output)
        return output

    def _stream(
        self, value: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> Generator[Any, None, None]:
        exchange, config = self._begin(value, config)
        output = StreamedOutput(exchange.call)
        with closing(exchange):
            exchange.open()
            try:
                while True:
                    with exchange.attempt(lambda: not output.started) as fed:
                        chunks = self.chain.stream(fed, output.listening(config), **options)
                        for chunk in chunks:
                            yield output.add(chunk)
                        break
            except GeneratorExit:
                with exchange.grace():
                    whole = output.was_read_to_its_end(chunks)
                if not (whole and exchange.is_open):
                    raise
            exchange.save(output.value)

    async def _astream(
        self, value: Any, config: RunnableConfig, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        exchange, config = self._begin(value, config)
        output = StreamedOutput(exchange.call)
        async with aclosing(exchange):
            await exchange.aopen()
            try:
                while True:
                    with exchange.attempt(lambda: not output.started) as fed:
                        chunks = self.chain.astream(fed, output.listening(config), **options)
                        async for chunk in chunks:
                            yield output.add(chunk)
                        break
            except GeneratorExit:
                with exchange.grace():
                    whole = await output.awas_read_to_its_end(chunks)
                if not (whole and exchange.is_open):
                    raise
            await exchange.asave(output.value)

    def _begin(self, value: Any, config: RunnableConfig) -> tuple[Exchange, RunnableConfig]:
        exchange = self._exchange(value, config["configurable"])
        return exchange, config | {"configurable": config["configurable"] | exchange.configurable}

    def _exchange(self, value: Any, given: dict[str, Any]) -> Exchange:
        history, replacing = self._sessions.history(given), given.get("replacing")
        if not isinstance(history, ChatHistory):
            if self._settings or replacing is not None:
                raise UsageError(
                    "replacing=, budget= and the memory settings need a history that chatkeep "
                    f"stores, but the factory returned a {type(history).__name__}. End the factory "
                    "with: return memory.chat_history(session_id, import_from=old_history)"
                )
            return Exchange(history, ChainCall(self.chain, self._keys, value))
        said = value.get(self._keys.input) if isinstance(value, dict) else value
        if again := replacing is not None and said is None:
            value = self._keys.with_question(value, history.question_of(given["replacing"]))
        settings = history.memory.settings.changed(self._settings).for_chain()
        whose, zone = (history.session_id, history.user_id), given.get("timezone")
        turn = Turn(history.memory, *whose, settings, timezone=zone, replacing=replacing)
        return ThreadExchange(history, ChainCall(self.chain, self._keys, value), turn, again)

    def _with_ids(self, config: RunnableConfig | None, options: dict[str, Any]) -> RunnableConfig:
        """Ids may also be given as keywords, as on the graph."""
        config = merge_configs(self.config, config) if self.config else ensure_config(config)
        keys = [spec.id for spec in self.history_factory_config]
        for name in {
            "thread_id",
            "session_id",
            "user_id",
            "replacing",
            "timezone",
            *keys,
        } & options.keys():
            alias = "session_id" if name == "thread_id" and keys == ["session_id"] else name
            config["configurable"][alias] = options.pop(name)
        return config
