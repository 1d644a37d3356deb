"""`Turn`: one exchange on one thread. Every front end only translates to it."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import tzinfo
from typing import Final, Self, TypeVar

from langchain_core.messages import BaseMessage

from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import ChatkeepError, ModelError, StorageError, TooLongError, UsageError
from chatkeep.memory import branches
from chatkeep.memory.settings import Settings
from chatkeep.messages import (
    checked_id,
    checked_user,
    has_own_id,
    identified,
    last_input,
    to_messages,
)
from chatkeep.models import failures
from chatkeep.request.attachments import Carried, Recalled
from chatkeep.request.clock import as_zone
from chatkeep.request.prompt import Frame
from chatkeep.storage import threads
from chatkeep.storage.locks import Lease
from chatkeep.storage.records import Thread, Window
from chatkeep.turn import broken_off, inputs, reading, requests, storing
from chatkeep.turn.base import Base, Fence, Resources, fence_of
from chatkeep.turn.inputs import Source
from chatkeep.turn.recall import recall, refreshed
from chatkeep.turn.requests import Prepared
from chatkeep.turn.storing import Also
from chatkeep.upkeep import schedule
from chatkeep.upkeep.jobs import Job, Kind

GRACE_SECONDS = 2  # How long a provider may take, after a reply's last token, to end its stream.

T = TypeVar("T")
Before = Callable[[Thread], Thread]  # It may change the thread under the lock, before it is read.
unchanged: Before = threads.refuse_empty_id


class Turn:
    """Read the thread, `accept` the input, `prepare` a request, ask a model, and `commit`.

    A turn is `open` for its whole length, only to commit, or never, as for a preview. A
    `conversation` is the window's messages, followed by those of this turn.
    """

    _base: Base

    def __init__(
        self,
        memory: Resources,
        thread_id: str,
        user_id: str | None = None,
        settings: Settings | None = None,
        *,
        timezone: str | tzinfo | None = None,
        replacing: str | None = None,
        node: str = "",
        detached: bool = False,
    ) -> None:
        """`node` names the agent in its host. A `detached` turn reads only the user's memory."""
        self.memory: Final = memory
        self.thread_id: Final = checked_id(thread_id)
        self.user_id: Final = checked_user(user_id)
        self.replacing: Final = None if replacing is None else checked_id(replacing, "replacing")
        self.detached: Final = detached
        self._node, self._source = node, Source.VERBATIM
        settings = settings or memory.settings
        self._settings = replace(settings, timezone=as_zone(timezone)) if timezone else settings
        self._lease: Lease | None = None
        self._rewound_to: int | None = None
        self._began_at: Fence | None = None
        self._request: Prepared | None = None
        self._before: Prepared | None = None  # The one that it follows, for when it is refused.
        self._stored = self._reserves = False
        self._due: list[Job] = []
        self._so_far: list[BaseMessage] = []
        self._fence_at_tools: Fence | None = None
        self._breaking_off = threading.Lock()  # Parallel tools may each fail.
        self._results: list[BaseMessage] = []  # Of the calls with which `_so_far` ends.

    @property
    def base(self) -> Base:
        return self._base

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def request(self) -> Prepared | None:
        """The latest."""
        return self._request

    @property
    def rewound_to(self) -> int | None:
        """The seq that the turn follows, if it has gone back."""
        return self._rewound_to

    @property
    def is_open(self) -> bool:
        return self._lease is not None

    @property
    def stored(self) -> bool:
        return self._stored

    @property
    def upkeep_due(self) -> list[Kind]:
        """What is left for the caller to run, once the turn is stored."""
        return [job.kind for job in self._due]

    # Taking, reading and freeing the thread.

    def open(self, before: Before = unchanged) -> Self:
        """Wait for the thread, then read it."""
        self._lease = Lease(self.memory.db.locks, self.thread_id)
        try:
            self._lease.acquire(self._settings.lock_timeout)
            return self._begin(before)
        except BaseException:
            self.release()
            raise

    async def aopen(self, before: Before = unchanged) -> Self:
        self._lease = Lease(self.memory.db.locks, self.thread_id)
        try:
            await self._lease.aacquire(self._settings.lock_timeout)
            return await in_thread(self._begin, before)
        except BaseException:
            await self.arelease()
            raise

    def _begin(self, before: Before) -> Self:
        thread = before(self._row())
        if thread.unclaimed:  # Now, so that this very turn knows what the user's others know.
            with self.memory.db.transaction():
                threads.claim(self.memory.db, thread)
        self._reserves = True
        return self._read(thread)

    def read(self) -> Self:
        """Alone, it locks nothing and writes nothing."""
        return self._read(self._row())

    def _row(self) -> Thread:
        thread = threads.for_user(self.memory.db, self.thread_id, self.user_id)
        return thread.without_messages() if self.detached else thread

    def _read(self, thread: Thread) -> Self:
        self._base = Base.read(self.memory, self._settings, thread, self._rewound_to)
        return self

    def release(self) -> None:
        if lease := self._lease:
            self._reserve()
            lease.release()
        self._lease = None

    async def arelease(self) -> None:
        if self._lease:
            await in_thread(self.release)

    def _reserve(self) -> None:
        """A first turn fixes the thread's owner even if it fails."""
        if self._reserves and not self._stored:
            with suppress(StorageError):
                threads.reserve(self.memory.db, self._base.thread)

    def locked(self, work: Callable[[], T], before: Before = unchanged) -> T:
        """Hold the thread only for this work, then do the upkeep that it leaves."""
        try:
            self.open(before)
            result = work()
        finally:
            self.release()
        self.run_upkeep()
        return result

    async def alocked(self, work: Callable[[], T], before: Before = unchanged) -> T:
        try:
            await self.aopen(before)
            result = await in_thread(work)
        finally:
            await self.arelease()
        await self.arun_upkeep()
        return result

    @contextmanager
    def grace(self) -> Iterator[None]:
        """For a turn whose caller has left: free the thread soon, even if the block is stuck."""
        timer = threading.Timer(GRACE_SECONDS, self.release)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    async def off_loop(self, work: Callable[[], T]) -> T:
        """For work that recalls, and so may have to wait for an embedder."""
        return await (in_own_thread if self._settings.embeddings else in_thread)(work)

    # Where it starts.

    def use(self, settings: Settings, has_tools: bool) -> None:
        """Go on with the settings of the model that is about to be called."""
        old = self._settings
        self._settings = replace(settings, timezone=old.timezone, has_tools=has_tools)
        if (old.budget, old.provider, old.has_tools) != (
            settings.budget,
            settings.provider,
            has_tools,
        ):
            self._request = None
            self._read(self._base.thread)
        else:
            self._base = replace(self._base, settings=self._settings)

    def rewind(self, seq: int | None) -> None:
        if seq is not None:
            self._rewound_to = seq
            self._read(self._base.thread)

    def start_from(self, base: Base) -> None:
        """For an edit, or a run from a checkpoint: another view of the thread that was read."""
        self._base = base

    def resume(self, began_at: str, rewound_to: int | None) -> None:
        """Go on with a turn that a host has kept, unless something was forgotten meanwhile."""
        self._began_at, self._source = Fence(began_at), Source.CHECKPOINT
        self._check_fence(self._base.fence)
        self.rewind(rewound_to)

    def resume_pause(self, with_request: bool) -> dict[str, str]:
        """Go on with the turn that `pause` stored. Returns the values that it kept."""
        sent, values = threads.paused_turn(self.memory.db, self._base.thread)
        self._request = Prepared.loads(sent) if sent and with_request else None
        return values

    def check(self) -> None:
        """For a turn that does not hold its thread, before it sends or does anything."""
        self._check_fence(fence_of(self.memory.db, self._row()))

    def _check_fence(self, now: Fence) -> None:
        if self._began_at not in (None, now):
            threads.refuse(self._base.thread, "Part of its memory was forgotten")

    def accept(self, messages: list[BaseMessage], source: Source) -> list[BaseMessage]:
        """Which of these are new. The turn goes back in the thread if they ask for that."""
        self._source = source
        is_input = self._go_back_for(messages) or source is Source.VERBATIM
        accepted = inputs.accept(self._base, messages if is_input else [], source, self._node)
        self.rewind(accepted.head)
        new = [*accepted.earlier, *accepted.current]
        if source in (Source.CLIENT, Source.HOST):
            new[:0] = inputs.changed_prompt(self._base, messages, new)
        if not source.is_host:
            return new
        # A host may bring a whole long chat, which this turn should be able to recall from.
        thread = threads.refuse_empty_id(self._base.thread)
        count = (
            0 if self._base.is_rewound or not accepted.earlier else len(new) - len(accepted.current)
        )
        if (count or thread.unclaimed) and not self.is_open:
            return self.locked(lambda: self.accept(messages, source))
        self._began_at = self._base.fence
        if count:
            self._append(new[:count])
        return new[count:]

    def _go_back_for(self, messages: list[BaseMessage]) -> bool:
        """With `replacing`: to before that question if these have a new one, or else to it."""
        if self.replacing is None or self._rewound_to is not None:
            return True
        base, edits = (
            self._base,
            inputs.has_question(self._base, messages, self._source, self.replacing),
        )
        self.rewind(branches.starting_point(base.db, base.thread, self.replacing, edits))
        return edits

    def conversation(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The window, then this turn's messages. A concurrent run may have stored them."""
        window, is_shared = self._base.window, self._source is Source.CHECKPOINT
        if resumed := broken_off.rejoined(window.messages, messages):
            return resumed
        if is_shared and messages and all(m.id in window.positions for m in messages):
            return list(window.messages)
        known = [m for m in messages if m.id in window.positions and m.type == "human"]
        repeats = [
            m for m in known if (is_shared or has_own_id(m)) and inputs.is_stored(self._base, m)
        ]
        new = (
            [m for m in messages if not any(m is other for other in repeats)]
            if repeats
            else messages
        )
        ids = {message.id for message in new if message.id}
        are_distinct = len(ids) == len(new) and ids.isdisjoint(window.positions)
        return [*window.messages, *(new if are_distinct else identified(new, window.positions))]

    # Asking a model.

    def recall(self, conversation: list[BaseMessage], frame: Frame) -> Recalled:
        found = recall(self._base, conversation, frame)
        return replace(found, readings=reading.read_again(self._base, conversation))

    def prepare(
        self, conversation: list[BaseMessage], frame: Frame, recalled: Recalled | None = None
    ) -> Prepared:
        """The next request. Unless it is given what was `recalled`, it recalls once a question."""
        previous = self._request
        if previous and previous.conversation:
            is_same = last_input(previous.conversation).content == last_input(conversation).content
            previous = previous if is_same else None
        if previous:
            recalled = refreshed(self._base, previous.recalled, previous.report)
        recalled = recalled or self.recall(conversation, frame)
        self._request = requests.prepare(self._base, conversation, frame, recalled, previous)
        self._before = previous and replace(previous, current=None)
        return self._request

    @contextmanager
    def asking(self, may_retry: Callable[[], bool] = lambda: True) -> Iterator[list[BaseMessage]]:
        """Gives what to send. If it swallows an error, ask again: the request has fallen back."""
        request, model = self._prepared(), self._settings.model
        if model and model.truncating and not request.is_for_chain:
            model.truncating.check_input(
                request.conversation, self._settings.gauge.of(self.thread_id)
            )
        try:
            with self._settings.replying():
                yield request.messages
        except Exception as error:
            if not (may_retry() and self.retry(error)):
                raise

    def retry(self, error: Exception) -> bool:
        """Make the request smaller or plainer, if that may avoid the error."""
        refused, cause = self._prepared(), error if isinstance(error, ModelError) else None
        cause = cause or failures.explain(error, self._settings.provider, sent=refused.messages)
        if not (cause and refused.frame):
            return False
        if not (fallback := requests.fall_back(self._base, refused, cause)):
            return False
        base = self._base = self._base.with_window(self._base.window)
        request = requests.prepare(
            base, refused.conversation, refused.frame, refused.recalled, self._before, fallback
        )
        if isinstance(cause, TooLongError) and request.tokens >= refused.tokens:
            return False
        self._request = request
        return True

    def answered(self, reply: BaseMessage) -> None:
        """Learn from the reply how much the model takes."""
        if request := self._request:
            self._request = requests.answered(self._base, request, reply)

    def _prepared(self) -> Prepared:
        if self._request is None:
            raise UsageError("No request has been prepared.")
        return self._request

    # Running tools.

    @property
    def so_far(self) -> list[BaseMessage]:
        """This turn's messages, when it last called tools, and the results that have come."""
        return [*self._so_far, *self._results]

    def reached(self, messages: list[BaseMessage]) -> None:
        if [m.id for m in messages[-1:]] != [m.id for m in self._so_far[-1:]]:
            self._results = []
        self._so_far, self._fence_at_tools = messages, self._base.fence

    def tools_finished(self, results: Sequence[BaseMessage]) -> None:
        self._results += results

    def break_off(self) -> None:
        """Store what the tools have done, though the turn has not finished. It may yet go on."""
        if not (self.detached or self._stored) and broken_off.work_in(self.so_far):
            with suppress(ChatkeepError), self._breaking_off:  # It must hide no other error.
                self._store_work() if self.is_open else self.locked(self._store_work)

    def _store_work(self) -> None:
        if self._base.fence != self._fence_at_tools:
            return
        work, live_head = broken_off.work_in(self.so_far), self._base.thread.head
        was_rewound = self._base.is_rewound
        self._store(self.conversation(to_messages(work)), None, self._request)
        if was_rewound:  # Half an answer does not replace a whole one.
            with self._writing():
                branches.make_live(self.memory.db, self._base.writable_row(), live_head)
        self._stored = False
        self.read()

    # Storing.

    def commit(self, conversation: list[BaseMessage], also: Also | None = None) -> Window:
        """Check the reply, and store the turn in one transaction with what `also` writes."""
        return self._store(
            storing.with_checked_reply(self._base, conversation), also, self._request
        )

    def edit(self, conversation: list[BaseMessage], also: Also) -> Window:
        """Make the live branch end in this conversation, which no model was asked about."""
        return self._store(conversation, also, None)

    def _store(
        self, conversation: list[BaseMessage], also: Also | None, request: Prepared | None
    ) -> Window:
        with self._writing():
            thread = self._base.writable_row()
            if self._began_at:
                self._check_fence(self._base.fence)
                thread.host_erasures = self._began_at
            if request and self._node:
                request = replace(request, report=request.report | {"node": self._node})
            base, jobs = storing.store(self._base, thread, conversation, request, also)
        self._base, self._stored = base, True
        if not base.settings.whole_history:
            carried, manner = (
                request.recalled.carried if request else Carried(),
                base.presenter.manner,
            )
            self.memory.windows.put(
                thread, base.settings.budget, base.window, base.past, manner, carried
            )
        self._due += self.memory.upkeep.schedule(jobs)
        return base.window

    def append(self, messages: list[BaseMessage]) -> None:
        """Add messages that no model is asked about. The turn can go on afterwards."""
        if new := inputs.unstored(self._base, messages):
            self._append(new)
            self._due += schedule.to_be_searchable(self._settings, self._base.thread, new)

    def _append(self, messages: list[BaseMessage]) -> None:
        with self._writing():
            self._read(storing.append(self._base.db, self._base.writable_row(), messages))

    def pause(self, also: Also, values: Mapping[str, str], keeps_request: bool) -> None:
        """A paused turn is only a checkpoint. The archive gets its messages when it finishes."""
        with self._writing():
            storing.pause(self._base, also, self._request if keeps_request else None, values)

    def abandon(self, messages: Sequence[BaseMessage]) -> None:
        """A host holds these, and later turns are to pass over them unless they get stored."""
        if self.detached or self._stored:
            return
        self._reserves = hasattr(self, "_base")
        self._reserve()
        with suppress(StorageError), self.memory.db.transaction():  # It must hide no other error.
            inputs.mark_abandoned(self.memory.db, self.thread_id, messages, self.replacing)

    def _writing(self) -> AbstractContextManager[None]:
        if self._lease is None:
            raise UsageError("This turn is not open, so nothing can be stored.")
        return self._lease.confirmed()

    def run_upkeep(self, *kinds: Kind) -> None:
        """Do these kinds of upkeep now, if they were left to the caller, or all that were."""
        for job in [job for job in self._due if job.kind in kinds or not kinds]:
            self._due.remove(job)
            self.memory.upkeep.run_inline(job)

    async def arun_upkeep(self, *kinds: Kind) -> None:
        if any(kind in kinds or not kinds for kind in self.upkeep_due):
            await in_own_thread(self.run_upkeep, *kinds)
