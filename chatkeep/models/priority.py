"""Giving replies priority over upkeep, on a server that takes one request at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from chatkeep.concurrency import reset_after_fork

_QUIET_SECONDS = 0.2  # A script's next turn follows sooner, and would only interrupt upkeep.


class Preempted(BaseException):
    """A reply needs the server. It is not an Exception, so that no model's retries catch it."""


class ReplyPriority(BaseCallbackHandler):
    """Counts the replies being written. As a callback, it stops a call when one begins."""

    raise_error = True

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._replies = 0
        self._changed = threading.Condition()

    @contextmanager
    def replying(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._changed:
            self._replies += change
            self._changed.notify_all()

    def wait_until_quiet(self) -> None:
        with self._changed:
            while self._changed.wait(None if self._replies else _QUIET_SECONDS):
                pass

    def on_llm_new_token(self, token: Any, **details: Any) -> None:
        if self._replies:
            raise Preempted


@cache
def priority_at(provider_name: str) -> ReplyPriority:
    """One for the whole process, since several graphs may share the server."""
    return ReplyPriority()
