"""Writes a run: the archive, the facts and the checkpoint, in one transaction."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError
from chatkeep.graph.draft import Draft
from chatkeep.memory import appending, facts
from chatkeep.messages import storable, well_formed
from chatkeep.nodes.state import THROUGH_THIS_TURN
from chatkeep.nodes.turn import Outcome
from chatkeep.request.builder import Report
from chatkeep.storage import archive, threads
from chatkeep.storage.records import Notes, Stored, blank_notes

logger = logging.getLogger(__name__)


def save_pause(draft: Draft) -> None:
    """A paused turn is only a checkpoint. The archive learns of it when it finishes."""
    with _writing(draft, finished=False):
        final = draft.final or draft.base
        assert final is not None
        draft.thread.paused = final.checkpoint["id"]


def save_finished(draft: Draft, outcome: Outcome, stored: Sequence[BaseMessage]) -> None:
    """`stored` is how the archive has the messages that the run's window started with."""
    assert draft.final is not None
    checkpoint, thread, db = draft.final.checkpoint, draft.thread, draft.agent.memory.db
    values = checkpoint["channel_values"]
    with _writing(draft, finished=True, report=outcome.report):
        positions, added, replaced = _archive(draft, outcome.messages, stored, values)
        for finding in outcome.learned:
            source = added.get(finding["uid"])
            if source is None and finding["seq"]:
                address = thread.address(finding["seq"])
                source = archive.load(db, [address]).get(address)
            if source:
                facts.save(db, thread, finding, source, just_said=finding["seq"] is None)

        thread.notes = _notes(values, thread.head, added, replaced)
        window = {
            str(message.id): positions[str(message.id)] for message in values.get("messages", ())
        }
        left = [seq for uid, seq in positions.items() if uid not in window]
        changes = {"positions": window, "before": max(left, default=values.get("before", 0))}
        versions = checkpoint["channel_versions"]
        for name, value in {
            **changes,
            **thread.notes,
            "messages": values.get("messages", []),
        }.items():
            values[name] = value
            versions[name] = draft.get_next_version(versions.get(name), None)
        thread.checkpoint, thread.checkpointed = checkpoint["id"], 1
        thread.paused, thread.appended = None, 0
    if draft.saver is draft.agent.memory.own_saver:
        draft.remember_final()


@contextmanager
def _writing(draft: Draft, finished: bool, report: Report | None = None) -> Iterator[None]:
    db, thread = draft.agent.memory.db, draft.thread
    with db.transaction():
        threads.claim(db, thread)
        yield
        threads.save(db, thread, report)
        if draft.saver is draft.agent.memory.own_saver:
            draft.flush(finished, keep=draft.agent.keep_checkpoints)
            return
    try:
        draft.flush(finished)
    except Exception as error:
        if not finished:
            raise
        # The turn is stored, and its checkpoint will be rebuilt from the archive.
        logger.warning("The checkpointer failed: %s: %s", type(error).__name__, error)


def _archive(
    draft: Draft,
    messages: Sequence[BaseMessage],
    stored: Sequence[BaseMessage],
    values: Mapping[str, Any],
) -> tuple[dict[str, int], dict[str, Stored], dict[str | None, Stored]]:
    """Make the live branch end in `messages`: a new turn, an edit and a fork are all this.

    Returns each message's seq, and the new and the replaced rows by id.
    """
    db, thread = draft.agent.memory.db, draft.thread
    old: dict[str, int] = values.get("positions", {})
    same = 0
    for new, known in zip(messages, stored, strict=False):
        if new is not known and new != known:
            break
        same += 1
    positions = {str(message.id): old[str(message.id)] for message in messages[:same]}
    archive.move_head(db, thread, max(positions.values(), default=values.get("before", 0)))

    gone = {thread.address(old[str(message.id)]): message.id for message in stored[same:]}
    replaced = {gone[a]: row for a, row in archive.load(db, gone).items()} if gone else {}
    times = {uid: row.created_at for uid, row in replaced.items()}
    fresh = [storable(message) for message in messages[same:]]
    added = {
        r.uid: r for r in appending.add(db, thread, fresh, times=times, answered_together=True)
    }
    facts.carry_over(db, thread, [(replaced[uid], added[uid]) for uid in added if uid in replaced])
    positions |= {uid: row.seq for uid, row in added.items()}
    return positions, added, replaced


def _notes(
    values: Mapping[str, Any],
    head: int,
    added: Mapping[str, Stored],
    replaced: Mapping[str | None, Stored],
) -> Notes:
    notes = cast(Notes, {name: values.get(name) or blank for name, blank in blank_notes().items()})
    if not isinstance(notes["summary"], str):
        raise UsageError(f"summary must be text, not {notes['summary']!r:.60}.")
    notes["summary"] = well_formed(notes["summary"]).replace("\0", "")
    if notes["extracted"] == THROUGH_THIS_TURN:
        notes["extracted"] = head
    if replaced:
        notes["offset"] = 0
        if min(row.seq for row in replaced.values()) <= notes["summarized"]:
            notes.update({"summary": "", "summarized": 0})  # It tells of a message that is gone.
        read = notes["extracted"]
        for uid, row in added.items():  # What was only stored anew needs no second reading.
            old = replaced.get(uid)
            if (
                not old
                or old.seq > read
                or (row.fields["type"] == "human" and old.text != row.text)
            ):
                break
            notes["extracted"] = max(read, row.seq)
    return notes
