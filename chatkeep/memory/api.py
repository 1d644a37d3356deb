"""`Memory`: the stored conversations, and turns on them."""

import logging
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context
from dataclasses import replace
from datetime import timedelta, tzinfo
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, Self
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from chatkeep.checkpoints.backends import saver_for
from chatkeep.checkpoints.host import HostSaver
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import ChatkeepError, ModelError, UsageError, needs_extra
from chatkeep.facts import changes as fact_changes
from chatkeep.facts.checks import holds_one
from chatkeep.facts.table import listed as listed_facts
from chatkeep.forget.eraser import Forgotten
from chatkeep.forget.selection import Forgetter, check_choice
from chatkeep.memory import branches, explain, history
from chatkeep.memory.explain import Explanation
from chatkeep.memory.history import ThreadInfo
from chatkeep.memory.settings import SUMMARY_WORDS, FactKeys, Settings, as_fact_keys, as_filter
from chatkeep.memory.startup import Follower, open_archive
from chatkeep.messages import (
    MAX_TITLE_LENGTH,
    as_title,
    checked_id,
    checked_user,
    to_messages,
    well_formed,
)
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Model
from chatkeep.models.providers import DEFAULT_RECALL
from chatkeep.models.specs import open_memory_model
from chatkeep.models.tokens import CounterSpec, make_counter
from chatkeep.models.wrappers import Chat
from chatkeep.request.clock import as_zone
from chatkeep.request.shares import DEFAULT_BUDGET, default_budget
from chatkeep.request.window import MessageFilter
from chatkeep.search import index
from chatkeep.search.finding import find
from chatkeep.storage import archive, threads, tree
from chatkeep.storage.database import Database, Location
from chatkeep.storage.locks import Lease
from chatkeep.storage.records import THREAD_SPAN, Fact, Thread, blank_notes, stated_time
from chatkeep.turn import appending
from chatkeep.turn.turn import Turn, refuse_empty_id
from chatkeep.turn.windows import WindowCache
from chatkeep.upkeep import jobs
from chatkeep.upkeep.jobs import Job, Upkeep

if TYPE_CHECKING:
    from chatkeep.adapters.agent.middleware import MemoryMiddleware
    from chatkeep.adapters.history.chat_history import ChatHistory
    from chatkeep.search.vectors import Vectors

logger = logging.getLogger(__name__)

