"""The window: the recent turns of a thread that can be sent word for word."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice, takewhile
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from chatkeep.concurrency import reset_after_fork
from chatkeep.messages import strings
from chatkeep.request.attachments import Carried
from chatkeep.request.shares import Shares
from chatkeep.request.window import ShownTurn, overflow
from chatkeep.storage import tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread, Window

_MOST_TURNS = 1000  # Turns that a filter hides cost no tokens, but they do take time.
_PAGES = (16, 48, 192, 768, 3072)  # Rows read at a time. Most windows need only the first few.
_CACHE_BYTES = 32_000_000
_MESSAGE_OVERHEAD = 1000

Present = Callable[[Window], list[ShownTurn]]


def bounded(
    window: Window, turns: list[ShownTurn], shares: Shares, summarized: int
) -> tuple[Window, list[ShownTurn]]:
    """Drop the turns that the summary covers or the budget cannot hold. The newest stays."""
    older = turns[:-1]
    covered = sum(t.last <= summarized for t in older[: overflow(turns, shares.kept, shares.total)])
    leaving = max(covered, overflow(older, shares.total, shares.total), len(turns) - _MOST_TURNS)
    return window.without_first(sum(len(t.stored) for t in turns[:leaving])), turns[leaving:]


def load(
    db: Database, thread: Thread, head: int, summarized: int, present: Present, shares: Shares
) -> tuple[Window, list[ShownTurn]]:
    """Read the branch that ends at `head` backwards, until the window is full."""
    floor = thread.window_floor if head > thread.window_floor or head == thread.head else 0
    backwards = takewhile(lambda row: row.seq > floor, tree.ancestors(db, thread, head))
    rows: list[tuple[Stored, BaseMessage]] = []
    for size in _PAGES:
        page = list(islice(backwards, size))
        rows[:0] = [(row, row.message()) for row in reversed(page)]
        read = _as_window(rows, head)
        window, turns = bounded(read, present(read), shares, summarized)
        if len(page) < size or window is not read:
            break
    return window, turns


def reaching(db: Database, thread: Thread, head: int, first: int) -> Window:
    """A window of any length, from the seq `first` to `head`."""
    rows = list(takewhile(lambda row: row.seq >= first, tree.ancestors(db, thread, head)))
    return _as_window([(row, row.message()) for row in reversed(rows)], head)


def _as_window(rows: list[tuple[Stored, BaseMessage]], head: int) -> Window:
    window = Window(before=rows[0][0].parent if rows else head)
    for row, message in rows:
        if row.uid in window.positions:  # LangGraph's state cannot hold one id twice.
            message.id = row.exact_id
        window.messages.append(message)
        window.positions[str(message.id)] = row.seq
        window.times[row.seq] = row.created_at
    return window


class Cached(NamedTuple):
    version: tuple[int, ...]
    window: Window
    past: list[ShownTurn]
    manner: object  # `Presenter.manner`, when its turns were measured.
    carried: Carried
    size: int
    # The messages are shared with the caller of the last turn, who may have changed them since.
    shared: list[BaseMessage]
    as_stored: list[dict[str, Any]]


class WindowCache:
    """The windows that this process stored last, so that the next turn need not read them again."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._mutex = threading.RLock()
        self._entries: OrderedDict[int, Cached] = OrderedDict()
        self._bytes = 0

    def put(
        self,
        thread: Thread,
        budget: int,
        window: Window,
        past: list[ShownTurn],
        manner: object,
        carried: Carried,
    ) -> None:
        shown = [message for turn in past for message in turn.said.messages]
        shared = list({id(m): m for m in (*window.messages, *shown)}.values())
        size = _MESSAGE_OVERHEAD + sum(map(_size, shared))
        size += sum(_MESSAGE_OVERHEAD + 2 * len(e.source.text) for e in carried.excerpts.values())
        as_stored = list(map(dict.copy, map(vars, shared)))
        entry = Cached(
            _version(thread, budget), window, past, manner, carried, size, shared, as_stored
        )
        with self._mutex:
            self._drop(thread.id)
            self._entries[thread.id] = entry
            self._bytes += size
            while self._bytes > _CACHE_BYTES:
                self._drop(next(iter(self._entries)))

    def get(self, thread: Thread, budget: int) -> Cached | None:
        entry = self._entries.get(thread.id)
        if entry is None or entry.version != _version(thread, budget):
            return None
        unchanged = list(map(vars, entry.shared)) == entry.as_stored
        return entry if unchanged else None

    def clear(self) -> None:
        with self._mutex:
            self._entries.clear()
            self._bytes = 0

    def _drop(self, number: int) -> None:
        if entry := self._entries.pop(number, None):
            self._bytes -= entry.size


def _size(message: BaseMessage) -> int:
    content = message.content
    length = len(content) if isinstance(content, str) else sum(map(len, strings(content)))
    return _MESSAGE_OVERHEAD + 2 * length  # It may be held packed as well.


def _version(thread: Thread, budget: int) -> tuple[int, ...]:
    return thread.scope, thread.erasures, thread.edits, thread.head, thread.window_floor, budget
