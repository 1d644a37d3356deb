"""`ChatGraph`: a compiled graph whose every run is one whole turn, or nothing."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, Self, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.graph import StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from chatkeep.graph.calls import SAVER_KEY, address, configured, new_messages
from chatkeep.graph.catching_up import summarize_thread
from chatkeep.graph.session import Session, StopWhenAbandoned
from chatkeep.graph.snapshots import Snapshots
from chatkeep.memory.owner import MemoryOwner
from chatkeep.nodes.agent import Agent
from chatkeep.nodes.recall import recall
from chatkeep.nodes.state import Conversation, State
from chatkeep.nodes.trim import fit
from chatkeep.steps import Steps, arun, blocking, in_thread, run
from chatkeep.storage import threads


class ChatGraph(MemoryOwner, CompiledStateGraph[Any, Any, Any, Any]):
    """Every way of running it takes `thread_id=` and `user_id=`."""

    # `copy` and `with_config` rebuild a graph from its attributes, passed as keywords.
    def __init__(
        self, *, agent: Agent, stored_name: Callable[[str], str] = str, **attributes: Any
    ) -> None:
        super().__init__(**attributes)
        self.agent, self.memory = agent, agent.memory
        self.stored_name = stored_name

    @classmethod
    def compile(cls, wiring: StateGraph[Any, Any, Any, Any], agent: Agent) -> Self:
        attributes = vars(wiring.compile(agent.memory.saver, name="chatkeep"))
        attributes["stream_channels"] = list(Conversation.__annotations__)
        return cls(agent=agent, **attributes)

    def session(self, config: RunnableConfig | None, options: dict[str, Any]) -> Session:
        return Session(self.agent, address(self.config, config, options), self.stored_name)

    # `invoke`, `batch` and `astream_events` all come down to these two.

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        session = self.session(config, options)
        yield from self.run_turn(session, session.open(new_messages(input), input), options)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        session = self.session(config, options)
        opening = session.open(new_messages(input), input)
        async with aclosing(self.arun_turn(session, opening, options)) as chunks:
            async for chunk in chunks:
                yield chunk

    def run_turn(
        self, session: Session, opening: Steps[Any], options: dict[str, Any]
    ) -> Generator[Any, None, None]:
        held = []  # A caller who sees a turn end, or pause, may stop reading: store it first.
        try:
            input, config = run(opening), session.config
            if "messages" in (options.get("stream_mode") or ()):
                config = merge_configs(config, {"callbacks": [StopWhenAbandoned(session.turn)]})
            chunks = super().stream(input, config, **_once(options))
            with closing(cast(Generator[Any, None, None], chunks)):
                try:
                    for chunk in chunks:
                        if session.settled:
                            held.append(chunk)
                        else:
                            yield chunk
                except GeneratorExit:
                    session.turn.abandoned = True
                    session.release()  # Closing waits for calls that cannot be stopped.
                    raise
            self._save(session)
        finally:
            session.release()
        run(session.afterwards())
        yield from held

    async def arun_turn(
        self, session: Session, opening: Steps[Any], options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        held = []
        try:
            chunks = super().astream(await arun(opening), session.config, **_once(options))
            async with aclosing(cast(AsyncGenerator[Any, None], chunks)):
                async for chunk in chunks:
                    if session.settled:
                        held.append(chunk)
                    else:
                        yield chunk
            await in_thread(self._save, session)
        finally:
            await in_thread(session.release)
        await arun(session.afterwards())
        for chunk in held:
            yield chunk

    def _save(self, session: Session, may_pause: bool = True) -> None:
        def waiting() -> bool:
            latest = session.config["configurable"] | {"checkpoint_id": None}
            state = CompiledStateGraph.get_state(self, {"configurable": latest})
            return may_pause and bool(state.next or state.interrupts)

        session.save(waiting)

    # `update_state` comes down to these.

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        session = self.session(config, {})
        try:
            return run(self._edit(session, supersteps))
        finally:
            session.release()

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        session = self.session(config, {})
        try:
            return await arun(self._edit(session, supersteps))
        finally:
            await in_thread(session.release)

    def _edit(
        self, session: Session, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> Steps[RunnableConfig]:
        yield from session.open(None)
        if not session.mid_turn:  # Between turns an edit is final, and leaves no node to run.
            supersteps = [
                [u._replace(as_node=u.as_node or "commit") for u in s] for s in supersteps
            ]
        edited = yield from blocking(super().bulk_update_state, session.config, supersteps)
        yield from blocking(self._save, session, may_pause=session.mid_turn)
        return edited

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return super().get_state(self._reading(config), subgraphs=subgraphs)

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await in_thread(self.get_state, config, subgraphs=subgraphs)

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        return super().get_state_history(self._reading(config), **options)

    async def aget_state_history(
        self, config: RunnableConfig, **options: Any
    ) -> AsyncIterator[StateSnapshot]:
        for state in await in_thread(lambda: list(self.get_state_history(config, **options))):
            yield state

    def _reading(self, config: RunnableConfig) -> RunnableConfig:
        shown, user_id, config = address(self.config, config, {})
        thread = threads.for_user(self.memory.db, self.stored_name(shown), user_id)
        reader = Snapshots(self.agent, thread, shown)
        return configured(config, {SAVER_KEY: reader})

    def preview(
        self, input: Any, config: RunnableConfig | None = None, **ids: Any
    ) -> list[BaseMessage]:
        """The messages that the model would get. Calls no chat model and stores nothing."""
        session = self.session(config, ids)
        thread_id, user_id, _ = session.address
        session.load(threads.for_user(self.memory.db, self.stored_name(thread_id), user_id), True)
        added: Any = session.admitted(new_messages(input) or [])
        messages = add_messages(session.values.get("messages", []), added)
        fields = self.agent.prompt.blanks() if self.agent.request_fields else None
        state = cast(State, session.values | {"messages": messages, "fields": fields})
        state["recalled"] = run(recall(state, session.turn, {}))["recalled"]
        return fit(state, session.turn, self.agent.shares.total).messages

    def summarize(self, thread_id: str) -> None:
        """Write the summary and facts of a whole thread now, such as one that was imported."""
        summarize_thread(self.agent, thread_id)


def _once(options: dict[str, Any]) -> dict[str, Any]:
    """One checkpoint a turn, unless the caller wants each step to travel back to."""
    return options | {"durability": options.get("durability") or "exit"}
