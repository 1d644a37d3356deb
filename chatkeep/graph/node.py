"""Plain functions as the graph's nodes and routers, for both sync and async runs.

LangGraph would send a sync function to a worker thread in an async run, and trace each call twice.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from chatkeep.nodes.context import run_of
from chatkeep.nodes.state import State, Update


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


class Node(Runnable[State, Update]):
    """Once the caller has left the stream, no node that `needs_reader` starts."""

    def __init__(
        self,
        function: Callable[[State, RunnableConfig], Update],
        coroutine: Callable[[State, RunnableConfig], Awaitable[Update]],
        needs_reader: bool = True,
    ) -> None:
        self.function, self.coroutine, self.needs_reader = function, coroutine, needs_reader

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Update:
        return self.function(input, self._if_wanted(config or {}))

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Update:
        return await self.coroutine(input, self._if_wanted(config or {}))

    def _if_wanted(self, config: RunnableConfig) -> RunnableConfig:
        if self.needs_reader and run_of(config).reader_left:
            raise Abandoned
        return config
