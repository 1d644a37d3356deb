"""Plain functions as the graph's nodes and routers, for both sync and async runs.

LangGraph would send a sync function to a worker thread in an async run, and trace each call twice.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt

from chatkeep.concurrency import in_own_thread
from chatkeep.errors import UsageError
from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update
from chatkeep.storage import threads


class Abandoned(BaseException):
    """Nobody is reading the run. It is not an Exception, so that no model's retries catch it."""


class Router(Runnable[State, Any]):
    def __init__(self, function: Callable[[State, RunnableConfig], object]) -> None:
        self.function, self.name = function, function.__name__

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.function(input, config or {})

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return self.invoke(input, config)


class Node(Runnable[Any, Update]):
    """Once the caller has left the stream, no node that `needs_reader` starts."""

    def __init__(
        self,
        function: Callable[[Any, RunnableConfig], Update],
        coroutine: Callable[[Any, RunnableConfig], Awaitable[Update]],
        needs_reader: bool = True,
    ) -> None:
        self.function, self.coroutine, self.needs_reader = function, coroutine, needs_reader

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        config = config or {}
        restored = _restore(input, config) if self._lacks_request(input, config) else {}
        with _pausing(config):
            return restored | self.function(input | restored if restored else input, config)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Update:
        config, restored = config or {}, {}
        if self._lacks_request(input, config):
            restored = await in_own_thread(_restore, input, config)
        with _pausing(config):
            return restored | await self.coroutine(input | restored if restored else input, config)

    def _lacks_request(self, state: Any, config: RunnableConfig) -> bool:
        """Recall and the request are never saved, so a subgraph that resumes makes them again."""
        run = run_of(config)
        if self.needs_reader and run.reader_left:
            raise Abandoned
        if run.draft or isinstance(state, list) or "erasures" not in state:
            return False
        if state["erasures"] != run.erasures:
            threads.refuse(run.turn.thread, "Part of its memory was forgotten")
        return "recalled" not in state


@contextmanager
def _pausing(config: RunnableConfig) -> Iterator[None]:
    try:
        yield
    except GraphInterrupt:
        if run_of(config).can_pause:
            raise
        raise UsageError(
            "interrupt() was called outside a tool, so the turn was not stored. To pause there, "
            'run the graph with durability="exit".'
        ) from None


def _restore(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    if (seq := state["rewound_to"]) is not None:
        run.turn.rewind(seq)
    return run.restored(state, run.conversation(state))
