"""Choosing what to forget. The search runs outside the write lock, and only the deleting in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.errors import ThreadBusyError, UsageError
from chatkeep.forget.eraser import Eraser, Forgotten, Selection, saver_holds
from chatkeep.forget.matching import contains
from chatkeep.storage import archive, threads, tombstones, tree
from chatkeep.storage.database import Database
from chatkeep.storage.ids import time_of
from chatkeep.storage.locks import Lease
from chatkeep.storage.records import THREAD_SPAN, Thread

_THREADS_AT_ONCE = 200


@dataclass
class Forgetter:
    """One call's forgetting."""

    db: Database
    saver: BaseCheckpointSaver[Any]
    dry_run: bool = False
    sample: int = 0
    bars_ids: bool = True  # No message with the id of an erased one is stored again.

    def __post_init__(self) -> None:
        self._eraser = Eraser(self.db, self.saver, self.dry_run, self.sample)
        self._eraser.bars_ids = self.bars_ids

    def everything_of(self, thread_id: str | None, user_id: str | None) -> Forgotten:
        with self._eraser.erasing():
            self._fence(thread_id, user_id)
            chosen = self._chosen(thread_id, user_id)
            if thread_id is None:
                self._eraser.user(str(user_id), chosen)
            else:
                self._eraser.threads(chosen)
        return self._eraser.result

    def containing(self, text: str, thread_id: str | None, user_id: str | None) -> Forgotten:
        """With neither id, in the whole database."""
        selection = Selection(contains(text))
        seen = {t.name: t for t in self._chosen(thread_id, user_id) if t.id}
        matched = {name for name, thread in seen.items() if self._eraser.finds(thread, selection)}
        hosts = self._eraser.hosts
        hosted = {*hosts.last_checkpoints(thread_id, user_id), *seen}
        in_hosts = [name for name in sorted(hosted) if saver_holds(hosts, name, selection.holds)]
        with self._eraser.erasing():
            self._fence(thread_id, user_id)
            chosen = [thread for thread in self._chosen(thread_id, user_id) if thread.id]
            changed = [t for t in chosen if t.name in matched or _differs(t, seen.get(t.name))]
            for group in _by_scope(changed):
                self._eraser.turns(group, selection)
            self._eraser.host_states(in_hosts)
            scopes = [thread.scope for thread in chosen]
            scopes += [threads.user_scope(self.db, user_id).scope] if user_id else []
            self._eraser.facts(
                scopes if thread_id or user_id else None, selection, thread_id is None
            )
        return self._eraser.result

    def message(self, message_id: str, thread_id: str | None, user_id: str | None) -> Forgotten:
        """The turn that has this message, in every version."""
        within = None if thread_id is None else threads.for_user(self.db, thread_id, user_id)
        rows = archive.with_id(self.db, within, message_id)
        if within and not rows:
            rows = list(filter(None, [tree.find(self.db, within, message_id)]))
        numbers = list({row.address // THREAD_SPAN for row in rows})
        chosen = threads.select(self.db, "WHERE t.id IN LIST(?)", numbers)
        chosen = [thread for thread in chosen if within or user_id in (None, thread.user_id)]
        rows = [row for row in rows if any(row.address // THREAD_SPAN == t.id for t in chosen)]
        if not rows:
            raise UsageError(f"There is no message with the id {message_id!r}.")
        if len(chosen) > 1 or len({row.turn for row in rows if row.live}) > 1:
            raise UsageError(
                f"Several turns have a message with the id {message_id!r}. Pass the thread_id, or "
                "the id of another message of that turn."
            )
        with self._eraser.erasing():
            threads.hold_scope(self.db, chosen[0].scope)
            thread = threads.named(self.db, chosen[0].name)
            again = archive.with_id(self.db, thread, message_id)  # An edit may have copied it.
            versions = (v for row in (*rows, *again) for v in tree.versions(self.db, thread, row))
            addresses = frozenset(version.address for version in versions)
            self._eraser.turns([thread], Selection(lambda value: False, addresses))
        return self._eraser.result

    def idle(self, age: timedelta, thread_id: str | None, user_id: str | None) -> Forgotten:
        """Threads that have been idle this long, a batch at a time so that turns get in between."""
        limit = datetime.now(UTC) - age
        old = [t for t in self._chosen(thread_id, user_id) if t.id and _last_use(t) < limit]
        hosted = self._eraser.hosts.last_checkpoints(thread_id)
        old = [t for t in old if t.name not in hosted or time_of(hosted[t.name]) < limit]
        # An earlier release let an old-dated message turn back the thread's own time.
        old = [t for t in old if _all_before(archive.all_times(self.db, t), limit)]
        old.sort(key=lambda thread: thread.scope)
        for start in range(0, len(old), _THREADS_AT_ONCE):
            with ExitStack() as held:
                free = list(self._not_in_use(old[start : start + _THREADS_AT_ONCE], held))
                with self._eraser.erasing():
                    current = threads.select(self.db, "WHERE t.id IN LIST(?)", free)
                    for group in _by_scope(t for t in current if _last_use(t) < limit):
                        self._eraser.threads(group)
        with self._eraser.erasing():
            hosted = self._eraser.hosts.last_checkpoints(thread_id, user_id)
            idle = [name for name, last in hosted.items() if time_of(last) < limit]
            self._eraser.host_states([n for n in idle if not threads.named(self.db, n).id])
        return self._eraser.result

    def _not_in_use(self, batch: list[Thread], held: ExitStack) -> Iterator[int]:
        for thread in batch:
            lease = Lease(self.db.locks, thread.name)
            held.callback(lease.release)
            try:
                lease.acquire(0)
            except ThreadBusyError:
                continue
            yield thread.id

    def _chosen(self, thread_id: str | None, user_id: str | None) -> list[Thread]:
        if thread_id is not None:
            return [threads.for_user(self.db, thread_id, user_id)]
        return threads.select(self.db, "") if user_id is None else threads.of_user(self.db, user_id)

    def _fence(self, thread_id: str | None, user_id: str | None) -> None:
        """Turns in flight may hold what is to go, even if nothing stored does. They will fail."""
        if self.dry_run:
            return
        if thread_id is None and user_id is None:
            tombstones.count_erasure(self.db, "database", "")
        elif thread_id is None:
            tombstones.count_erasure(self.db, "user", str(user_id))
            self._eraser.fence(threads.user_scope(self.db, str(user_id)).scope)
        else:
            tombstones.count_erasure(self.db, "thread", thread_id)
            self._eraser.fence(threads.named(self.db, thread_id).scope)


def delete_thread(
    db: Database,
    saver: BaseCheckpointSaver[Any],
    thread_id: str,
    user_id: str | None = None,
    bars_ids: bool = True,
) -> None:
    """Delete a thread's rows now, and their bytes soon."""
    Forgetter(db, saver, bars_ids=bars_ids).everything_of(thread_id, user_id)
    db.scrub(soon=True)


def _differs(thread: Thread, before: Thread | None) -> bool:
    return before is None or (thread.revision, thread.notes) != (before.revision, before.notes)


def _by_scope(chosen: Iterable[Thread]) -> Iterable[list[Thread]]:
    groups = defaultdict(list)
    for thread in chosen:
        groups[thread.scope].append(thread)
    return [groups[scope] for scope in sorted(groups)]


def _all_before(times: list[str], limit: datetime) -> bool:
    return all(datetime.fromisoformat(time) < limit for time in times)


def _last_use(thread: Thread) -> datetime:
    """Its last message's time, which may be long before an import, or that of a later run."""
    run = thread.paused or (
        thread.checkpoint if thread.checkpointed or not thread.updated_at else None
    )
    times = [time_of(run)] if run else []
    times += [datetime.fromisoformat(thread.updated_at)] if thread.updated_at else []
    return max(times, default=datetime.now(UTC))


def check_choice(
    has_ids: bool,
    containing: str | None,
    message_id: str | None,
    older_than: object,
    everywhere: bool,
) -> None:
    """A vague call must erase nothing."""
    if sum(choice is not None for choice in (containing, message_id, older_than)) > 1:
        raise UsageError("Pass only one of containing, message_id and older_than.")
    if containing is not None and not containing.strip():
        raise UsageError("containing is empty. Leave it out to forget everything.")
    if older_than is not None and not (
        isinstance(older_than, timedelta) and older_than > timedelta()
    ):
        raise UsageError(f"older_than must be as in timedelta(days=90), not {older_than!r:.60}.")
    if everywhere and (has_ids or containing is None):
        raise UsageError("everywhere=True goes with containing=, and with no thread_id or user_id.")
    if not (has_ids or everywhere or older_than or message_id is not None):
        raise UsageError(
            'Say whose memory: pass thread_id="..." or user_id="...", or everywhere=True.'
        )
