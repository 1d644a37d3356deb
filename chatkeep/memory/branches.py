"""Going back in a thread: to edit a message, to answer it again, or to make another branch live."""

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError
from chatkeep.storage import archive, threads, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Notes, Stored, Thread, restarted_notes


def starting_point(db: Database, thread: Thread, message_id: str, edits: bool) -> int:
    """The seq after which a turn begins that replaces this message's input or, else, its answer."""
    row = tree.located(db, thread, message_id)
    question = row if edits and row.role == "user" else tree.question_of(db, thread, row)
    if question is None:
        raise UsageError(f"Message {message_id!r} is in a turn that has no user message.")
    return question.parent if edits else question.seq


def summary_reaches(notes: Notes, seq: int) -> bool:
    return notes["summarized"] + bool(notes["offset"]) > seq


def notes_on(db: Database, branch: Branch, head: int) -> Notes:
    """The thread's notes as they hold on this branch. No summary may tell of another."""
    thread, notes = branch.thread, branch.thread.notes.copy()
    if branch.revived and not db.rows(
        "SELECT 1 FROM chatkeep_facts WHERE scope = ? AND address IN LIST(?) LIMIT 1",
        *(thread.scope, [thread.address(seq) for seq in branch.revived]),
    ):  # Extraction may have passed them by while they were off the live branch.
        notes["extracted"] = min(notes["extracted"], branch.fork)
    if head != thread.head and summary_reaches(notes, branch.fork):
        return restarted_notes(head, notes["extracted"])
    return notes


def make_live(db: Database, thread: Thread, head: int) -> None:
    """The caller holds the thread's lease."""
    with db.transaction():
        threads.claim(db, thread)
        notes = notes_on(db, archive.branch_to(db, thread, head), head)
        archive.move_head(db, thread, head)
        thread.rewrite_notes(notes)
        thread.window_floor = thread.window_floor if head > thread.window_floor else 0
        threads.outdate_checkpoint(thread)
        threads.save(db, thread)


def alternatives(db: Database, thread: Thread, row: Stored) -> list[BaseMessage]:
    """Oldest first. An answer that took several messages is given by its last."""
    found = tree.children(db, thread, row.parent)
    if len(found) == 1 and row.role != "user" and (question := tree.question_of(db, thread, row)):
        own = next(r for r in tree.ancestors(db, thread, row.seq) if r.parent == question.seq)
        found = [own if r.seq == own.seq else r for r in tree.children(db, thread, question.seq)]
        found = [row if r is own else tree.end_of_turn(db, thread, r) for r in found]
    elif row.role == "assistant" and not row.fields.get("tool_calls"):
        found = [row if r.seq == row.seq else tree.end_of_turn(db, thread, r) for r in found]
    return [other.dated(id_of(db, thread, other)) for other in found]


def id_of(db: Database, thread: Thread, row: Stored) -> str:
    """The id by which `tree.find` gives this very message."""
    found = row if row.live else tree.find(db, thread, row.uid)
    return row.uid if found and found.seq == row.seq else row.exact_id
