"""Making the live branch end in a turn's conversation. A turn, an edit and a fork are all this."""

from collections.abc import Mapping, Sequence

from langchain_core.messages import BaseMessage

from chatkeep.facts import changes as fact_changes
from chatkeep.messages import storable, strings
from chatkeep.request.quoting import without_quotations
from chatkeep.storage import archive, reports
from chatkeep.storage.database import Database
from chatkeep.storage.records import Notes, Stored, Thread, Window, restarted_notes
from chatkeep.turn import appending

BULK = 200  # With more messages than this appended at once, recall alone serves the older ones.


def write(
    db: Database, thread: Thread, window: Window, notes: Notes, conversation: Sequence[BaseMessage]
) -> Window:
    """Store `conversation`, which is `window` as the turn has left it, inside a transaction.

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
    added = appending.add(db, thread, fresh, times=times, answered_together=True)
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
    """What `search_memory` quoted is not stored, or it would outlive forgetting its source."""
    if message.type != "tool":
        return message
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
