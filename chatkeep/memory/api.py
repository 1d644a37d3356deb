"""`Memory`: the stored conversations, and turns on them."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context
from datetime import date, timedelta, tzinfo
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, Unpack
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from chatkeep.adapters.direct import DirectTurn
from chatkeep.adapters.history.chat_history import ChatHistory
from chatkeep.checkpoints.backends import saver_for
from chatkeep.checkpoints.host import HostSaver
from chatkeep.errors import ChatkeepError, ModelError, UsageError, needs_extra
from chatkeep.facts import by_hand, hiding
from chatkeep.facts.hiding import Hidden
from chatkeep.facts.table import holds_one, topic_of
from chatkeep.facts.table import listed as listed_facts
from chatkeep.forget.eraser import Forgotten
from chatkeep.forget.selection import Forgetter, check_choice
from chatkeep.memory import branches, explain, history
from chatkeep.memory.explain import Explanation
from chatkeep.memory.history import ThreadInfo
from chatkeep.memory.settings import Options, Settings, resolved
from chatkeep.memory.startup import Follower, open_archive
from chatkeep.memory.tools import read_memory
from chatkeep.messages import (
    MAX_TITLE_LENGTH,
    as_title,
    checked_id,
    checked_user,
    well_formed,
)
from chatkeep.request.clock import Clock
from chatkeep.search import index
from chatkeep.search.finding import find
from chatkeep.search.periods import between
from chatkeep.storage import archive, threads, tree
from chatkeep.storage.database import Database, Location
from chatkeep.storage.locks import Lease
from chatkeep.storage.records import (
    INSTRUCTION,
    LONGEST_FACT,
    THREAD_SPAN,
    Fact,
    Thread,
    blank_notes,
)
from chatkeep.turn import current_turn
from chatkeep.turn.turn import Turn
from chatkeep.turn.windows import WindowCache
from chatkeep.upkeep import jobs, schedule
from chatkeep.upkeep.jobs import Job, Upkeep

if TYPE_CHECKING:
    from chatkeep.adapters.agent.middleware import ChatkeepMiddleware
    from chatkeep.search.vectors import Vectors

logger = logging.getLogger(__name__)

_NEAREST_FOUND = 10

# Graphs that share an InMemorySaver share its threads, so they must share their archive too.
_in_memory: WeakKeyDictionary[InMemorySaver, Database] = WeakKeyDictionary()


class Memory:
    """The conversations in one database. docs/api.md describes the parameters."""

    def __init__(
        self,
        db: Location | None = None,
        *,
        checkpointer: BaseCheckpointSaver[Any] | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        # An InMemorySaver's archive lasts as long as that saver, not until `close`.
        self.in_memory = db is None and isinstance(checkpointer, InMemorySaver)
        given = resolved(options, base_url, api_key)
        self.settings = Settings(background=not self.in_memory).changed(given)
        if db is None and isinstance(checkpointer, InMemorySaver):
            self.db = _in_memory.get(checkpointer) or open_archive(":memory:")
            _in_memory[checkpointer] = self.db
        else:
            self.db = open_archive((os.environ.get("CHATKEEP_DB") or None) if db is None else db)
        own_saver = saver_for(self.db)
        own_saver.follower = Follower(self.db)
        self.saver: BaseCheckpointSaver[Any] = checkpointer or own_saver
        self.checkpointer = HostSaver(own_saver)
        self.windows, self.upkeep, self._closed = WindowCache(), Upkeep(self.db), False

    @property
    def background(self) -> bool:
        return self.settings.background

    @property
    def vectors(self) -> "Vectors | None":
        return self.upkeep.vectors(self.settings)

    def turn(
        self,
        thread_id: str,
        user_id: str | None = None,
        *,
        timezone: str | tzinfo | None = None,
        replacing: str | None = None,
        preview: bool = False,
    ) -> DirectTurn:
        """One exchange on a thread, for `with` or `async with`. It holds the thread meanwhile.

        A `preview` does not, and cannot commit.
        """
        turn = Turn(self, thread_id, user_id, timezone=timezone, replacing=replacing)
        return DirectTurn(turn, preview)

    def chat_history(
        self, session_id: str, user_id: str | None = None, import_from: Any = None
    ) -> ChatHistory:
        """A thread as a chat history, for a `get_session_history` factory to return."""
        return ChatHistory(self, session_id, user_id, import_from)

    def middleware(self, *, read_tool: bool | None = None) -> "ChatkeepMiddleware":
        """For `langchain.agents.create_agent(..., middleware=[memory.middleware()])`."""
        with needs_extra("langchain"):
            from chatkeep.adapters.agent.middleware import ChatkeepMiddleware
        is_wanted = self.settings.read_tool if read_tool is None else read_tool
        return ChatkeepMiddleware(self, [read_memory] if is_wanted else [])

    def catch_up(self, thread_id: str | None = None) -> bool:
        """Do the upkeep that is due now, and return whether all of it succeeded.

        Without a thread, that is the upkeep of the turns that this `Memory` has served.
        """
        if thread_id is None:
            return self.upkeep.catch_up(self.upkeep.unfinished())
        return self.upkeep.catch_up(self._upkeep_due(thread_id))

    def summarize(self, thread_id: str) -> None:
        """Write the summary and facts of a whole thread now, such as one that was imported."""
        if self.settings.memory_model is None:
            raise UsageError("Summarising needs a model. Pass memory_model=.")
        thread = threads.named(self.db, checked_id(thread_id))
        with self.db.transaction():
            if thread.notes["skipped"]:
                threads.advance_notes(self.db, thread, blank_notes())
            threads.mark_due(
                self.db,
                thread,
                summary=thread.head,
                facts=thread.head * (self.settings.facts is not False),
            )
        for kind in ("summarize", "extract"):
            job = Job(kind, thread.name, thread.scope, self.settings)
            try:
                Context().run(self.upkeep.run, job)
            except ChatkeepError:
                raise
            except Exception as error:
                raise ModelError(f"The memory model failed: {error!r:.300}. Try again.") from error

    def history(
        self,
        thread_id: str,
        *,
        limit: int | None = None,
        before: str | None = None,
        after: str | None = None,
    ) -> list[BaseMessage]:
        """The thread's messages, oldest first: all, or the last `limit`, or those next to one."""
        thread = threads.named(self.db, checked_id(thread_id))
        ids = (None if uid is None else checked_id(uid, "A message id") for uid in (before, after))
        return history.messages(self.db, thread, limit, *ids)

    def threads(
        self, user_id: str | None = None, *, limit: int | None = None, before: str | None = None
    ) -> list[ThreadInfo]:
        """The threads, or those of one user, newest first. A page ends `before` the next."""
        last = None if before is None else checked_id(before, "before")
        return history.thread_infos(self.db, checked_user(user_id), limit, last)

    def thread(self, thread_id: str) -> ThreadInfo | None:
        found = threads.named(self.db, checked_id(thread_id))
        return history.info_of(self.db, found) if found.id else None

    def users(self) -> list[str]:
        return threads.users(self.db)

    def rename(self, thread_id: str, title: str) -> None:
        """With an empty title, it is again the first user message."""
        if not isinstance(title, str) or len(title) > MAX_TITLE_LENGTH:
            raise UsageError(f"A title must be text of at most {MAX_TITLE_LENGTH} characters.")
        if not (thread := threads.named(self.db, checked_id(thread_id))).id:
            raise UsageError(f"There is no thread {thread_id!r}.")
        threads.set_title(self.db, thread, as_title(title))

    def branches(self, thread_id: str, message_id: str) -> list[BaseMessage]:
        """The message's alternatives, itself included, oldest first."""
        thread = threads.named(self.db, checked_id(thread_id))
        row = tree.located(self.db, thread, checked_id(message_id, "message_id"))
        return branches.alternatives(self.db, thread, row)

    def switch(self, thread_id: str, message_id: str) -> None:
        """Make the message live, with what last followed it."""
        with self.lock(thread_id) as thread:
            row = tree.located(self.db, thread, checked_id(message_id, "message_id"))
            if row.live:
                return
            branches.make_live(self.db, thread, tree.newest_leaf(self.db, thread, row.seq))
            due = self._upkeep_due(thread_id)
        for job in self.upkeep.schedule(due):
            self.upkeep.run_inline(job)

    def append(self, thread_id: str, messages: Any, user_id: str | None = None) -> None:
        """Add messages without calling a model. `created_at` dates one."""
        self.chat_history(checked_id(thread_id), user_id).add_messages(messages)

    async def aappend(self, thread_id: str, messages: Any, user_id: str | None = None) -> None:
        await self.chat_history(checked_id(thread_id), user_id).aadd_messages(messages)

    def _upkeep_due(self, thread_id: str) -> list[Job]:
        base = Turn(self, thread_id).read().base
        return schedule.jobs_due(self.db, self.settings, base.thread, base.past, base.window.before)

    def search(
        self,
        query: str,
        thread_id: str | None = None,
        user_id: str | None = None,
        *,
        limit: int = 20,
        since: date | str | None = None,
        until: date | str | None = None,
        everywhere: bool = False,
    ) -> list[BaseMessage]:
        """Matching messages, best first. `response_metadata` has their time and thread."""
        within, clock = between(since, until), Clock.at(self.settings.timezone)
        if everywhere and (thread_id, user_id) != (None, None):
            raise UsageError("everywhere=True goes with no thread_id or user_id.")
        thread = None if everywhere else self._scope(thread_id, user_id)
        if thread and thread.scope:
            index.finish(self.db, thread.scope)
            if self.vectors:  # Imported messages have no vectors until their first turn.
                self.upkeep.run_inline(Job("embed", thread.name, thread.scope, self.settings))
        meaning = self.vectors.nearest(thread, query, _NEAREST_FOUND) if self.vectors else {}
        rows = find(
            self.db,
            thread,
            query,
            thread_id is not None,
            max(limit, 0),
            meaning,
            within,
            clock.today,
            clock.day,
        )
        names = threads.names(self.db, [row.address // THREAD_SPAN for row in rows])
        found = [row.dated() for row in rows]
        for row, message in zip(rows, found, strict=True):
            message.response_metadata["thread_id"] = names.get(row.address // THREAD_SPAN)
        return found

    def facts(
        self, thread_id: str | None = None, user_id: str | None = None, *, withdrawn: bool = False
    ) -> list[Fact]:
        """The current facts of this thread or user or, instead, those that were `withdrawn`."""
        return listed_facts(self.db, archive.live(self._settled(thread_id, user_id)), withdrawn)

    def set_fact(
        self,
        key: str,
        value: str,
        thread_id: str | None = None,
        user_id: str | None = None,
        *,
        replace: bool | str | None = None,
    ) -> None:
        """Add a value by hand, in place of all others of its key, none, or the one to `replace`."""
        key, value = _fact_text("key", key), _fact_text("value", value)
        key = INSTRUCTION if topic_of(key) == topic_of(INSTRUCTION) else key
        # A tool may call this in a thread's first turn, when only that turn knows the owner.
        turn = None if thread_id is None else current_turn.running_on(self, checked_id(thread_id))
        thread = self._settled(thread_id, turn.user_id if turn and not user_id else user_id)
        with self.db.transaction():
            if thread_id is not None and not thread.id:
                threads.claim(self.db, threads.refuse_empty_id(thread))
            scope = thread.scope or threads.new_scope(self.db, thread.user_id)
            if not isinstance(replace, str):
                replaces = holds_one(key) if replace is None else replace
                by_hand.set_value(self.db, scope, key, value, replaces)
            elif not by_hand.correct(self.db, scope, key, _fact_text("value", replace), value):
                raise UsageError(f"There is no fact named {key!r} with the value {replace!r}.")

    def delete_fact(
        self,
        key: str,
        thread_id: str | None = None,
        user_id: str | None = None,
        *,
        value: str | None = None,
    ) -> None:
        """Delete one wrong value, or a key with all its values. The messages stay."""
        scope = self._settled(thread_id, user_id).scope
        with self.db.transaction():
            if not by_hand.delete(self.db, scope, key, value):
                with_value = "" if value is None else f" with the value {value!r}"
                raise UsageError(f"There is no fact named {key!r}{with_value}.")

    def hidden(self, thread_id: str | None = None, user_id: str | None = None) -> list[Hidden]:
        """The turns that recall leaves out, because the user asked in the chat to forget them."""
        return hiding.listed(self.db, self._settled(thread_id, user_id).scope)

    def unhide(self, words: str, thread_id: str | None = None, user_id: str | None = None) -> None:
        """Undo the requests that hid these `Hidden.words`."""
        scope = self._settled(thread_id, user_id).scope
        with self.db.transaction():
            if not hiding.unhide(self.db, scope, words):
                raise UsageError(f"Nothing is hidden for the words {words!r:.60}.")

    def explain(self, thread_id: str, message_id: str | None = None) -> Explanation | None:
        """The request for that reply, or for the last. None if chatkeep did not build one."""
        uid = None if message_id is None else checked_id(message_id, "message_id")
        return explain.explain(self.db, threads.named(self.db, checked_id(thread_id)), uid)

    def forget(
        self,
        thread_id: str | None = None,
        user_id: str | None = None,
        containing: str | None = None,
        *,
        message_id: str | None = None,
        older_than: timedelta | None = None,
        everywhere: bool = False,
        dry_run: bool = False,
        sample: int = 6,
    ) -> Forgotten:
        """Erase a thread or a user, or only the part that one of the other arguments picks."""
        ids = None if thread_id is None else checked_id(thread_id), checked_user(user_id)
        check_choice(ids != (None, None), containing, message_id, older_than, everywhere)
        forgetter = Forgetter(self.db, self.saver, dry_run, sample)
        if containing is not None:
            erased = forgetter.containing(containing, *ids)
        elif message_id is not None:
            erased = forgetter.message(checked_id(message_id, "message_id"), *ids)
        elif older_than is not None:
            erased = forgetter.idle(older_than, *ids)
        else:
            erased = forgetter.everything_of(*ids)
        if not dry_run:
            self.windows.clear()
            erased.scrub_pending = self.db.scrub()
        if erased.scrub_pending:
            logger.warning("The rows are deleted, but their bytes wait: %s.", erased.scrub_pending)
        return erased

    def close(self) -> None:
        """Wait a little for pending upkeep, and release the database."""
        self.upkeep.wait(monotonic() + jobs.WAIT_SECONDS)
        if not (self.in_memory or self._closed):
            self._closed = True
            self.upkeep.close()
            self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def lock(self, thread_id: str, user_id: str | None = None) -> Iterator[Thread]:
        """The thread's row, with no turn running on it."""
        name, user = checked_id(thread_id), checked_user(user_id)
        lease = Lease(self.db.locks, name)
        try:
            lease.acquire(self.settings.lock_timeout)
            yield threads.for_user(self.db, name, user)
        finally:
            lease.release()

    def _settled(self, thread_id: str | None, user_id: str | None) -> Thread:
        """The scope, once the facts that this process is still extracting for it are in."""
        jobs.wait_for(self.db, self._scope(thread_id, user_id).scope, "extract")
        return self._scope(thread_id, user_id)

    def _scope(self, thread_id: str | None, user_id: str | None) -> Thread:
        user = checked_user(user_id)
        if thread_id is not None:
            return threads.for_user(self.db, checked_id(thread_id), user)
        if user is None:
            raise UsageError('Say whose memory: pass thread_id="..." or user_id="...".')
        return threads.user_scope(self.db, user)


def _fact_text(name: str, text: object) -> str:
    line = " ".join(well_formed(text).replace("\0", "").split()) if isinstance(text, str) else ""
    if not 0 < len(line) <= LONGEST_FACT:
        raise UsageError(f"A fact's {name} must be text of 1 to {LONGEST_FACT} characters.")
    return line
