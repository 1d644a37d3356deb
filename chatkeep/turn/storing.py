"""Writing to a thread: a turn or an edit, a pause, and messages that come without a turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage

from chatkeep.facts import changes as fact_changes
from chatkeep.memory import branches
from chatkeep.messages import identified, storable, strings
from chatkeep.models import replies
from chatkeep.request.quoting import NOT_KEPT, reading_in, without_quotations
from chatkeep.search import index
from chatkeep.storage import archive, reports, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Notes, Stored, Thread, Window, restarted_notes
from chatkeep.turn import broken_off, windows
from chatkeep.turn.base import Base
from chatkeep.turn.inputs import is_reminder
from chatkeep.turn.requests import Prepared
from chatkeep.upkeep import schedule
from chatkeep.upkeep.jobs import Job

BULK = 200  # With more messages than this appended at once, recall alone serves the older ones.

Also = Callable[[Thread, Window], None]  # It writes a checkpoint, inside the same transaction.


def append(
    db: Database, thread: Thread, messages: Sequence[BaseMessage], answered_together: bool = False
) -> Thread:
    """Add messages without a run. The caller holds the thread."""
    with db.transaction():
        threads.claim(db, thread)
        rows = archive.add(
            db, thread, identified(messages, ()), answered_together=answered_together
        )
        thread.passages += index.add(db, thread.scope, rows)
        thread.appended += len(rows)
        threads.outdate_checkpoint(thread)
        threads.save(db, thread)
    return thread


def with_checked_reply(base: Base, conversation: list[BaseMessage]) -> list[BaseMessage]:
    reply = conversation[-1] if conversation else None
    if not isinstance(reply, AIMessage) or reply.id in base.window.positions:
        return conversation
    return [*conversation[:-1], replies.checked(reply)]


def store(
    base: Base,
    thread: Thread,
    conversation: list[BaseMessage],
    request: Prepared | None,
    also: Also | None,
) -> tuple[Base, list[Job]]:
    """Write in one transaction. Returns what the next turn would read, and the upkeep due."""
    db = base.db
    conversation = [message for message in conversation if not is_reminder(message)]
    if base.settings.whole_history:
        return _store_without_window(base, thread, conversation)
    past, current = base.split(conversation)
    follows_import = thread.appended > BULK
    report = request.report if request else None
    with db.transaction(), db.batching():
        threads.claim(db, thread)
        base, conversation = broken_off.unmarked(base, conversation)
        unchanged = conversation[: len(base.window.messages)] == base.window.messages
        window = _write(db, thread, base.window, base.notes, conversation)
        if request and request.fallback.history_refused:  # The thread can go on from this turn.
            window, past = window.without_first(len(conversation) - len(current)), []
            thread.window_floor = window.before
        turns = base.presenter.past(window, past[:-1] if unchanged else ())  # The last may grow.
        kept, kept_turns = windows.bounded(window, turns, base.shares, thread.notes["summarized"])
        if also:
            also(thread, kept)
        else:
            threads.outdate_checkpoint(thread)
        if request and current:
            before = request.recalled.last_report
            reports.add(db, thread, request.report, request.summary, before or {})
        threads.save(db, thread)
        read = [] if follows_import else turns
        jobs = schedule.jobs_due(db, base.settings, thread, read, window.before, report)
    stored = replace(base, thread=thread, branch=archive.live(thread), notes=thread.notes)
    return replace(stored, window=kept, past=kept_turns), jobs


def _store_without_window(
    base: Base, thread: Thread, messages: list[BaseMessage]
) -> tuple[Base, list[Job]]:
    with base.db.transaction():
        threads.claim(base.db, thread)
        if base.is_rewound:
            branches.make_live(base.db, thread, base.branch.head)
        append(base.db, thread, messages, answered_together=True)
    return replace(base, thread=thread), schedule.to_be_searchable(base.settings, thread, messages)


def pause(base: Base, also: Also, request: Prepared | None, values: Mapping[str, str]) -> None:
    db, thread = base.db, base.writable_row()
    with db.transaction():
        threads.claim(db, thread)
        if not base.is_rewound and base.notes != thread.notes:
            thread.rewrite_notes(base.notes)
        also(thread, base.window)
        threads.save(db, thread)
        threads.set_paused_turn(db, thread, request.dumps() if request else None, values)


def _write(
    db: Database, thread: Thread, window: Window, notes: Notes, conversation: Sequence[BaseMessage]
) -> Window:
    """Store `conversation`, which is `window` as the turn has left it.

    `notes` are those that the turn worked with. Returns the conversation as a window.
    """
    same = 0
    for new, known in zip(conversation, window.messages, strict=False):
        if new is not known and new != known:
            break
        same += 1
    kept = window.messages[:same]
    positions = window.positions.copy()
    gone = {thread.address(positions.pop(str(m.id))): m.id for m in window.messages[same:]}
    start = max(positions.values(), default=window.before)
    forked = start != thread.head
    archive.move_head(db, thread, start)

    replaced = {gone[a]: row for a, row in archive.load(db, gone).items()} if gone else {}
    times = {uid: row.created_at for uid, row in replaced.items()}
    fresh = [_without_quotations(storable(message)) for message in conversation[same:]]
    added = archive.add(db, thread, fresh, times=times, answered_together=True)
    thread.passages += index.add(db, thread.scope, added)
    stored_again = [(replaced[row.uid], row) for row in added if row.uid in replaced]
    fact_changes.carry_over(db, thread, stored_again)
    reports.carry_over(db, stored_again)

    if replaced:
        notes = _after_edit(notes, start, added, replaced)
    if thread.appended > BULK and window.before > notes["summarized"]:
        cursor = window.before
        notes = notes | {"summarized": cursor, "offset": 0, "skipped": True, "extracted": cursor}
    if forked or notes != thread.notes:
        thread.rewrite_notes(notes)
        thread.window_floor = min(thread.window_floor, window.before)
    thread.appended = 0
    positions |= {row.uid: row.seq for row in added}
    return Window(
        [*kept, *fresh],
        positions,
        window.before,
        window.times | {r.seq: r.created_at for r in added},
        {} if replaced else window.packed.copy(),
    )


def _without_quotations(message: BaseMessage) -> BaseMessage:
    """What our own tools quoted is not stored, or it would outlive forgetting its source."""
    if message.type != "tool":
        return message
    if reading_in(message):
        return message.model_copy(update={"content": NOT_KEPT})
    text = "\n".join(strings(message.content))
    blanked = without_quotations(text)
    return message if blanked == text else message.model_copy(update={"content": blanked})


def _after_edit(
    notes: Notes, start: int, added: Sequence[Stored], replaced: Mapping[str | None, Stored]
) -> Notes:
    read = extracted = notes["extracted"]
    for row in added:  # A message that was only stored again needs no second reading.
        old = replaced.get(row.uid)
        if not old or old.seq > read or (row.fields["type"] == "human" and old.text != row.text):
            break
        extracted = row.seq
    if min(row.seq for row in replaced.values()) <= notes["summarized"]:
        return restarted_notes(start, extracted)  # The summary tells of a message that is gone.
    return notes | {"offset": 0, "extracted": extracted}
