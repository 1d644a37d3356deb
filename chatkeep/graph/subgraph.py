"""One call of the graph as part of a parent graph, which keeps its checkpoints and its pauses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.types import Command
from pydantic import BaseModel

from chatkeep.calls import context_in
from chatkeep.concurrency import in_thread
from chatkeep.graph.session import Session
from chatkeep.messages import as_messages
from chatkeep.nodes.run import Run
from chatkeep.turn import hosts


class SubgraphSession(Session):
    """The input is the parent's whole state. The run's own state is only this turn."""

    _copy: list[BaseMessage]
    _messages: list[BaseMessage] | None = None

    def open(self, input: Any) -> Any:
        self._read(input)
        with self._dropping_input():
            self.turn.open()
            return self._begin(input)

    async def aopen(self, input: Any) -> Any:
        self._read(input)
        with self._dropping_input():
            await self.turn.aopen()
            return await in_thread(self._begin, input)

    def _read(self, input: Any) -> None:
        state = vars(input) if isinstance(input, BaseModel) or is_dataclass(input) else input
        has_messages = isinstance(state, Mapping) and "messages" in state
        given = state["messages"] if has_messages else input
        self._copy = [] if _resumes(input) else as_messages(given or [])
        self.context = context_in(state, self.settings.prompt.variables)

    def _begin(self, input: Any) -> Any:
        self._messages = hosts.take_over(self.turn, self._copy)
        hosts.go_back(self.turn, self._copy, self._messages)
        erasures = hosts.erasures(self.memory.db, self.turn.thread)
        self.turn.thread.host_erasures = erasures
        self.run = Run(self.settings, self.turn, self.context, erasures=erasures)
        return input if _resumes(input) else {"messages": self._messages}

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Around the run. Once the turn is stored, the parent gets any tool's command."""
        with self._dropping_input():
            yield
        if command := self.run.handoff:
            raise ParentCommand(replace(command, graph=self.call.parent_task))

    @contextmanager
    def _dropping_input(self) -> Iterator[None]:
        """The parent keeps the input of a turn that fails, and will give it to the next."""
        try:
            yield
        except GraphBubbleUp:
            raise
        except BaseException:
            if not self.turn.stored:
                failed = self._messages or hosts.last_input(self._copy)
                hosts.drop(self.memory.db, self.turn.thread_id, failed)
            raise


def _resumes(input: Any) -> bool:
    return input is None or isinstance(input, Command)
