"""Plain functions as the graph's nodes and routers, for both sync and async runs.

LangGraph would send a sync function to a worker thread in an async run, and trace each call twice.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from chatkeep.concurrency import in_thread
from chatkeep.nodes.run import run_of
from chatkeep.nodes.state import State, Update

Function = Callable[[Any, RunnableConfig], Update]
Coroutine = Callable[[Any, RunnableConfig], Awaitable[Update]]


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

    def __init__(self, function: Function, coroutine: Coroutine, needs_reader: bool = True) -> None:
        self.function, self.coroutine, self.needs_reader = function, coroutine, needs_reader

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        return self.function(input, self._entered(input, config or {}))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Update:
        return await self.coroutine(input, self._entered(input, config or {}))

    def _entered(self, state: Any, config: RunnableConfig) -> RunnableConfig:
        run = run_of(config)
        if self.needs_reader and run.reader_left:
            raise Abandoned
        run.enter(state)
        return config


def threaded(function: Function, run_in: Callable[..., Any] = in_thread) -> Coroutine:
    """The async form of a node that only blocks."""
    return partial(run_in, function)
