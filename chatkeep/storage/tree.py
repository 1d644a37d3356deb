"""A thread's messages as a tree: each has a parent, and an edit or a new answer is a sibling."""

import re
from collections.abc import Iterator
from itertools import takewhile

from chatkeep.errors import UsageError
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored, Thread

_EXACT_ID = re.compile(r"ck-0{8}([0-9a-f]{8}):.*", re.DOTALL)
_FIRST_PAGE, _LARGEST_PAGE = 16, 1024


def find(db: Database, thread: Thread, message_id: str) -> Stored | None:
    """On the live branch if it is there, and else the newest."""
    if exact := _EXACT_ID.fullmatch(message_id):
        address = thread.address(int(exact[1], 16))
        row = archive.load(db, [address]).get(address)
        if row and row.exact_id == message_id:
            return row
    rows = archive.with_uid(db, thread, message_id)
    return max(rows, key=lambda row: (row.live, row.seq), default=None)


def located(db: Database, thread: Thread, message_id: str) -> Stored:
    """A message whose id was already taken is stored under another, which takes a scan to find."""
    found = find(db, thread, message_id)
    if not (found := found or next(reversed(archive.with_id(db, thread, message_id)), None)):
        raise UsageError(f"Thread {thread.name!r} has no message with the id {message_id!r}.")
    return found


def ancestors(db: Database, thread: Thread, seq: int) -> Iterator[Stored]:
    """This message, and those before it on its branch, newest first."""
    size, is_live = _FIRST_PAGE, seq == thread.head
    while seq:
        page = archive.newest(db, thread, size, up_to=seq, live_only=is_live)
        if not page or page[-1].seq != seq:  # It has been forgotten.
            return
        for row in reversed(page):
            if row.seq == seq:
                yield row
                seq, is_live = row.parent, bool(row.live)
        size = min(size * 3, _LARGEST_PAGE)


def children(db: Database, thread: Thread, seq: int) -> list[Stored]:
    """Oldest first. Those of 0 are the thread's first messages."""
    left = archive.select(
        db, "WHERE live = 0 AND parent = ? AND address BETWEEN ? AND ?", seq, *thread.span
    )
    following = [row for row in archive.following(db, thread, seq, 1) if row.parent == seq]
    return sorted([*left, *following], key=lambda row: row.seq)


def newest_leaf(db: Database, thread: Thread, seq: int) -> int:
    """The message that was written last among this one and all that follow from it."""
    below = {seq}
    for address, parent in db.rows(
        "SELECT address, parent FROM chatkeep_messages WHERE address > ? AND address <= ? "
        "ORDER BY address",
        *(thread.address(seq), thread.address(thread.last_seq)),
    ):
        if parent in below:
            below.add(address % THREAD_SPAN)
    return max(below)


def end_of_turn(db: Database, thread: Thread, row: Stored) -> Stored:
    """Along the live branch if the message is on it, and else along the newest."""
    while later := [c for c in children(db, thread, row.seq) if c.turn == row.turn]:
        following = max(later, key=lambda child: (child.live, child.seq))
        if row.live and not following.live:
            break
        row = following
    return row


def question_of(db: Database, thread: Thread, row: Stored) -> Stored | None:
    """The user's last message in this message's turn."""
    start = end_of_turn(db, thread, row) if _is_input(row) else row
    for earlier in ancestors(db, thread, start.seq):
        if earlier.role == "user" or earlier.turn != row.turn:
            return earlier if earlier.turn == row.turn else None
    return None


def versions(db: Database, thread: Thread, row: Stored) -> list[Stored]:
    """The message, and each input that an edit has put in the place of its turn's."""
    turn = takewhile(lambda earlier: earlier.turn == row.turn, ancestors(db, thread, row.seq))
    inputs = [said for said in (*turn, question_of(db, thread, row)) if said and _is_input(said)]
    others = (other for said in inputs for other in children(db, thread, said.parent))
    return [row, *filter(_is_input, others)]


def _is_input(row: Stored) -> bool:
    return row.role in ("user", "system")
