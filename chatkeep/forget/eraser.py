"""Deleting threads and turns, with everything that was derived from them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.checkpoints.backends import saver_for
from chatkeep.checkpoints.host import HostSaver
from chatkeep.checkpoints.saver import Saver
from chatkeep.facts import changes as fact_changes
from chatkeep.facts import table as fact_table
from chatkeep.forget.matching import Test, contains
from chatkeep.messages import given_id
from chatkeep.request.quoting import QUOTATION_TAG
from chatkeep.search import index
from chatkeep.storage import archive, reports, threads, tombstones
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Fact, Stored, Thread, restarted_notes

# Finding a message's index entries by their keys costs as much as scanning past this many others'.
_BY_KEY_FACTOR = 50


@dataclass
class Forgotten:
    """What was erased or, in a dry run, what would be."""

    threads: list[str] = field(default_factory=list)  # Those that lose anything.
    messages: int = 0
    facts: int = 0
    summaries: int = 0
    sample: list[BaseMessage] = field(default_factory=list)  # Some of the messages.
    fact_sample: list[Fact] = field(default_factory=list, compare=False)  # Only in a dry run.
    scrub_pending: str | None = None  # Why the bytes are still in the file, for now.


class Selection(NamedTuple):
    """Which turns are to go."""

    holds: Test
    addresses: frozenset[int] = frozenset()

    def takes(self, row: Stored) -> bool:
        return row.address in self.addresses or self.holds(row.fields)


class Eraser:
    """Its methods that erase run inside `erasing`, and each takes the threads of one scope."""

    def __init__(
        self, db: Database, saver: BaseCheckpointSaver[Any], dry_run: bool, sample: int
    ) -> None:
        self.db, self.saver, self.dry_run, self._sample = db, saver, dry_run, sample
        self.result, self.bars_ids = Forgotten(), True
        self._is_ours = isinstance(saver, Saver) and saver.database is db
        self._own_saver = cast(Saver, saver) if self._is_ours else saver_for(db)
        self.hosts = HostSaver(self._own_saver)
        self._in_other_saver: list[str] = []
        self._counted_facts: set[int] = set()
        self._deleted = False

    @contextmanager
    def erasing(self) -> Iterator[None]:
        if self.dry_run:
            yield
            return
        with self.db.transaction():
            yield
            if self._deleted:
                self.db.note_erasure()
        while self._in_other_saver:  # It may use the same file, which is free only now.
            self.saver.delete_thread(self._in_other_saver.pop())

    def fence(self, scope: int) -> None:
        """Turns and upkeep that have read the scope can no longer write to it."""
        if not self.dry_run:
            self.db.rows("UPDATE chatkeep_scopes SET erasures = erasures + 1 WHERE id = ?", scope)

    def user(self, user_id: str, chosen: list[Thread]) -> None:
        scope = threads.user_scope(self.db, user_id).scope
        self._erase_facts(scope, lambda address, texts: True)
        self.threads(chosen)
        self.host_states(list(self.hosts.last_checkpoints(user=user_id)))
        if not self.dry_run:
            sql = "DELETE FROM chatkeep_scopes WHERE id = ? RETURNING id"
            self._deleted |= bool(self.db.rows(sql, scope))
            tombstones.mark(self.db, "user", user_id, "forgotten")

    def threads(self, chosen: list[Thread]) -> None:
        if stored := [thread for thread in chosen if thread.id]:
            self._erase_stored_threads(stored)
        for thread in () if self.dry_run else chosen:
            tombstones.mark(self.db, "thread", thread.name, "forgotten")
            tombstones.reserve(self.db, thread.name, 0)
            self._delete_checkpoints(thread)

    def _erase_stored_threads(self, chosen: list[Thread]) -> None:
        db, scope, numbers = self.db, chosen[0].scope, {thread.id for thread in chosen}
        self.fence(scope)
        for thread in chosen:
            uids = archive.all_ids(db, thread)
            last = archive.newest(db, thread, max(4, self._sample // len(chosen)))
            self._count(thread, len(uids), last, bool(thread.notes["summary"]))
            self._bar(thread, uids)
        lone = chosen[0].user_id is None  # Then its facts that were set by hand go too.
        self._erase_facts(scope, lambda address, texts: lone or address // THREAD_SPAN in numbers)
        if self.dry_run:
            return
        rows = (row for thread in chosen for row in archive.every_branch(db, thread))
        where = f"address / {THREAD_SPAN} IN LIST(?)"
        self._unindex(scope, sum(thread.passages for thread in chosen), rows, where, list(numbers))
        for thread in chosen:
            self._delete_messages(scope, "BETWEEN ? AND ?", *thread.span)
            reports.drop_summaries(db, thread)
        db.rows("DELETE FROM chatkeep_threads WHERE id IN LIST(?)", list(numbers))
        self._tidy_scope(scope)

    def host_states(self, names: list[str]) -> None:
        """What `memory.checkpointer` has of threads that may have no turn in the archive."""
        for name in names:
            if name not in self.result.threads:
                self.result.threads.append(name)
            if not self.dry_run:
                tombstones.mark(self.db, "thread", name, "forgotten")
                self._deleted |= self.hosts.delete_checkpoints(name)

    def finds(self, thread: Thread, selection: Selection) -> bool:
        in_messages = any(map(selection.takes, archive.every_branch(self.db, thread)))
        holds = selection.holds
        return (
            in_messages
            or holds([thread.notes["summary"], thread.title])
            or self._checkpoints_hold(thread, holds)
        )

    def turns(self, chosen: list[Thread], selection: Selection) -> None:
        scope, doomed = chosen[0].scope, []
        if not self.dry_run:
            threads.hold_scope(self.db, scope)
        before = len(self.result.threads)
        for thread in chosen:
            doomed += self._erase_turns(threads.named(self.db, thread.name), selection)
        if len(self.result.threads) == before:
            return
        self.fence(scope)
        addresses = {row.address for row in doomed}
        # Taking out one turn unsays it, as an edit does. Clearing away a thread does not.
        self._erase_facts(scope, lambda address, texts: address in addresses, undoes_endings=True)
        if not self.dry_run:
            self._unindex(scope, len(doomed), iter(doomed), "address IN LIST(?)", list(addresses))
            self._delete_messages(scope, "IN LIST(?)", list(addresses))
            self._tidy_scope(scope)

    def facts(self, scopes: list[int] | None, selection: Selection, by_hand: bool) -> None:
        """Facts that hold the text, though their messages do not. None means in every scope."""
        if scopes is None:
            where = "address = 0 OR borrowed IS NOT NULL"
            sql = f"SELECT DISTINCT scope FROM chatkeep_facts WHERE {where}"
            scopes = [scope for (scope,) in self.db.rows(sql)]
        own = self.db.rows(
            "SELECT id FROM chatkeep_scopes WHERE id IN LIST(?) AND user_id IS NULL", scopes
        )
        for scope in sorted(set(scopes)):
            if (by_hand or (scope,) in own) and self._erase_facts(
                scope, lambda _, texts: selection.holds(texts)
            ):
                self.fence(scope)
                if not self.dry_run:
                    threads.drop_paused_requests(self.db, scope)

    def _erase_turns(self, thread: Thread, selection: Selection) -> list[Stored]:
        """Take the turns out of the thread, and return their messages for the caller to delete."""
        turns = {row.turn for row in archive.every_branch(self.db, thread) if selection.takes(row)}
        doomed = [row for row in archive.every_branch(self.db, thread) if row.turn in turns]
        notes, holds = thread.notes, selection.holds
        read = notes["summarized"] + bool(notes["offset"])
        stale = holds(notes["summary"]) or any(row.parent < read for row in doomed)
        titled = holds(thread.title)
        if not (doomed or stale or titled or self._checkpoints_hold(thread, holds)):
            return []
        self._count(thread, len(doomed), doomed, stale and bool(notes["summary"]))
        if self.dry_run:
            return doomed
        self._bar(thread, [row.uid for row in doomed])
        if titled:
            threads.set_title(self.db, thread, None)
        archive.unlink(self.db, thread, doomed)
        if stale:
            thread.rewrite_notes(restarted_notes(thread.head, notes["extracted"]))
        tombstones.mark(self.db, "thread", thread.name, "forgotten")
        reports.drop_summaries(self.db, thread)
        self._rebuild_state(thread)
        return doomed

    def _erase_facts(
        self, scope: int, doomed: Callable[[int, list[str]], bool], undoes_endings: bool = False
    ) -> bool:
        gone, any_row = fact_changes.erase(self.db, scope, doomed, self.dry_run, undoes_endings)
        room = self._sample - len(self.result.fact_sample) if self.dry_run else 0
        if shown := sorted(gone - self._counted_facts)[: max(room, 0)]:
            rows = fact_table.select(self.db, scope, "f.id IN LIST(?)", shown)
            self.result.fact_sample += [row.fact for row in rows]
        self._counted_facts |= gone
        self.result.facts = len(self._counted_facts)
        self._deleted |= any_row
        return any_row

    def _unindex(
        self, scope: int, size: int, rows: Iterator[Stored], where: str, values: list[int]
    ) -> None:
        """The index is ordered by term, so a scan of the whole scope pays only for a large part."""
        total = self.db.value("SELECT sum(passages) FROM chatkeep_threads WHERE scope = ?", scope)
        if size * _BY_KEY_FACTOR > total or not index.remove(self.db, scope, list(rows)):
            self.db.rows(
                f"DELETE FROM chatkeep_postings WHERE scope = ? AND {where}", scope, values
            )

    def _delete_messages(self, scope: int, addresses: str, *parameters: Any) -> None:
        sql = f"DELETE FROM chatkeep_vectors WHERE scope = ? AND address {addresses}"
        self.db.rows(sql, scope, *parameters)
        for table in ("unindexed", "reports", "messages"):
            self.db.rows(f"DELETE FROM chatkeep_{table} WHERE address {addresses}", *parameters)

    def _bar(self, thread: Thread, uids: list[str]) -> None:
        """So that a client which resends its copy of the conversation cannot restore these."""
        if self.bars_ids and not self.dry_run:
            given = filter(None, map(given_id, uids))
            tombstones.add(self.db, "erased", thread.name, {*uids, *given})

    def _count(self, thread: Thread, messages: int, sample: list[Stored], summary: bool) -> None:
        self._deleted = True
        self.result.threads.append(thread.name)
        self.result.messages += messages
        self.result.summaries += summary
        room = max(self._sample - len(self.result.sample), 0)
        self.result.sample += [row.dated() for row in sample[:room]]

    def _checkpoints_hold(self, thread: Thread, holds: Test) -> bool:
        """They also keep turns that were paused, and summaries that have been replaced."""
        paused = threads.paused_turn(self.db, thread)[1] if thread.paused else {}
        sent = reports.summaries(self.db, thread) if thread.sent_summary else []
        return holds([paused, sent]) or saver_holds(self.saver, thread.name, holds)

    def _tidy_scope(self, scope: int) -> None:
        db = self.db
        threads.drop_paused_requests(db, scope)
        hosted = db.rows(
            "SELECT h.name FROM chatkeep_threads t JOIN chatkeep_hosted h ON h.name = t.name "
            "WHERE t.scope = ? UNION SELECT h.name FROM chatkeep_scopes s "
            "JOIN chatkeep_hosted h ON h.user_id = s.user_id WHERE s.id = ?",
            *(scope, scope),
        )
        db.rows(
            "DELETE FROM chatkeep_scopes WHERE id = ? "
            "AND NOT EXISTS (SELECT 1 FROM chatkeep_threads WHERE scope = ?) "
            "AND NOT EXISTS (SELECT 1 FROM chatkeep_facts WHERE scope = ?)",
            *(scope, scope, scope),
        )
        # A checkpoint from inside a turn may hold what the memory tool quoted from other threads.
        quotes = contains(f"</{QUOTATION_TAG}")
        for thread in threads.select(db, "WHERE t.scope = ? AND t.quotes = 1", scope):
            if self._checkpoints_hold(thread, quotes):
                self._rebuild_state(thread)
        for (name,) in hosted:
            if saver_holds(self.hosts, name, quotes):
                self.hosts.delete_checkpoints(name)

    def _rebuild_state(self, thread: Thread) -> None:
        threads.outdate_checkpoint(thread)
        threads.save(self.db, thread)
        self._delete_checkpoints(thread)

    def _delete_checkpoints(self, thread: Thread) -> None:
        self._deleted |= self._own_saver.delete_checkpoints(thread.name)
        self._deleted |= self.hosts.delete_checkpoints(thread.name)
        if not self._is_ours:
            self._in_other_saver.append(thread.name)


def saver_holds(saver: BaseCheckpointSaver[Any], thread_name: str, holds: Test) -> bool:
    return any(
        holds({k: v for k, v in saved.checkpoint["channel_values"].items() if type(v) is not int})
        or holds([value for _, _, value in saved.pending_writes or ()])
        for saved in list(saver.list({"configurable": {"thread_id": thread_name}}))
    )
