"""`import_history`: old histories into chatkeep, as often as needed, without a model."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from pydantic import ValidationError

from chatkeep.errors import ThreadBusyError, UsageError
from chatkeep.memory.api import Memory
from chatkeep.messages import as_title, checked_id, checked_user, strings, well_formed
from chatkeep.search import index
from chatkeep.storage import archive, threads, tombstones
from chatkeep.storage.database import Location
from chatkeep.storage.records import Thread
from chatkeep.transfer import portable, sources
from chatkeep.transfer.decoding import decode
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import Spool, Spooled
from chatkeep.transfer.times import DateOrder, read_time
from chatkeep.turn import storing

_BATCH_MESSAGES = 5000
_BATCH_CHARACTERS = 8_000_000
_LISTED_PROBLEMS = 1000
_UNREAD_TIME = "original_time"
_ELSEWHERE = "Use --prefix to import it under another id."


class Problem(NamedTuple):
    where: str
    cause: str


@dataclass
class ImportReport:
    threads: int = 0  # Those that were imported, or were there already.
    imported: int = 0  # Messages.
    already_there: int = 0  # Messages.
    forgotten: int = 0  # Threads that were imported before and then erased, and stay so.
    refused: int = 0  # Files, rows and histories.
    problems: list[Problem] = field(default_factory=list)  # The first thousand of those.

    def refuse(self, where: str, cause: str) -> None:
        self.refused += 1
        if len(self.problems) < _LISTED_PROBLEMS:
            self.problems.append(Problem(where, cause))


def import_history(
    source: Location,
    db: Location | Memory | None = None,
    *,
    prefix: str = "",
    user_id: str | None = None,
    dry_run: bool = False,
    encoding: str | None = None,
    table: str | None = None,
    session_column: str = "session_id",
    message_column: str = "message",
    order_column: str | None = None,
    key_prefix: str | None = None,
    state_key: str | None = None,
    date_order: DateOrder | None = None,
    on_progress: Callable[[str, int], None] = lambda stage, count: None,
    on_thread: Callable[[str], None] = lambda thread_id: None,
) -> ImportReport:
    """Import a file, a folder, a SQLAlchemy URL or a Redis URL. See docs/migration.md."""
    options = SourceOptions(
        encoding,
        table,
        session_column,
        message_column,
        order_column,
        key_prefix,
        state_key,
        date_order,
    )
    report, user = ImportReport(), checked_user(user_id)
    read = 0

    def tick() -> None:
        nonlocal read
        read += 1
        if not read % 1000:
            on_progress("read", read)

    with (
        nullcontext(db) if isinstance(db, Memory) else Memory(db) as memory,
        closing(Spool(report.refuse, tick)) as spool,
    ):
        sources.read(os.fspath(source), spool, options, memory.db)
        writer = _Writer(memory, spool, report, dry_run, date_order, on_progress)
        for history in spool.histories():
            name = prefix + history.name
            try:
                if writer.write_user(history):
                    continue
                with memory.lock(name, history.extras.get("user_id") or user) as thread:
                    taken = writer.write(history, thread)
            except (UsageError, ThreadBusyError) as error:
                report.refuse(f"{history.origin}, history {history.name!r:.80}", str(error))
                continue
            index.finish(memory.db, thread.scope)
            report.threads += taken
            if taken and not dry_run:
                on_thread(name)
        if not dry_run:
            tombstones.adopt(memory.db, spool.forgotten)
    return report


@dataclass
class _Writer:
    memory: Memory
    spool: Spool
    report: ImportReport
    dry_run: bool
    date_order: DateOrder | None
    on_progress: Callable[[str, int], None]
    _unclear_times: list[Problem] = field(default_factory=list)  # Those of the current history.

    def write_user(self, history: Spooled) -> bool:
        """Whether it is only a user's facts, which are then added unless they were forgotten."""
        extras, db = _extras(history), self.memory.db
        if not (extras and extras.user_only):
            return False
        user_id = checked_id(history.extras.get("user_id"), "user_id")
        if not (self.dry_run or tombstones.of(db, "user", user_id).forgotten):
            portable.restore_user(db, user_id, extras)
        return True

    def write(self, history: Spooled, thread: Thread) -> bool:
        """Add what the thread lacks. One of the two must be the start of the other."""
        db, report = self.memory.db, self.report
        if self._was_forgotten(history, thread):
            report.forgotten += 1
            return False
        extras, refused = _extras(history), report.refused
        messages = self._messages(history)
        same = 0
        for row, message in zip(archive.read(db, archive.live(thread)), messages, strict=False):
            if (row.fields["type"], row.fields["content"]) != (message.type, message.content):
                raise UsageError(f"Thread {thread.name!r} exists with other content. {_ELSEWHERE}")
            same += 1
            time = message.response_metadata.get("created_at")
            if (
                time
                and _UNREAD_TIME in row.fields.get("response_metadata", ())
                and not self.dry_run
            ):
                archive.set_time(db, row, time)
        report.already_there += same
        batch = _batch(messages)
        if not batch and report.refused > refused and not same:
            return False
        while batch or not (thread.id or self.dry_run):
            following = _batch(messages)
            # The extras count messages, so they are of no use once one has been refused.
            self._store(
                thread, batch, extras if not following and report.refused == refused else None
            )
            report.imported += len(batch)
            self.on_progress("imported", report.imported)
            batch = following
        title = history.extras.get("title")
        if isinstance(title, str) and not (thread.title or self.dry_run):
            threads.set_title(db, thread, as_title(title))
        if unclear := self._unclear_times:
            where, cause = unclear[0]
            report.refuse(
                where, f"{cause} {len(unclear):,} of its messages are dated today instead."
            )
        return True

    def _was_forgotten(self, history: Spooled, thread: Thread) -> bool:
        here = all(tombstones.of(self.memory.db, "thread", thread.name))
        there = self.spool.forgotten.get(tombstones.digest("thread", history.name))
        if "chatkeep" in history.extras:  # Then the source has already left out what it forgot.
            return here and not (there and thread.id)
        return here or bool(there)

    def _messages(self, history: Spooled) -> Iterator[BaseMessage]:
        self._unclear_times = []
        for place, text, default_time in self.spool.records(history):
            try:
                message, time = decode(text)
                yield self._dated(message, time or default_time, f"{history.origin}, {place}")
            except ValueError as error:
                cause = str(error).partition("\n")[0].rstrip(".")
                self.report.refuse(f"{history.origin}, {place}", f"Skipped: {cause:.200}.")

    def _dated(self, message: BaseMessage, time: Any, where: str) -> BaseMessage:
        try:
            if time:
                message.response_metadata["created_at"] = read_time(time, self.date_order)
        except ValueError as error:
            message.response_metadata[_UNREAD_TIME] = well_formed(str(time))
            self._unclear_times.append(Problem(where, f"Its time {time!r:.60} {error}."))
        return message

    def _store(
        self, thread: Thread, batch: list[BaseMessage], extras: portable.Extras | None
    ) -> None:
        if self.dry_run:
            return
        db = self.memory.db
        with db.transaction():
            storing.append(db, thread, batch)
            tombstones.mark(db, "thread", thread.name, "imported")
            if extras:
                portable.restore(db, thread, extras)
                threads.save(db, thread)


def _extras(history: Spooled) -> portable.Extras | None:
    if "chatkeep" not in history.extras:
        return None
    try:
        return portable.Extras.model_validate(history.extras["chatkeep"])
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format",):
            raise UsageError("A newer chatkeep exported it. Upgrade chatkeep.") from None
        raise UsageError(f"Its {problem['loc']} is damaged: {problem['msg']}.") from None


def _batch(messages: Iterator[BaseMessage]) -> list[BaseMessage]:
    batch, size = [], 0
    for message in islice(messages, _BATCH_MESSAGES):
        batch.append(message)
        size += sum(map(len, strings(message.content)))
        if size > _BATCH_CHARACTERS:
            break
    return batch
