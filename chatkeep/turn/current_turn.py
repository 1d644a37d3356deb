"""The turn that the running code is part of, so that a tool can find it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from langchain_core.runnables import RunnableConfig

from chatkeep.errors import UsageError
from chatkeep.turn.base import Resources
from chatkeep.turn.turn import Turn

TURN_KEY = "__chatkeep_turn"  # Keys that start with two underscores stay out of checkpoints.
_turns: ContextVar[tuple[Turn, ...]] = ContextVar("chatkeep_turns", default=())


def enter(turn: Turn) -> None:
    _turns.set((*_turns.get(), turn))


def leave(turn: Turn) -> None:
    _turns.set(tuple(other for other in _turns.get() if other is not turn))


@contextmanager
def running_tools_of(turn: Turn) -> Iterator[None]:
    token = _turns.set((turn,))
    try:
        yield
    finally:
        _turns.reset(token)


def running_on(memory: Resources, thread_id: str) -> Turn | None:
    around = (turn for turn in _turns.get() if not turn.stored and turn.thread_id == thread_id)
    return next((turn for turn in around if turn.memory.db.same_as(memory.db)), None)


def turn_of(config: RunnableConfig) -> Turn:
    given = config.get("configurable", {})
    turns = [given[TURN_KEY]] if TURN_KEY in given else list(_turns.get())
    if len(turns) > 1:  # Generators that take turns share one context, so the last may not be ours.
        turns = [turn for turn in turns if turn.thread_id == str(given.get("thread_id"))]
    if len(turns) != 1:
        raise UsageError(
            "search_memory and read_memory cannot tell whose memory to read. Give the agent "
            "middleware=[memory.middleware()], or call the tool inside `with memory.turn(...)`. "
            "Inside several turns at once, put the thread_id in its config."
        )
    return turns[0]
