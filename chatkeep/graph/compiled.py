"""`ChatGraph`: a compiled graph whose every run is one turn."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from inspect import signature
from typing import Any, Self, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from chatkeep.calls import Call, configured, read_call, saver_in, without_savers
from chatkeep.checkpoints.snapshots import Snapshots
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import UsageError, refuse_unknown
from chatkeep.graph.session import Session, ThreadSession
from chatkeep.graph.streaming import Reader, reply_events
from chatkeep.graph.subgraph import SubgraphSession
from chatkeep.graph.wiring import wire
from chatkeep.memory.api import Memory
from chatkeep.memory.owner import MemoryOwner
from chatkeep.messages import as_messages
from chatkeep.nodes.run import RUN_KEY, GraphSettings
from chatkeep.nodes.state import Conversation, State
from chatkeep.turn.current_turn import running_on
from chatkeep.turn.turn import Turn

Edits = Sequence[Sequence[StateUpdate]]
Plain = CompiledStateGraph[Any, Any, Any, Any]

_RUN_OPTIONS = {"checkpoint_during", *signature(CompiledStateGraph.stream).parameters}


class ChatGraph(MemoryOwner, Plain):
    """Every way of running it takes `thread_id=` and `user_id=`."""

    # `copy` and `with_config` rebuild a graph from its attributes, passed as keywords.
    def __init__(self, *, memory: Memory, settings: GraphSettings, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.memory, self.settings = memory, settings

    @classmethod
    def compile(cls, memory: Memory, settings: GraphSettings) -> Self:
        attributes = vars(wire().compile(memory.saver, name="chatkeep"))
        attributes["stream_channels"] = list(Conversation.__annotations__)
        return cls(memory=memory, settings=settings, **attributes)

    # `invoke`, `batch` and `astream_events` all come down to these two.

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        session = self._session_for(input, config, options)
        reader, turn = Reader(session), session.turn
        with session.watched():
            try:
                turn.open(session.before)
                input, graph = session.begin(input), self._on(session.saver)
                config, options = (
                    reader.listening(session.config, options),
                    session.options(options),
                )
                chunks: Any = graph.stream(input, config, **options)
                yield from reader.read(chunks, partial(self._end, session))
            except GraphBubbleUp:
                raise
            except BaseException:
                if session.has_unsaved_work:
                    turn.break_off()
                raise
            finally:
                turn.release()
        turn.run_upkeep("index", "embed")

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        session = await self._asession_for(input, config, options)
        reader, turn = Reader(session), session.turn
        with session.watched():
            try:
                await turn.aopen(session.before)
                input, graph = await in_thread(session.begin, input), self._on(session.saver)
                config, options = (
                    reader.listening(session.config, options),
                    session.options(options),
                )
                run: Any = graph.astream(input, config, **options)
                shown = self._shown(session, reader.aread(run, partial(self._aend, session)))
                async with aclosing(shown):
                    async for chunk in shown:
                        yield chunk
            except GraphBubbleUp:
                raise
            except BaseException:
                if session.has_unsaved_work:
                    await in_own_thread(turn.break_off)
                raise
            finally:
                await turn.arelease()
        await turn.arun_upkeep("index", "embed")

    def _shown(self, session: Session, chunks: AsyncGenerator[Any, None]) -> Any:
        """For a subclass that shows its callers more."""
        return chunks

    def astream_events(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        events = super().astream_events(input, config, **options)
        return reply_events(events) if isinstance(events, AsyncGenerator) else events

    def _session_for(self, input: Any, config: RunnableConfig | None, options: Any) -> Session:
        call = read_call(self.config, config, options, may_nest=True)
        refuse_unknown(options, _RUN_OPTIONS)
        turn = self._turn(call)
        if running_on(self.memory, turn.thread_id):
            raise UsageError(
                f"This call is inside a turn on thread {turn.thread_id!r}, and must not write into "
                'it. Give it a thread of its own: graph.invoke(..., thread_id="...").'
            )
        session = (SubgraphSession if call.parent_task else ThreadSession)(
            self.settings, turn, call
        )
        session.read(input)
        return session

    async def _asession_for(self, *given: Any) -> Session:
        return self._session_for(*given)

    def _turn(self, call: Call) -> Turn:
        return Turn(
            self.memory,
            call.thread_id,
            call.user_id,
            self.settings.memory,
            timezone=call.timezone,
            replacing=call.replacing,
            node="|".join(task.partition(":")[0] for task in call.parent_task.split("|")),
        )

    def _thread_session(self, config: RunnableConfig | None, **ids: Any) -> ThreadSession:
        call = read_call(self.config, config, ids)
        refuse_unknown(ids, ())
        return ThreadSession(self.settings, self._turn(call), call)

    def _on(self, saver: BaseCheckpointSaver[Any] | None) -> Plain:
        """The same graph with LangGraph's own methods, on another saver or its parent's."""
        ours = ("memory", "settings", "ids", "__orig_class__")
        attributes = {name: value for name, value in vars(self).items() if name not in ours}
        config = self.config and without_savers(self.config)
        changes: dict[str, Any] = {"checkpointer": saver, "config": config, "auto_validate": False}
        return CompiledStateGraph(**attributes | changes)

    def _end(self, session: Session) -> None:
        session.end(lambda config: self._on(session.saver).get_state(config))
        session.has_unsaved_work = False
        session.turn.release()

    async def _aend(self, session: Session) -> None:
        if session.handoff or not session.turn.stored:
            await in_thread(self._end, session)

    # `update_state` comes down to these.

    def bulk_update_state(self, config: RunnableConfig, supersteps: Edits) -> RunnableConfig:
        session = self._thread_session(config)
        if _is_in_parent(config):
            config = configured(config, {RUN_KEY: session})
            return self._on(None).bulk_update_state(config, supersteps)
        return session.turn.locked(partial(self._edit, session, supersteps), session.before)

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Edits) -> RunnableConfig:
        if await in_thread(_is_in_parent, config):
            return await in_thread(self.bulk_update_state, config, supersteps)
        session = await in_thread(self._thread_session, config)
        return await session.turn.alocked(partial(self._edit, session, supersteps), session.before)

    def _edit(self, session: ThreadSession, steps: Edits) -> RunnableConfig:
        updates = (u.values for step in steps for u in step if isinstance(u.values, dict))
        session.begin_edit([m for u in updates for m in as_messages(u.get("messages") or [])])
        if not session.mid_turn:  # Between turns an edit is final, and leaves no node to run.
            steps = [[u._replace(as_node=u.as_node or "commit") for u in step] for step in steps]
        edited = self._on(session.saver).bulk_update_state(session.config, steps)
        self._end(session)
        return edited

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
        base = self._turn(call).read().base
        return Snapshots(self.memory.saver, base.db, base.thread, call.thread_id, base.window)

    def preview(
        self, input: Any, config: RunnableConfig | None = None, **ids: Any
    ) -> list[BaseMessage]:
        """The messages that the model would get. Calls no chat model and stores nothing."""
        session = self._thread_session(config, **ids)
        session.read(input)
        turn = session.turn.read()
        added = (session.begin(input) or {}).get("messages", [])
        messages = turn.conversation(added)
        fields = self.settings.prompt.blanks() if self.settings.request_fields else None
        frame = session.frame(cast(State, {"messages": messages, "fields": fields}))
        return turn.prepare(messages, frame).messages

    def summarize(self, thread_id: str) -> None:
        """Write the summary and facts of a whole thread now, such as one that was imported."""
        self.memory.summarize(thread_id)


def _is_in_parent(config: RunnableConfig) -> bool:
    """Whether a parent graph is asking about a run of this one that its own saver has."""
    saver = saver_in(config) if config.get("configurable", {}).get("checkpoint_ns") else None
    return saver is not None and saver.get_tuple(config) is not None
