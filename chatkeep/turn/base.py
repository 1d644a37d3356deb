"""What a turn has read. None of it changes: a turn that goes back reads anew."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NewType, Protocol, Self

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.memory import branches
from chatkeep.memory.settings import Settings
from chatkeep.messages import role_of
from chatkeep.request.attachments import Carried
from chatkeep.request.clock import Clock
from chatkeep.request.repair import Repairer, split_turns
from chatkeep.request.shares import Shares
from chatkeep.request.window import Presenter, ShownTurn
from chatkeep.storage import archive, threads, tombstones, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Notes, Stored, Thread, Window
from chatkeep.turn import windows
from chatkeep.upkeep.jobs import Upkeep

if TYPE_CHECKING:
    from chatkeep.search.vectors import Vectors

# The erasure counters of a thread, its user and the database. If two readings differ, something
# that a turn could have read was forgotten between them. Paused turns store it.
Fence = NewType("Fence", str)


class Resources(Protocol):
    """What the turns of one `Memory` share."""

    db: Database
    saver: BaseCheckpointSaver[Any]
    settings: Settings
    windows: windows.WindowCache
    upkeep: Upkeep
    in_memory: bool


def fence_of(db: Database, thread: Thread) -> Fence:
    user = thread.user_id or ""
    asked = tombstones.erasures(db, ("thread", thread.name), ("user", user), ("database", ""))
    return Fence(f"{asked} {thread.erasures}")


@dataclass(frozen=True)
class Base:
    db: Database
    vectors: "Vectors | None"
    settings: Settings
    presenter: Presenter
    thread: Thread
    branch: Branch
    notes: Notes
    window: Window
    past: list[ShownTurn] = field(default_factory=list)  # The window's turns, with their sizes.
    carried: Carried = field(default_factory=Carried)  # As the last turn of this process found it.

    @classmethod
    def read(cls, memory: Resources, settings: Settings, thread: Thread, head: int | None) -> Self:
        """The branch that ends at the seq `head`, or else the live one."""
        db, head = memory.db, thread.head if head is None else head
        branch = archive.branch_to(db, thread, head)
        notes, presenter = branches.notes_on(db, branch, head), _presenter(settings, thread.name)
        vectors, empty = memory.upkeep.vectors(settings), Window(before=head)
        base = cls(db, vectors, settings, presenter, thread, branch, notes, empty)
        if settings.whole_history or not head:
            return base
        summarized, shares = notes["summarized"], base.shares
        if head == thread.head and (cached := memory.windows.get(thread, settings.budget)):
            is_alike = cached.manner == presenter.manner
            past = cached.past if is_alike else presenter.past(cached.window)
            window, past = windows.bounded(cached.window, past, shares, summarized)
            return replace(base, window=window, past=past, carried=cached.carried)
        window, past = windows.load(db, thread, head, summarized, presenter.past, shares)
        return replace(base, window=window, past=past)

    def with_window(self, window: Window) -> Self:
        """Measured afresh, since an attachment may have been refused meanwhile."""
        base = replace(self, presenter=_presenter(self.settings, self.thread.name), window=window)
        return replace(base, past=base.presenter.past(window))

    def as_checkpointed(self, window: Window, notes: Notes) -> Self:
        """An earlier state of the thread, with the notes that it had then."""
        branch = archive.branch_to(self.db, self.thread, window.head)
        current = branches.notes_on(self.db, branch, window.head)
        # A paused turn's checkpoint is given the thread's notes, and not those that it had.
        are_its_own = window.head != self.thread.head and notes != self.thread.notes
        if are_its_own and not current["summary"]:
            current = notes | {"extracted": current["extracted"]}
        return replace(self, branch=branch, notes=current).with_window(window)

    def with_summary(self, summary: str) -> Self:
        return replace(self, notes=self.notes | {"summary": summary})

    def latest_summary(self) -> str:
        return threads.named(self.db, self.thread.name).notes["summary"]

    def writable_row(self) -> Thread:
        """A copy of the thread's row, for one transaction to change."""
        return threads.created_meanwhile(self.db, self.thread) or replace(self.thread)

    def reaching(self, ids: Sequence[str]) -> Self:
        """With a window that goes back to the oldest of these messages."""
        found = (tree.find(self.db, self.thread, u) for u in ids if u not in self.window.positions)
        older = [row.seq for row in found if row and self.branch.holds(row.address, row.live)]
        if not older:
            return self
        head = self.window.head
        return self.with_window(windows.reaching(self.db, self.thread, head, min(older)))

    @cached_property
    def fence(self) -> Fence:
        return fence_of(self.db, self.thread)

    @cached_property
    def instructions(self) -> tuple[list[BaseMessage], list[BaseMessage]]:
        """The system messages that stay in force: those that open the thread, and the latest."""
        opening, latest = archive.instructions(self.db, self.branch)
        return self._visible(opening), self._visible(latest)

    def _visible(self, rows: list[Stored]) -> list[BaseMessage]:
        return [row.message() for row in self.settings.visible_rows(rows)] if rows else []

    @property
    def is_rewound(self) -> bool:
        return self.branch.head != self.thread.head

    @property
    def shares(self) -> Shares:
        return self.settings.shares(self.thread.name)

    def transcript(self) -> list[BaseMessage]:
        return [row.as_given() for row in archive.read(self.db, self.branch)]

    def last_row(self) -> Stored:
        return next(tree.ancestors(self.db, self.thread, self.branch.head))

    def split(self, conversation: list[BaseMessage]) -> tuple[list[ShownTurn], list[BaseMessage]]:
        """The earlier turns, with their sizes, and the messages of the turn in progress."""
        start = len(conversation)
        while start and conversation[start - 1].id not in self.window.positions:
            start -= 1
        if start and not any(role_of(message) == "user" for message in conversation[start:]):
            start -= len(split_turns(conversation[:start])[-1])  # The last stored turn goes on.
        earlier = conversation[:start]
        for past in (self.past, self.past[:-1]):
            if earlier == [message for turn in past for message in turn.stored]:
                return past, conversation[start:]
        return self.presenter.past(replace(self.window, messages=earlier)), conversation[start:]


def _presenter(settings: Settings, thread_id: str) -> Presenter:
    unseen = {uid for name, uid in settings.refused_attachments.copy() if name == thread_id}
    return Presenter(
        settings.gauge.of(thread_id).counter,
        Repairer(settings.provider, settings.has_tools, unseen),
        Clock.at(settings.timezone),
        settings.always_dated or settings.timezone is not None,
        settings.message_filter,
    )
