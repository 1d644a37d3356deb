"""Write logic once, and run it with or without an event loop.

A function that waits is a generator, and `yield from call(model, messages)` is its `await`.
`run` drives such a generator by blocking, and `arun` drives the same one asynchronously.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

if TYPE_CHECKING:  # It is slow to import, and commands that only read need none of it.
    from langchain_core.runnables import Runnable, RunnableConfig

T = TypeVar("T")
P = ParamSpec("P")


class Step(NamedTuple):
    """One wait, in both forms."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Steps: TypeAlias = Generator[Step, Any, T]


def either(run: Callable[[], T], arun: Callable[[], Awaitable[T]]) -> Steps[T]:
    return cast(T, (yield Step(run, arun)))


def call(
    runnable: "Runnable[Any, T]", value: Any, config: "RunnableConfig | None" = None, **kwargs: Any
) -> Steps[T]:
    return either(
        partial(runnable.invoke, value, config, **kwargs),
        partial(runnable.ainvoke, value, config, **kwargs),
    )


def blocking(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Steps[T]:
    """Database or file work, which an event loop must not do itself."""
    work = partial(function, *args, **kwargs)
    return either(work, partial(in_thread, work))


def sleep(seconds: float) -> Steps[None]:
    return either(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))


def run(steps: Steps[T]) -> T:
    with closing(steps):
        resume: Callable[[], Step] = partial(next, steps)
        while True:
            try:
                step = resume()
            except StopIteration as finished:
                return cast(T, finished.value)
            try:
                resume = partial(steps.send, step.run())
            except Exception as error:
                resume = partial(steps.throw, error)


async def arun(steps: Steps[T]) -> T:
    with closing(steps):
        resume: Callable[[], Step] = partial(next, steps)
        while True:
            try:
                step = resume()
            except StopIteration as finished:
                return cast(T, finished.value)
            try:
                resume = partial(steps.send, await step.arun())
            except Exception as error:
                resume = partial(steps.throw, error)


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    work = partial(function, *args, **kwargs)
    future = asyncio.wrap_future(_workers(os.getpid()).submit(copy_context().run, work))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        # A thread cannot be stopped, and the caller must not clean up while it still works.
        await asyncio.wait([future])
        raise


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """Not the loop's own pool, where short queries would queue behind sync-only models."""
    return ThreadPoolExecutor(16, f"chatkeep-{process}")
