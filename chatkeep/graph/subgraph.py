"""One call of the graph as part of a parent graph, which keeps its checkpoints and its pauses."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import ParentCommand
from langgraph.types import Command, StateSnapshot
from pydantic import BaseModel

from chatkeep.calls import saver_in
from chatkeep.graph.inputs import context_in
from chatkeep.graph.session import Session
from chatkeep.messages import as_messages, last_turn
from chatkeep.nodes.state import State, Update
from chatkeep.token_streams import ReplyEnd
from chatkeep.turn.inputs import Source, is_reminder


class SubgraphSession(Session):
    """The input is the parent's whole state. The run's own state is only this turn."""

    _copy: list[BaseMessage]
    _new: list[BaseMessage] | None = None
    _reply_end: ReplyEnd

    def read(self, input: Any) -> None:
        state = vars(input) if isinstance(input, BaseModel) or is_dataclass(input) else input
        has_messages = isinstance(state, Mapping) and "messages" in state
        given = state["messages"] if has_messages else input
        self._copy = [] if _resumes(input) else as_messages(given or [])
        self.context = context_in(state, self.settings.prompt.variables)
        self._reply_end = ReplyEnd()

    @contextmanager
    def watched(self) -> Iterator[None]:
        """The parent keeps the input of a turn that fails or pauses, and gives it to the next."""
        try:
            yield
        except BaseException:
            self.turn.abandon(self._new or last_turn(self._copy))
            raise
        finally:
            self._reply_end.release()

    def begin(self, input: Any) -> Any:
        source = Source.CHECKPOINT if saver_in(self.call.config) else Source.HOST
        self._new = self.turn.accept(self._copy, source)
        return input if _resumes(input) else {"messages": self._new}

    def for_resuming(self) -> Update:
        return {"erasures": self.turn.base.fence, "rewound_to": self.turn.rewound_to}

    def enter(self, state: State) -> None:
        if not self.ending:
            self._reply_end.release()
        if not self.resumed and "erasures" in state and "recalled" not in state:
            self.resumed = True
            self.turn.resume(state["erasures"], state["rewound_to"])
            self.turn.reached(state["messages"])

    def conversation(self, state: State) -> list[BaseMessage]:
        return self.turn.conversation(state["messages"])

    def for_model(self, config: RunnableConfig) -> RunnableConfig:
        return self._reply_end.held_in(config)

    def hand_off(self, command: Command[Any]) -> None:
        self.handoff = command

    def commit(self, state: State, config: RunnableConfig) -> Update:
        stored = {m.id: m for m in self.turn.commit(self.conversation(state)).messages}
        self._reply_end.release()
        blanked = [stored[m.id] for m in state["messages"] if stored.get(m.id, m) != m]
        # The parent has the messages that these repeat.
        repeats = [RemoveMessage(str(m.id)) for m in state["messages"] if is_reminder(m)]
        return {"messages": [*blanked, *repeats]}

    def end(self, state_at: Callable[[RunnableConfig], StateSnapshot]) -> None:
        if self.handoff:
            raise ParentCommand(replace(self.handoff, graph=self.call.parent_task))


def _resumes(input: Any) -> bool:
    return input is None or isinstance(input, Command)
