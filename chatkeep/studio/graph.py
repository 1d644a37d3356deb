"""The graph under `langgraph dev`, whose clients see the whole transcript."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import chain, dropwhile, islice
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from chatkeep.calls import Call, configured, read_call
from chatkeep.checkpoints.contents import id_at, seq_in
from chatkeep.concurrency import in_thread
from chatkeep.graph.compiled import ChatGraph
from chatkeep.graph.session import Session
from chatkeep.storage.records import Thread
from chatkeep.studio.states import MOST_MESSAGES, States, transcript
from chatkeep.turn.turn import Turn

_CLIENTS_LIMIT = 10


class ServedGraph(ChatGraph):
    def __init__(self, *, ids: Any, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.ids = ids

    def _turn(self, call: Call) -> Turn:
        """Chat clients send no user, and the server knows a thread only by a UUID."""
        name, user = self.ids.stored_name(call.thread_id), call.user_id or self.ids.user_id
        return super()._turn(call._replace(thread_id=name, user_id=user))

    async def _asession_for(self, *given: Any) -> Session:
        return await in_thread(self._session_for, *given)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        thread, states = self._states(config)
        asked = config["configurable"].get("checkpoint_id")
        if (seq := seq_in(asked)) is not None:
            return states.at(seq)
        if thread.id and not thread.paused and asked in (None, thread.checkpoint):
            return states.at(thread.head)
        return self._stored_state(config, thread, states, subgraphs)

    def _stored_state(
        self, config: RunnableConfig, thread: Thread, states: States, subgraphs: bool = False
    ) -> StateSnapshot:
        """One from inside a turn, such as a pause, with the messages from before its window."""
        state, call = super().get_state(config, subgraphs=subgraphs), read_call(None, config, {})
        if not (saved := self.snapshots(call).get_tuple(call.config)):
            return state
        values = saved.checkpoint["channel_values"]
        head = max(values.get("positions", {}).values(), default=values.get("before", 0))
        older = states.at(values.get("before", 0)).values["messages"]
        return state._replace(
            values=state.values | {"messages": [*older, *state.values.get("messages", ())]},
            parent_config=configured(state.config, {"checkpoint_id": id_at(head)}),
        )

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        """Clients ask for ten states and never for more, but need one for each message."""
        thread, states = self._states(config)
        if options.get("filter") or not thread.id:
            return super().get_state_history(config, **options)
        found = states.history()
        if thread.paused:
            found = chain([self._stored_state(config, thread, states)], found)
        if before := (options.get("before") or {}).get("configurable", {}).get("checkpoint_id"):
            found = dropwhile(lambda s: s.config["configurable"]["checkpoint_id"] != before, found)
            next(found, None)
        limit = options.get("limit")
        return islice(found, None if limit == _CLIENTS_LIMIT else limit)

    def _states(self, config: RunnableConfig) -> tuple[Thread, States]:
        call = read_call(self.config, config, {})
        thread = self.snapshots(call).thread
        return thread, States(self.memory.db, thread, call.thread_id)

    async def _shown(
        self, session: Session, chunks: AsyncGenerator[Any, None]
    ) -> AsyncGenerator[Any, None]:
        """Each state in the stream gets the messages from before its window."""
        async with aclosing(chunks):
            window = session.turn.base.window
            room = max(MOST_MESSAGES - len(window.messages), 0)
            rows = await in_thread(
                transcript, self.memory.db, session.turn.base.thread, window.before, room
            )
            earlier = [*(row.message() for row in rows), *window.messages]
            async for chunk in chunks:
                yield _with_earlier(chunk, earlier)


def _with_earlier(chunk: Any, earlier: list[BaseMessage]) -> Any:
    match chunk:
        case (*start, "values", {"messages": messages} as values) if not any(start):
            whole = {message.id: message for message in (*earlier, *messages)}
            return (*start, "values", {**values, "messages": list(whole.values())})
    return chunk