LOCK_TIMEOUT = 120.0
_LONGEST_FACT = 300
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
        budget: int | None = None,
        memory_model: Chat | str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        token_counter: CounterSpec | None = None,
        message_filter: MessageFilter | Runnable[Any, Any] | None = None,
        embeddings: Embeddings | Literal["local"] | None = None,
        recall_budget: int | None = None,
        summary_instructions: str | None = None,
        summary_words: int = SUMMARY_WORDS,
        facts: FactKeys = True,
        timezone: str | tzinfo | None = None,
        background: bool | None = None,
        upkeep_callbacks: Sequence[BaseCallbackHandler] = (),
        lock_timeout: float = LOCK_TIMEOUT,
    ) -> None:
        self.settings = Settings(
            gauge=Gauge(make_counter(token_counter)),
            budget=DEFAULT_BUDGET if budget is None else budget,
            memory_model=open_memory_model(memory_model, base_url, api_key)
            if memory_model
            else None,
            message_filter=as_filter(message_filter),
            recall_budget=DEFAULT_RECALL if recall_budget is None else recall_budget,
            summary_instructions=summary_instructions,
            summary_words=summary_words,
            facts=as_fact_keys(facts),
            timezone=as_zone(timezone),
        )
        # An InMemorySaver's archive lasts as long as that saver, not until `close`.
        self.in_memory = db is None and isinstance(checkpointer, InMemorySaver)
        if db is None and isinstance(checkpointer, InMemorySaver):
            self.db = _in_memory.get(checkpointer) or open_archive(":memory:")
            _in_memory[checkpointer] = self.db
        else:
            self.db = open_archive((os.environ.get("CHATKEEP_DB") or None) if db is None else db)
        own_saver = saver_for(self.db)
        own_saver.follower = Follower(self.db)
        self.saver: BaseCheckpointSaver[Any] = checkpointer or own_saver
        self.checkpointer = HostSaver(own_saver)
        self.has_own_budget = budget is not None
        self.has_own_recall_budget = recall_budget is not None
        self.lock_timeout, self._closed = lock_timeout, False
        self.background = not self.in_memory if background is None else background
        self.vectors: Vectors | None = None
        self.windows = WindowCache()
        self.upkeep = Upkeep(self.db, upkeep_callbacks, lock_timeout)
        if embeddings is not None:
            self.use_embeddings(embeddings)
        # Without any of these, a chain gets the whole history, as it did from the old wrapper.
        asked = (budget, memory_model, token_counter, embeddings, recall_budget)
        self.budgeted = any(setting is not None for setting in asked)

    def use_embeddings(self, embeddings: Embeddings | Literal["local"]) -> None:
        from chatkeep.search import vectors  # NumPy is slow to import.

        if embeddings == "local":
            with needs_extra("local"):
                from chatkeep.models.embedder import LocalEmbeddings
            embeddings = LocalEmbeddings()
        elif isinstance(embeddings, str):
            raise UsageError(
                f'embeddings must be "local" or an Embeddings, not {embeddings!r:.60}.'
            )
        self.vectors = self.upkeep.vectors = vectors.Vectors(self.db, embeddings)

    def turn(
        self,
        thread_id: str,
        user_id: str | None = None,
        *,
        timezone: str | tzinfo | None = None,
        replacing: str | None = None,
    ) -> Turn:
        """One exchange on a thread, for `with` or `async with`. It holds the thread meanwhile."""
        settings = replace(self.settings, timezone=as_zone(timezone)) if timezone else None
        return Turn(self, thread_id, user_id, settings, replacing)

    def chat_history(
        self, session_id: str, user_id: str | None = None, import_from: Any = None
    ) -> "ChatHistory":
        """A thread as a chat history, for a `get_session_history` factory to return."""
        from chatkeep.adapters.history.chat_history import ChatHistory  # It builds on this module.

        return ChatHistory(self, session_id, user_id, import_from)

    def middleware(self) -> "MemoryMiddleware":
        """For `langchain.agents.create_agent(..., middleware=[memory.middleware()])`."""
        with needs_extra("langchain"):
            from chatkeep.adapters.agent.middleware import MemoryMiddleware
        return MemoryMiddleware(self)

    def settings_for(self, model: Model) -> Settings:
        """The settings, with what was left open taken from the model that replies."""
        given = self.settings
        return replace(
            given,
            budget=given.budget if self.has_own_budget else default_budget(model.window),
            recall_budget=(given if self.has_own_recall_budget else model.provider).recall_budget,
            memory_model=given.memory_model or replace(model),
            provider=model.provider,
        )

    def catch_up(self, thread_id: str | None = None) -> bool:
        """Do the upkeep that is due now, and return whether all of it succeeded.

        Without a thread, that is the upkeep of the turns that this `Memory` has served.
        """
        if thread_id is None:
            return self.upkeep.catch_up(self.upkeep.unfinished())
        thread = threads.named(self.db, checked_id(thread_id))
        return self.upkeep.catch_up(self.turn(thread_id).read(thread).plan_upkeep())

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
                Context().run(self.upkeep.run, job, self.lock_timeout)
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
            jobs = self.turn(thread_id).read(thread).plan_upkeep()
        for job in jobs:
            (self.upkeep.submit if self.background else self.upkeep.run_inline)(job)

    def append(self, thread_id: str, messages: Any, user_id: str | None = None) -> None:
        """Add messages without calling a model. `response_metadata["created_at"]` dates one."""
        added = _dated(messages)
        with self.lock(thread_id, user_id) as thread:
            if added:
                appending.append(self.db, thread, added)
        self._after_append(thread, added)

    async def aappend(self, thread_id: str, messages: Any, user_id: str | None = None) -> None:
        added = _dated(messages)
        async with self.alock(thread_id, user_id) as thread:
            if added:
                await in_thread(appending.append, self.db, thread, added)
        await (in_own_thread if self.vectors else in_thread)(self._after_append, thread, added)

    def _after_append(self, thread: Thread, added: list[BaseMessage]) -> None:
        """No turn may follow an append, so it is made searchable before it returns."""
        if any(index.is_long(message.text) for message in added):
            index.finish(self.db, thread.scope)
        if self.vectors and added:
            job = Job("embed", thread.name, thread.scope, self.settings)
            self.upkeep.run_inline(job, steps=self.vectors.batches(len(added)))

    def search(
        self,
        query: str,
        thread_id: str | None = None,
        user_id: str | None = None,
        *,
        limit: int = 20,
        everywhere: bool = False,
    ) -> list[BaseMessage]:
        """Matching messages, best first. `response_metadata` has their time and thread."""
        if everywhere and (thread_id, user_id) != (None, None):
            raise UsageError("everywhere=True goes with no thread_id or user_id.")
        thread = None if everywhere else self._scope(thread_id, user_id)
        if thread and thread.scope:
            index.finish(self.db, thread.scope)
            if self.vectors:  # Imported messages have no vectors until their first turn.
                self.upkeep.run_inline(Job("embed", thread.name, thread.scope, self.settings))
        meaning = self.vectors.nearest(thread, query, _NEAREST_FOUND) if self.vectors else {}
        rows = find(self.db, thread, query, thread_id is not None, max(limit, 0), meaning)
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
        thread = self._settled(thread_id, user_id)
        with self.db.transaction():
            if thread_id is not None and not thread.id:
                threads.claim(self.db, refuse_empty_id(thread))
            scope = thread.scope or threads.new_scope(self.db, thread.user_id)
            if not isinstance(replace, str):
                replaces = holds_one(key) if replace is None else replace
                fact_changes.set_by_hand(self.db, scope, key, value, replaces)
            elif not fact_changes.correct(self.db, scope, key, _fact_text("value", replace), value):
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
            if not fact_changes.delete(self.db, scope, key, value):
                with_value = "" if value is None else f" with the value {value!r}"
                raise UsageError(f"There is no fact named {key!r}{with_value}.")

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
            lease.acquire(self.lock_timeout)
            yield threads.for_user(self.db, name, user)
        finally:
            lease.release()

    @asynccontextmanager
    async def alock(self, thread_id: str, user_id: str | None = None) -> AsyncIterator[Thread]:
        name, user = checked_id(thread_id), checked_user(user_id)
        lease = Lease(self.db.locks, name)
        try:
            await lease.aacquire(self.lock_timeout)
            yield await in_thread(threads.for_user, self.db, name, user)
        finally:
            await in_thread(lease.release)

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
    if not 0 < len(line) <= _LONGEST_FACT:
        raise UsageError(f"A fact's {name} must be text of 1 to {_LONGEST_FACT} characters.")
    return line


def _dated(given: Any) -> list[BaseMessage]:
    messages = to_messages(given)
    for message in messages:
        stated_time(message)  # A time that cannot be read is refused before anything is stored.
    return messages
