"""Running blocking work from async code, and surviving a fork."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import ParamSpec, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")
P = ParamSpec("P")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run short database or file work in a shared pool. It finishes even if we are cancelled."""
    work = partial(function, *args, **kwargs)
    future = asyncio.wrap_future(_pool(os.getpid()).submit(copy_context().run, work))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        # A thread cannot be stopped, and the caller must not clean up while it still works.
        await asyncio.wait([future])
        raise


async def in_own_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a slow call, such as to a model, without filling the pool. Cancelling abandons it."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Not the loop's own pool, where short queries would queue behind sync-only models."""
    return ThreadPoolExecutor(16, f"chatkeep-{process}")


class Resettable(Protocol):
    def reset(self) -> None: ...


def reset_after_fork(instance: Resettable) -> None:
    """Call `reset` in every forked child.

    A child has none of its parent's other threads, so a mutex that one of them held would never
    be released.
    """
    _resettable.add(instance)


def _reset_all() -> None:
    for instance in list(_resettable):
        instance.reset()


_resettable: WeakSet[Resettable] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
