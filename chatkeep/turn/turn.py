"""`Turn`: one exchange on one thread, from taking its lock to storing it."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

from langchain_core.messages import BaseMessage, SystemMessage

from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import StorageError, UsageError
from chatkeep.memory import branches
from chatkeep.memory.explain import Explanation, from_report
from chatkeep.memory.settings import Settings
from chatkeep.messages import checked_id, checked_user, last_input, role_of, to_messages
from chatkeep.request.builder import Materials, Recalled, Report, Request, build
from chatkeep.request.clock import Clock
from chatkeep.request.prompt import Frame, tool_schemas
from chatkeep.request.repair import Repairer, split_turns
from chatkeep.request.shares import Shares
from chatkeep.request.window import Measured, PastTurn, Presenter
from chatkeep.storage import archive, reports, threads
from chatkeep.storage.locks import Lease
from chatkeep.storage.records import Branch, Notes, Thread, Window
from chatkeep.turn import current_turn, inputs, storing, windows
from chatkeep.turn.recall import recall
from chatkeep.turn.tool_loop import ToolLoop, steps_start
from chatkeep.upkeep.jobs import Job, Kind
from chatkeep.upkeep.schedule import jobs_due

if TYPE_CHECKING:
    from chatkeep.memory.api import Memory

GRACE_SECONDS = 2  # How long a provider may take, after a reply's last token, to end its stream.

Prepare = Callable[[Thread], Thread]


def refuse_empty_id(thread: Thread) -> Thread:
    """An imported thread may have an empty id, so refuse only a new one."""
    if not (thread.id or thread.name):
        raise UsageError("thread_id is empty, which would make strangers share one thread.")
    return thread


class Turn:
    """Use it as `with memory.turn(...) as turn`, then call `request` and `commit`.

    The methods after those are their separate steps, which the graph's nodes call one by one.
    There a `conversation` is the window's messages followed by those of this turn.
    """

    thread: Thread
    branch: Branch
    window: Window
    notes: Notes

    def __init__(
        self,
        memory: "Memory",
        thread_id: str,
        user_id: str | None = None,
        settings: Settings | None = None,
        replacing: str | None = None,
    ) -> None:
        self.replacing = None if replacing is None else checked_id(replacing, "replacing")
        self.rewound_to: int | None = None  # The seq that it follows, if that is not the head.
        self.memory, self.settings = memory, settings or memory.settings
        self.thread_id, self.user_id = checked_id(thread_id), checked_user(user_id)
        self.lock_timeout = memory.lock_timeout
        self.gauge = self.settings.gauge.of(self.thread_id)
        self.counter = self.gauge.counter  # It stays the same for the whole turn.
        self.clock = Clock.at(self.settings.timezone)
        self.shows_time = self.settings.timezone is not None
        self.loop: ToolLoop | None = None
        self.has_tools = False
        self.keeps_signatures = True
        self.history_refused = False
        self.stored = False
        self.upkeep_due: dict[Kind, Job] = {}  # What is left for the caller to run, once stored.
        self._first_for_user = False
        self._lease: Lease | None = None
        self._replying = ExitStack()
        self._sized: Measured | None = None
        self._recalled: tuple[Any, Recalled] | None = None
        self._request: Request | None = None
        self._frame: Frame | None = None

    def __enter__(self) -> Self:
        current_turn.enter(self.open())
        return self

    async def __aenter__(self) -> Self:
        current_turn.enter(await self.aopen())
        return self

    def __exit__(self, *exception: object) -> None:
        current_turn.leave(self)
        self.release()

    async def __aexit__(self, *exception: object) -> None:
        current_turn.leave(self)
        await self.arelease()

    def request(
        self, messages: Any, *, system: str | SystemMessage | None = None, tools: Sequence[Any] = ()
    ) -> list[BaseMessage]:
        """What to send to the model, given this turn's messages so far. It writes nothing."""
        self._check_open()
        self.use(self.settings, bool(tools))
        prompt = SystemMessage(system) if system and isinstance(system, str) else system
        frame = Frame(
            [prompt] if isinstance(prompt, SystemMessage) else [], tools=tool_schemas(tools)
        )
        if frame != self._frame:
            self._frame, self.loop = frame, None
        conversation = self._conversation_with(messages)
        said = last_input(conversation).content
        if self._recalled is None or self._recalled[0] != said:  # Once for a whole tool loop.
            self._recalled = said, self.recall(conversation, frame)
            self.begin_reply()
        self._request = self.fit(conversation, frame, self._recalled[1])
        return list(self._request.messages)

    async def arequest(
        self, messages: Any, *, system: str | SystemMessage | None = None, tools: Sequence[Any] = ()
    ) -> list[BaseMessage]:
        run = in_own_thread if self.memory.vectors else in_thread
        return await run(self.request, messages, system=system, tools=tools)

    def commit(self, messages: Any) -> None:
        """Store this turn's messages, from the input to the reply, and free the thread."""
        self._commit(messages)
        self.run_upkeep()

    async def acommit(self, messages: Any) -> None:
        await in_thread(self._commit, messages)
        await self.arun_upkeep()

    def _commit(self, messages: Any) -> None:
        self._check_open()
        conversation = self._conversation_with(messages)
        if conversation == self.window.messages and self.replacing:
            raise UsageError("There are no messages. Give the new reply.")
        report = self._request.with_usage(conversation[-1]).report if self._request else None
        if self._request and self._frame:
            self.gauge.calibrate(self._request.messages, conversation[-1], self._frame.tools)
        try:
            self.store(conversation, report)
        finally:
            self.release()

    def explain(self) -> Explanation | None:
        """The last `request`, part by part."""
        if self._request is None:
            return None
        report = self._request.report
        summary = self.notes["summary"] if "summary" in report else ""
        return from_report(self.memory.db, self.thread, report, summary)

    def _conversation_with(self, given: Any) -> list[BaseMessage]:
        messages = [] if given is None else to_messages(given)
        if not (messages or self.replacing):
            raise UsageError("There are no messages. Give this turn's, starting with the input.")
        self.go_back_for(messages)
        return self.conversation(self.new_messages(messages))

    @property
    def is_open(self) -> bool:
        return self._lease is not None

    def _check_open(self) -> None:
        if not self.is_open:
            raise UsageError(
                "This turn is not open. Use it inside `with memory.turn(...) as turn`, and commit "
                "it only once."
            )

    # Taking and freeing the thread.

    def open(self, prepare: Prepare = refuse_empty_id) -> Self:
        """Wait for the thread, then read it. `prepare` may first change it, under the lock."""
        try:
            self._new_lease().acquire(self.lock_timeout)
            return self._begin(prepare)
        except BaseException:
            self.release()
            raise

    async def aopen(self, prepare: Prepare = refuse_empty_id) -> Self:
        try:
            await self._new_lease().aacquire(self.lock_timeout)
            return await in_thread(self._begin, prepare)
        except BaseException:
            await self.arelease()
            raise

    def _new_lease(self) -> Lease:
        if self._lease or self.stored:
            raise UsageError("A turn can be opened only once. Call memory.turn(...) for the next.")
        self._lease = Lease(self.memory.db.locks, self.thread_id)
        return self._lease

    def _begin(self, prepare: Prepare) -> Self:
        db = self.memory.db
        thread = prepare(threads.for_user(db, self.thread_id, self.user_id))
        self._first_for_user = not thread.id and thread.user_id is not None
        if thread.unclaimed:  # Now, so that this very turn knows what the user's others know.
            with db.transaction():
                threads.claim(db, thread)
        return self.read(thread)

    def begin_reply(self) -> None:
        """The caller is about to ask a model, which may share its server with upkeep."""
        self._replying.enter_context(self.settings.replying())

    @contextmanager
    def grace(self) -> Iterator[None]:
        """For a turn whose caller has left: free the thread soon, even if the block is stuck."""
        timer = threading.Timer(GRACE_SECONDS, self.release)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def release(self) -> None:
        self._replying.close()
        if lease := self._lease:
            if self._first_for_user and not self.stored:  # A failed turn, too, fixes the owner.
                with suppress(StorageError):
                    threads.reserve(self.memory.db, self.thread)
            lease.release()
        self._lease = None

    async def arelease(self) -> None:
        if self._lease:
            await in_thread(self.release)

    def read(self, thread: Thread) -> Self:
        """Start from the end of the live branch. Alone, without `open`, it serves for a preview."""
        self.thread, self.branch, self.notes = thread, archive.live(thread), thread.notes.copy()
        head = thread.head if self.rewound_to is None else self.rewound_to
        if head != thread.head:
            self.branch = archive.branch_to(self.memory.db, thread, head)
            self.notes = branches.notes_on(self.memory.db, self.branch, head)
        manner = self._manner
        if head == thread.head and (
            cached := self.memory.windows.get(thread, self.settings.budget)
        ):
            window, measured = cached
            turns = measured.turns if measured and measured.manner == manner else self._size(window)
            found = windows.bounded(window, turns, self.shares, self.notes["summarized"])
        elif head:
            summarized = self.notes["summarized"]
            found = windows.load(self.memory.db, thread, head, summarized, self._size, self.shares)
        else:
            found = Window(), []
        self.window, self._sized = found[0], Measured(found[0].messages, found[1], manner)
        return self

    def rewind(self, seq: int) -> None:
        """Start from the branch that ends at this message instead."""
        self.rewound_to = seq
        self.read(self.thread)

    def go_back_for(self, messages: Sequence[BaseMessage]) -> None:
        """With `replacing`: to before that user message if these have a new one, or else to it."""
        if self.replacing is not None and self.rewound_to is None:
            edits = any(role_of(message) == "user" for message in messages)
            self.rewind(branches.starting_point(self.memory.db, self.thread, self.replacing, edits))

    def start_from(self, window: Window, notes: Notes) -> None:
        """Start from an earlier state of the thread, with the notes that it had then."""
        self.window = window
        self.branch = archive.branch_to(self.memory.db, self.thread, window.head)
        if window.head != self.thread.head:
            self.notes = branches.notes_on(self.memory.db, self.branch, window.head)
            # A paused turn's checkpoint is given the thread's notes, and not those that it had.
            are_its_own = notes != self.thread.notes
            if are_its_own and not self.notes["summary"]:
                self.notes = notes | {"extracted": self.notes["extracted"]}

    # Building a request.

    @property
    def shares(self) -> Shares:
        return Shares(
            self.gauge.within(self.settings.budget), self.settings.recall_budget, self.has_tools
        )

    @property
    def presenter(self) -> Presenter:
        settings = self.settings
        unseen = {
            uid for name, uid in settings.refused_attachments.copy() if name == self.thread_id
        }
        repairer = Repairer(settings.provider, self.has_tools, unseen, self.keeps_signatures)
        return Presenter(
            self.counter, repairer, self.clock, self.shows_time, settings.message_filter
        )

    def new_messages(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return inputs.without_copy(self.memory.db, self.branch, self.window, messages)

    def conversation(self, new_messages: list[BaseMessage]) -> list[BaseMessage]:
        """The window with the new messages. One that has a stored message's id replaces it."""
        return list({m.id: m for m in (*self.window.messages, *new_messages)}.values())

    def split(self, conversation: list[BaseMessage]) -> tuple[list[PastTurn], list[BaseMessage]]:
        """The earlier turns, with their sizes, and the messages of the turn in progress."""
        start = len(conversation)
        while start and conversation[start - 1].id not in self.window.positions:
            start -= 1
        if start and not any(message.type == "human" for message in conversation[start:]):
            # A stored question is being answered, or a stored tool call.
            last = split_turns(conversation[:start])[-1]
            if last[-1].type == "human" or any(m.type == "tool" for m in conversation[start:][:1]):
                start -= len(last)
        earlier = conversation[:start]
        if self._sized is None or self._sized.messages != earlier:
            turns = self._size(replace(self.window, messages=earlier))
            self._sized = Measured(earlier, turns, self._manner)
        return self._sized.turns, conversation[start:]

    def _size(self, window: Window, known: Sequence[PastTurn] = ()) -> list[PastTurn]:
        return self.presenter.past(window, self.shares.old_tool_result, known)

    @property
    def _manner(self) -> object:
        return self.presenter.manner(self.shares.old_tool_result)

    def use(self, settings: Settings, has_tools: bool) -> None:
        """Go on with the settings of the model that is about to be called."""
        before = self.settings.budget, self.settings.provider, self.has_tools
        self.settings, self.has_tools = settings, has_tools
        if before != (settings.budget, settings.provider, has_tools):
            self.loop = None
            self.read(self.thread)

    def recount(self) -> None:
        """Measure the earlier turns again, since they are now shown differently."""
        self._sized = None

    def recall(self, conversation: list[BaseMessage], frame: Frame) -> Recalled:
        return recall(self, conversation, frame)

    async def arecall(self, conversation: list[BaseMessage], frame: Frame) -> Recalled:
        run = in_own_thread if self.memory.vectors else in_thread
        return await run(self.recall, conversation, frame)

    def fit(
        self,
        conversation: list[BaseMessage],
        frame: Frame,
        recalled: Recalled,
        budget: int | None = None,
        with_summary: bool = True,
    ) -> Request:
        past, current = self.split(conversation)
        presenter, start = self.presenter, steps_start(current) if frame.tools else len(current)
        loop = self.loop and self.loop.continued(current, presenter)
        if not loop:
            summary = self.notes["summary"] if with_summary else ""
            opening = current[:start]
            materials = Materials(
                presenter,
                self.thread,
                frame,
                past,
                opening,
                summary,
                recalled,
                self.window.times.get(past[-1].last) if past else None,
                self.branch.length
                - sum(message.id in self.window.positions for message in current),
            )
            request = build(
                materials, self.shares if budget is None else replace(self.shares, total=budget)
            )
            if not frame.tools:
                return request
            loop = ToolLoop.of(request, opening).continued(current, presenter)
        self.loop = cast(ToolLoop, loop)
        return self.loop.request

    # Storing.

    def store(
        self,
        conversation: list[BaseMessage],
        report: Report | None = None,
        checkpoint: Callable[[Window], None] | None = None,
    ) -> Window:
        """Write the turn in one transaction, with the graph's `checkpoint` if there is one."""
        db, thread = self.memory.db, self.thread
        conversation = [message for message in conversation if not inputs.is_reminder(message)]
        past, current = self.split(conversation)
        follows_import = thread.appended > storing.BULK
        unchanged = conversation[: len(self.window.messages)] == self.window.messages
        with self.lease.confirmed(), db.transaction(), db.batching():
            threads.claim(db, thread)
            window = storing.write(db, thread, self.window, self.notes, conversation)
            if self.history_refused:  # Then the conversation can go on from this turn.
                window, past = window.without_first(len(conversation) - len(current)), []
                thread.window_floor = window.before
            turns = self._size(window, past[:-1] if unchanged else ())  # The last may have grown.
            kept, _ = windows.bounded(window, turns, self.shares, thread.notes["summarized"])
            if checkpoint:
                checkpoint(kept)
            else:
                threads.outdate_checkpoint(thread)
            if report and current:
                reports.add(db, thread, report, self.notes["summary"])
            threads.save(db, thread)
            jobs = jobs_due(self, [] if follows_import else turns, window.before, report)
        self.stored, self.notes = True, thread.notes
        manner = self._manner
        reusable = kept is window and self._sized and self._sized.manner == manner
        measured = Measured(kept.messages, turns, manner) if reusable else None
        self.memory.windows.put(thread, self.settings.budget, kept, measured)
        for job in jobs:
            if self.memory.background:
                self.memory.upkeep.submit(job)
            else:
                self.upkeep_due[job.kind] = job
        return kept

    def store_pause(self, checkpoint: Callable[[], None], values: Mapping[str, str]) -> None:
        """A paused turn is only a checkpoint. The archive gets its messages when it finishes."""
        db, thread = self.memory.db, self.thread
        with self.lease.confirmed(), db.transaction():
            threads.claim(db, thread)
            if self.window.head == thread.head and self.notes != thread.notes:
                thread.rewrite_notes(self.notes)
            checkpoint()
            threads.save(db, thread)
            threads.set_paused_request(db, thread, self.loop.dumps() if self.loop else None)
            threads.set_paused_values(db, thread, values)

    @property
    def lease(self) -> Lease:
        self._check_open()
        return cast(Lease, self._lease)

    def plan_upkeep(self) -> list[Job]:
        """The upkeep that is due on the thread as it was read."""
        return jobs_due(self, self._size(self.window), self.window.before, None)

    def run_upkeep(self, *kinds: Kind) -> None:
        """Without a background worker, do these kinds of upkeep now, or all that are due."""
        for kind in kinds or list(self.upkeep_due):
            if job := self.upkeep_due.pop(kind, None):
                self.memory.upkeep.run_inline(job)

    async def arun_upkeep(self, *kinds: Kind) -> None:
        if self.upkeep_due.keys() & (kinds or self.upkeep_due):
            await in_own_thread(self.run_upkeep, *kinds)
