"""`ChatGraph`: a compiled graph whose every run is one whole turn, or nothing."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import partial
from typing import Any, Self, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from chatkeep.calls import Call, configured, read_call, saver_in, without_savers
from chatkeep.checkpoints.snapshots import Snapshots
from chatkeep.concurrency import in_thread
from chatkeep.graph.session import Session
from chatkeep.graph.straight import runs_straight, starting_channels
from chatkeep.graph.streaming import Reader, reply_events
from chatkeep.graph.subgraph import SubgraphSession
from chatkeep.graph.wiring import wire, wire_for
from chatkeep.memory.api import Memory
from chatkeep.memory.owner import MemoryOwner
from chatkeep.messages import as_messages
from chatkeep.nodes.run import RUN_KEY, GraphSettings, Run
from chatkeep.nodes.state import Conversation, State
from chatkeep.storage import threads

Edits = Sequence[Sequence[StateUpdate]]
Plain = CompiledStateGraph[Any, Any, Any, Any]


class ChatGraph(MemoryOwner, Plain):
    """Every way of running it takes `thread_id=` and `user_id=`."""

    # `copy` and `with_config` rebuild a graph from its attributes, passed as keywords.
    def __init__(
        self,
        *,
        memory: Memory,
        settings: GraphSettings,
        run_nodes: dict[str, Any],
        stored_name: Callable[[str], str] | None = None,
        **attributes: Any,
    ) -> None:
        super().__init__(**attributes)
        self.memory, self.settings, self.stored_name = memory, settings, stored_name
        self.run_nodes = run_nodes  # `nodes` has every fork, to be drawn. Runs use these.

    @classmethod
    def compile(cls, memory: Memory, settings: GraphSettings) -> Self:
        attributes = vars(wire().compile(memory.saver, name="chatkeep"))
        attributes["stream_channels"] = list(Conversation.__annotations__)
        run_nodes = wire_for(settings, memory.background).compile().nodes
        return cls(memory=memory, settings=settings, run_nodes=run_nodes, **attributes)

    # `invoke`, `batch` and `astream_events` all come down to these two.

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        session = self._session(read_call(self.config, config, options, may_nest=True))
        session.refuse_callers_thread()
        try:
            input = session.open(input)
            if isinstance(session, SubgraphSession):
                with session.ending():
                    yield from self._on(None).stream(input, session.config, **options)
            else:
                reader, (graph, options) = Reader(session.run), self._for_turn(session, options)
                config = reader.listening(session.config, options)
                chunks: Any = graph.stream(input, config, **options)
                yield from reader.read(chunks, partial(self._end, session))
        finally:
            session.turn.release()
        session.turn.run_upkeep("index", "embed")

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        session = await self._asession(read_call(self.config, config, options, may_nest=True))
        session.refuse_callers_thread()
        try:
            input = await session.aopen(input)
            if isinstance(session, SubgraphSession):
                ending: AbstractContextManager[None] = session.ending()
                chunks: Any = self._on(None).astream(input, session.config, **options)
            else:
                ending, reader = nullcontext(), Reader(session.run)
                graph, options = self._for_turn(session, options)
                chunks = graph.astream(input, reader.listening(session.config, options), **options)
                chunks = self._shown(session, reader.aread(chunks, partial(self._aend, session)))
            with ending:
                async with aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
        finally:
            await session.turn.arelease()
        await session.turn.arun_upkeep("index", "embed")

    def _shown(self, session: Session, chunks: AsyncGenerator[Any, None]) -> Any:
        """For a subclass that shows its callers more."""
        return chunks

    def astream_events(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        events = super().astream_events(input, config, **options)
        return reply_events(events) if isinstance(events, AsyncGenerator) else events

    def _session(self, call: Call) -> Session:
        name = self.stored_name(call.thread_id) if self.stored_name else call.thread_id
        kind = SubgraphSession if call.parent_task else Session
        return kind(self.memory, self.settings, call, name)

    async def _asession(self, call: Call) -> Session:
        return await in_thread(self._session, call) if self.stored_name else self._session(call)

    def _on(self, saver: BaseCheckpointSaver[Any] | None) -> Plain:
        """The same graph with LangGraph's own methods, on another saver or its parent's."""
        ours = ("memory", "settings", "run_nodes", "stored_name", "default_user", "__orig_class__")
        attributes = {name: value for name, value in vars(self).items() if name not in ours}
        attributes["nodes"] = self.run_nodes
        config = self.config and without_savers(self.config)
        changes: dict[str, Any] = {"checkpointer": saver, "config": config, "auto_validate": False}
        return CompiledStateGraph(**attributes | changes)

    def _for_turn(self, session: Session, options: dict[str, Any]) -> tuple[Plain, dict[str, Any]]:
        if not runs_straight(self, session, options):
            return self._on(session.draft), _once(options)
        graph, session.run.can_pause = self._on(None), False
        graph.channels = graph.channels | starting_channels(session)
        return graph, options

    def _end(self, session: Session, may_pause: bool = True) -> None:
        def has_next_node() -> bool:
            latest = configured(session.config, {"checkpoint_id": None})
            state = self._on(session.draft).get_state(latest)
            return may_pause and bool(state.next or state.interrupts)

        session.end(has_next_node)
        session.turn.release()

    async def _aend(self, session: Session) -> None:
        if not session.turn.stored:
            await in_thread(self._end, session)

    # `update_state` comes down to these.

    def bulk_update_state(self, config: RunnableConfig, supersteps: Edits) -> RunnableConfig:
        if _is_in_parent(config):
            return self._edit_in_parent(config, supersteps)
        session = self._session(read_call(self.config, config, {}))
        try:
            session.turn.open(session.reconcile)
            return self._edit(session, supersteps)
        finally:
            session.turn.release()

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Edits) -> RunnableConfig:
        if await in_thread(_is_in_parent, config):
            return await in_thread(self._edit_in_parent, config, supersteps)
        session = await self._asession(read_call(self.config, config, {}))
        try:
            await session.turn.aopen(session.reconcile)
            return await in_thread(self._edit, session, supersteps)
        finally:
            await session.turn.arelease()

    def _edit(self, session: Session, steps: Edits) -> RunnableConfig:
        updates = (u.values for step in steps for u in step if isinstance(u.values, dict))
        edits = [m for values in updates for m in as_messages(values.get("messages") or [])]
        session.load(new_turn=False, messages=edits)
        if not session.mid_turn:  # Between turns an edit is final, and leaves no node to run.
            steps = [[u._replace(as_node=u.as_node or "commit") for u in step] for step in steps]
        edited = self._on(session.draft).bulk_update_state(session.config, steps)
        self._end(session, may_pause=session.mid_turn)
        return edited

    def _edit_in_parent(self, config: RunnableConfig, steps: Edits) -> RunnableConfig:
        run = Run(self.settings, self._session(read_call(self.config, config, {})).turn, {})
        return self._on(None).bulk_update_state(configured(config, {RUN_KEY: run}), steps)

    # Reading.

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        if _is_in_parent(config):
            return self._on(None).get_state(config, subgraphs=subgraphs)
        call = read_call(self.config, config, {})
        return self._on(self.snapshots(call)).get_state(call.config, subgraphs=subgraphs)

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await in_thread(self.get_state, config, subgraphs=subgraphs)

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        if _is_in_parent(config):
            return self._on(None).get_state_history(config, **options)
        call = read_call(self.config, config, {})
        return self._on(self.snapshots(call)).get_state_history(call.config, **options)

    async def aget_state_history(
        self, config: RunnableConfig, **options: Any
    ) -> AsyncIterator[StateSnapshot]:
        for state in await in_thread(lambda: list(self.get_state_history(config, **options))):
            yield state

    def snapshots(self, call: Call) -> Snapshots:
        turn, db = self._session(call).turn, self.memory.db
        thread = threads.for_user(db, turn.thread_id, turn.user_id)
        return Snapshots(
            self.memory.saver, db, thread, call.thread_id, lambda: turn.read(thread).window
        )

    def preview(
        self, input: Any, config: RunnableConfig | None = None, **ids: Any
    ) -> list[BaseMessage]:
        """The messages that the model would get. Calls no chat model and stores nothing."""
        session = self._session(read_call(self.config, config, ids))
        turn = session.turn
        turn.read(threads.for_user(self.memory.db, turn.thread_id, turn.user_id))
        added = session.start(session.read_input(input) or [])["messages"]
        messages = turn.conversation(added)
        fields = self.settings.prompt.blanks() if self.settings.request_fields else None
        frame = session.run.frame(cast(State, {"messages": messages, "fields": fields}))
        return turn.fit(messages, frame, turn.recall(messages, frame)).messages

    def summarize(self, thread_id: str) -> None:
        """Write the summary and facts of a whole thread now, such as one that was imported."""
        self.memory.summarize(thread_id)


def _is_in_parent(config: RunnableConfig) -> bool:
    """Whether a parent graph is asking about a run of this one that its own saver has."""
    saver = saver_in(config) if config.get("configurable", {}).get("checkpoint_ns") else None
    return saver is not None and saver.get_tuple(config) is not None


def _once(options: dict[str, Any]) -> dict[str, Any]:
    """One checkpoint a turn, unless the caller wants one for each step, to travel back to.

    Those must have reached the draft by the time that `commit` stores it, so none is "async".
    """
    return options | {
        "durability": "exit" if options.get("durability") in (None, "exit") else "sync"
    }
