"""Erasing threads, users and turns, with everything that was derived from them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.checkpoints.opening import saver_for
from chatkeep.checkpoints.saver import Saver
from chatkeep.memory import resent
from chatkeep.request.quoting import QUOTATION_TAG
from chatkeep.search.terms import comparable
from chatkeep.storage import archive, origins, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread, restarted_notes

_FINGERPRINTED = 400  # Of a whole thread's messages. A client's copy ends in one of the last.
_SEPARATOR = r"[\s().,/\u2010-\u2015\u2212-]"
_NUMBER = re.compile(rf"\+?(\d|{_SEPARATOR})+")
_BASE64 = re.compile(r"data:[^,]*;base64,[A-Za-z0-9+/=]*")

_BOOKKEEPING = frozenset(
    """
    base64 created_at finish_reason mime_type model_name model_provider positions service_tier
    status stop_reason system_fingerprint token_usage tool_call_id type usage usage_metadata
    """.split()
)

Test = Callable[[Any], bool]


@dataclass
class Forgotten:
    """What was erased or, in a dry run, what would be."""

    threads: list[str] = field(default_factory=list)  # Those that lose anything.
    messages: int = 0
    facts: int = 0
    summaries: int = 0
    sample: list[BaseMessage] = field(default_factory=list)  # The first few messages.


def contains(text: str) -> Test:
    """Whether a value holds the text, in any case or width, and a number however it is grouped."""
    wanted = comparable(text)
    digits = re.findall(r"\d", wanted)
    is_number = _NUMBER.fullmatch(wanted) and len(digits) >= 6
    pattern = re.compile(f"{_SEPARATOR}{{0,3}}".join(digits) if is_number else re.escape(wanted))
    return lambda value: any(pattern.search(comparable(piece)) for piece in _words(value))


def _words(value: Any) -> Iterator[str]:
    """The text in a value, without the labels, counts and image data that could match by chance."""
    if isinstance(value, BaseMessage):
        value = vars(value) | {"id": None}
    elif is_dataclass(value):  # What a paused tool asked.
        value = {"args": [getattr(value, part.name) for part in fields(value) if part.name != "id"]}
    if isinstance(value, dict):
        # A tool's arguments and artifact are the user's data, whatever their keys are called.
        yield from (repr(value[key]) for key in ("args", "artifact") if value.get(key) is not None)
        value = [item for key, item in value.items() if key not in _BOOKKEEPING]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)
    elif type(value) in (str, int) and not _BASE64.fullmatch(text := str(value)):
        yield text


@dataclass
class Eraser:
    """One call's erasing."""

    db: Database
    saver: BaseCheckpointSaver[Any]
    dry_run: bool = False
    result: Forgotten = field(default_factory=Forgotten)
    _in_other_saver: list[str] = field(default_factory=list)

    def erase(
        self, thread_id: str | None, user_id: str | None, containing: str | None
    ) -> Forgotten:
        if self.dry_run:
            self._erase_chosen(thread_id, user_id, containing)
            return self.result
        with self.db.transaction():
            self._fence(thread_id, user_id)
            for scope in self._erase_chosen(thread_id, user_id, containing):
                self._tidy_scope(scope)
            if containing is None and thread_id is None:
                origins.mark(self.db, "user", str(user_id), "forgotten")
        for name in self._in_other_saver:  # It may use the same file, which is free only now.
            self.saver.delete_thread(name)
        return self.result

    def _erase_chosen(
        self, thread_id: str | None, user_id: str | None, containing: str | None
    ) -> set[int]:
        chosen = self._chosen(thread_id, user_id)
        for thread in chosen:
            if containing is None:
                self._erase_thread(thread)
            else:
                self._erase_turns(thread, contains(containing))
        return {thread.scope for thread in chosen}

    def _chosen(self, thread_id: str | None, user_id: str | None) -> list[Thread]:
        if thread_id is None:
            return threads.of_user(self.db, str(user_id))
        return [threads.for_user(self.db, thread_id, user_id)]

    def _fence(self, thread_id: str | None, user_id: str | None) -> None:
        """Turns in flight may have read what is about to go, so they will not be stored."""
        self.db.rows(
            "UPDATE chatkeep_scopes SET erasures = erasures + 1 "
            "WHERE id = (SELECT scope FROM chatkeep_threads WHERE name = ?) OR user_id = ?",
            thread_id,
            user_id if thread_id is None else None,
        )

    def _erase_thread(self, thread: Thread) -> None:
        if thread.id:
            sample = archive.newest(self.db, thread, 4)
            self._count(thread, thread.length, sample, bool(thread.notes["summary"]))
            self._keep_fingerprints(thread, archive.newest(self.db, thread, _FINGERPRINTED))
            self._delete_rows(thread, "BETWEEN ? AND ?", *thread.span)
        if not self.dry_run:
            self.db.rows("DELETE FROM chatkeep_threads WHERE id = ?", thread.id)
            origins.mark(self.db, "thread", thread.name, "forgotten")
            self._delete_checkpoints(thread)

    def _erase_turns(self, thread: Thread, holds: Test) -> None:
        turns = {row.turn for row in archive.every_branch(self.db, thread) if holds(row.fields)}
        doomed = [row for row in archive.every_branch(self.db, thread) if row.turn in turns]
        notes = thread.notes
        read = notes["summarized"] + bool(notes["offset"])
        stale = holds(notes["summary"]) or any(row.parent < read for row in doomed)
        facts = self._delete_facts_containing(thread, holds, {row.address for row in doomed})
        titled = holds(thread.title)
        if not (doomed or stale or facts or titled or self._checkpoints_hold(thread, holds)):
            return
        gone = [row for row in doomed if row.live]
        self._count(thread, len(gone), gone, stale and bool(notes["summary"]))
        self._delete_rows(thread, "IN LIST(?)", [row.address for row in doomed])
        if self.dry_run:
            return
        self._keep_fingerprints(thread, doomed)
        if titled:
            threads.set_title(self.db, thread, None)
        parents = {row.seq: row.parent for row in doomed}
        for seq in parents:  # Oldest first, so each parent is final by the time it is needed.
            parents[seq] = parents.get(parents[seq], parents[seq])
        for address, parent in self.db.rows(
            "SELECT address, parent FROM chatkeep_messages "
            "WHERE address BETWEEN ? AND ? AND parent IN LIST(?)",
            *(*thread.span, list(parents)),
        ):
            sql = "UPDATE chatkeep_messages SET parent = ? WHERE address = ?"
            self.db.rows(sql, parents[parent], address)
        thread.head = parents.get(thread.head, thread.head)
        thread.length -= len(gone)
        if stale:
            thread.rewrite_notes(restarted_notes(thread.head, notes["extracted"]))
        origins.mark(self.db, "thread", thread.name, "forgotten")
        self._rebuild_state(thread)

    def _keep_fingerprints(self, thread: Thread, rows: list[Stored]) -> None:
        """So that a client which resends its copy of the conversation cannot restore these."""
        if not self.dry_run:
            found = [origins.fingerprint(*exchange) for exchange in resent.exchanges_in(rows)]
            origins.add_fingerprints(self.db, thread.name, found)

    def _count(self, thread: Thread, messages: int, sample: list[Stored], summary: bool) -> None:
        self.result.threads.append(thread.name)
        self.result.messages += messages
        self.result.summaries += summary
        self.result.sample += [row.dated() for row in sample[: 6 - len(self.result.sample)]]

    def _delete_rows(self, thread: Thread, addresses: str, *parameters: Any) -> None:
        where = f"WHERE scope = ? AND address {addresses}"
        self.result.facts += self.db.value(
            f"SELECT count(*) FROM chatkeep_facts {where}", thread.scope, *parameters
        )
        if not self.dry_run:
            for table in ("facts", "postings", "vectors"):
                self.db.rows(f"DELETE FROM chatkeep_{table} {where}", thread.scope, *parameters)
            self.db.rows(f"DELETE FROM chatkeep_messages WHERE address {addresses}", *parameters)

    def _delete_facts_containing(self, thread: Thread, holds: Test, doomed: set[int]) -> bool:
        """A model may have put the text in a fact that comes from some other message."""
        rows = self.db.rows(
            "SELECT id, address, name, value FROM chatkeep_facts "
            "WHERE scope = ? AND address BETWEEN ? AND ?",
            *(thread.scope, *thread.span),
        )
        numbers = [n for n, address, *texts in rows if address not in doomed and holds(texts)]
        self.result.facts += len(numbers)
        if not self.dry_run:
            self.db.rows("DELETE FROM chatkeep_facts WHERE id IN LIST(?)", numbers)
        return bool(numbers)

    def _checkpoints_hold(self, thread: Thread, holds: Test) -> bool:
        """They also keep turns that were paused, and summaries that have been replaced."""
        return any(
            holds(
                {k: v for k, v in saved.checkpoint["channel_values"].items() if type(v) is not int}
            )
            or holds([value for _, _, value in saved.pending_writes or ()])
            for saved in list(self.saver.list({"configurable": {"thread_id": thread.name}}))
        )

    def _tidy_scope(self, scope: int) -> None:
        threads.drop_paused_requests(self.db, scope)
        remaining = threads.select(self.db, "WHERE t.scope = ?", scope)
        if not remaining:
            self.db.rows("DELETE FROM chatkeep_scopes WHERE id = ?", scope)
        quotes = contains(f"</{QUOTATION_TAG}")
        for thread in remaining:
            # A turn that paused after the memory tool ran has other messages in its checkpoint.
            if self.result.threads and self._checkpoints_hold(thread, quotes):
                self._rebuild_state(thread)

    def _rebuild_state(self, thread: Thread) -> None:
        threads.outdate_checkpoint(thread)
        threads.save(self.db, thread)
        self._delete_checkpoints(thread)

    def _delete_checkpoints(self, thread: Thread) -> None:
        is_ours = isinstance(self.saver, Saver) and self.saver.database is self.db
        own = cast(Saver, self.saver) if is_ours else saver_for(self.db)
        own.delete_checkpoints(thread.name)
        if not is_ours:
            self._in_other_saver.append(thread.name)
