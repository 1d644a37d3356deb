"""Reading and writing a thread's messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError
from chatkeep.messages import role_of, starts_turn
from chatkeep.storage import threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Branch, Stored, Thread, encode, now, stated_time

_PAGE = 200
_LARGE_BYTES = 20_000
_INSTRUCTIONS = 8
FACT_COLUMNS = """
    topic name value quote rank speaker ended_by ended_at correction muted shelved borrowed expires
    deleted
""".split()


def select(db: Database, clause: str, *parameters: Any) -> list[Stored]:
    return [
        Stored(*row) for row in db.rows(f"SELECT * FROM chatkeep_messages {clause}", *parameters)
    ]


def _select_small(db: Database, clause: str, *parameters: Any) -> dict[int, Stored | None]:
    """By address. A message with a pasted document or a photo is None, and is left to `load`."""
    rows = db.rows(
        "SELECT address, parent, turn, live, uid, created_at, CASE WHEN BODY_BYTES <= "
        f"{_LARGE_BYTES} THEN body END FROM chatkeep_messages {clause}",
        *parameters,
    )
    return {row[0]: row[-1] and Stored(*row) for row in rows}


def load_best(db: Database, addresses: list[int], large: int) -> list[Stored]:
    """These messages, but of the large ones only the first few, so that the work is bounded."""
    found = _select_small(db, "WHERE address IN LIST(?)", addresses)
    wanted = [address for address in addresses if found.get(address, True) is None][:large]
    return [*filter(None, found.values()), *(load(db, wanted).values() if wanted else ())]


def load(db: Database, addresses: Iterable[int]) -> dict[int, Stored]:
    return {row.address: row for row in select(db, "WHERE address IN LIST(?)", list(addresses))}


def live_among(db: Database, addresses: list[int]) -> set[int]:
    sql = "SELECT address FROM chatkeep_messages WHERE address IN LIST(?) AND live = 1"
    return {address for (address,) in db.rows(sql, addresses)}


def times(db: Database, thread: Thread, seqs: Iterable[int]) -> dict[int, str]:
    sql = "SELECT address - ?, created_at FROM chatkeep_messages WHERE address IN LIST(?)"
    return dict(db.rows(sql, thread.address(0), list(map(thread.address, seqs))))


def all_times(db: Database, thread: Thread) -> list[str]:
    """One for each message, on every branch."""
    sql = "SELECT created_at FROM chatkeep_messages WHERE address BETWEEN ? AND ?"
    return [time for (time,) in db.rows(sql, *thread.span)]


def all_ids(db: Database, thread: Thread) -> list[str]:
    sql = "SELECT uid FROM chatkeep_messages WHERE address BETWEEN ? AND ?"
    return [uid for (uid,) in db.rows(sql, *thread.span)]


def live(thread: Thread) -> Branch:
    return Branch(thread, thread.head)


def every_branch(db: Database, thread: Thread, after: int = 0) -> Iterator[Stored]:
    """Oldest first, a page at a time."""
    start, end = thread.address(after), thread.address(thread.last_seq)
    while start < end and (
        page := _select_small(
            db, "WHERE address > ? AND address <= ? ORDER BY address LIMIT ?", start, end, _PAGE
        )
    ):
        for start, row in page.items():
            yield from [row] if row else load(db, [start]).values()


def read(db: Database, branch: Branch, after: int = 0) -> Iterator[Stored]:
    rows = every_branch(db, branch.thread, after)
    return (row for row in rows if branch.holds(row.address, row.live))


def newest(
    db: Database, thread: Thread, count: int, up_to: int | None = None, live_only: bool = True
) -> list[Stored]:
    """The last messages, or the last up to a seq, oldest first."""
    return select(
        db,
        f"WHERE address BETWEEN ? AND ? {'AND live = 1' * live_only} ORDER BY address DESC LIMIT ?",
        thread.address(0),
        thread.address(thread.head if up_to is None else up_to),
        count,
    )[::-1]


def following(db: Database, thread: Thread, seq: int, count: int) -> list[Stored]:
    """The first live messages after a seq."""
    clause = "WHERE address > ? AND address <= ? AND live = 1 ORDER BY address LIMIT ?"
    return select(db, clause, thread.address(seq), thread.address(thread.head), count)


def instructions(db: Database, branch: Branch) -> tuple[list[Stored], list[Stored]]:
    """The system messages that open the branch, and the latest run of any others."""
    thread = branch.thread
    clause = "WHERE IS_SYSTEM AND address BETWEEN ? AND ? ORDER BY address"
    span = thread.address(0), thread.address(branch.head)
    rows = select(db, f"{clause} DESC LIMIT ?", *span, _INSTRUCTIONS)[::-1] if branch.head else []
    if len(rows) == _INSTRUCTIONS:
        rows[:0] = select(db, f"{clause} LIMIT ?", span[0], rows[0].address - 1, _INSTRUCTIONS)
    opening, later = list[Stored](), list[Stored]()
    for row in rows:
        if row.fields["type"] == "system" and branch.holds(row.address, row.live):
            (opening if row.parent == (opening[-1].seq if opening else 0) else later).append(row)
    return opening, [row for row in later if row.turn == later[-1].turn]


def with_uid(db: Database, thread: Thread, uid: str) -> list[Stored]:
    """By the index, which holds only the start of an id."""
    clause = "WHERE substr(uid, 1, 64) = ? AND uid = ? AND address + 0 BETWEEN ? AND ?"
    return select(db, clause, uid[:64], uid, *thread.span)


def live_seqs(db: Database, thread: Thread) -> list[int]:
    rows = db.rows(
        "SELECT address FROM chatkeep_messages WHERE address BETWEEN ? AND ? AND live = 1 "
        "ORDER BY address",
        *(thread.address(0), thread.address(thread.head)),
    )
    return [address % THREAD_SPAN for (address,) in rows]


def with_id(db: Database, thread: Thread | None, message_id: str) -> list[Stored]:
    """The messages that a caller knows by this id, on any branch of a thread or of all."""
    span = thread.span if thread else (0, 1 << 62)
    # A repeated id is stored behind a prefix of 20 characters.
    clause = "WHERE address BETWEEN ? AND ? AND (uid = ? OR substr(uid, 21) = ?)"
    rows = select(db, clause, *span, message_id, message_id)
    return [row for row in rows if message_id in (row.uid, row.public_id)]


def stored_ids(db: Database, thread: Thread, uids: list[str]) -> set[str]:
    if not (uids and thread.id):
        return set()
    rows = db.rows(
        "SELECT uid FROM chatkeep_messages WHERE substr(uid, 1, 64) IN LIST(?) "
        "AND address + 0 BETWEEN ? AND ?",
        *([uid[:64] for uid in uids], *thread.span),
    )
    return {uid for (uid,) in rows} & set(uids)


def branch_to(db: Database, thread: Thread, seq: int) -> Branch:
    """The branch that ends at this message."""
    revived: set[int] = set()
    while seq and seq != thread.head:
        page = db.rows(
            "SELECT address - ?, parent, live FROM chatkeep_messages WHERE address BETWEEN ? AND ? "
            "ORDER BY address DESC LIMIT ?",
            *(thread.address(0), thread.address(0), thread.address(seq), _PAGE),
        )
        if not page or page[0][0] != seq:
            raise UsageError(f"That part of thread {thread.name!r} has been forgotten.")
        for number, parent, is_live in page:
            if number == seq:
                if is_live:
                    return _branch(db, thread, seq, revived)
                revived.add(seq)
                seq = parent
    return _branch(db, thread, seq, revived)


def _branch(db: Database, thread: Thread, fork: int, revived: set[int]) -> Branch:
    sql = "SELECT count(*) FROM chatkeep_messages WHERE address > ? AND address <= ? AND live = 1"
    span = thread.address(fork), thread.address(thread.head)
    return Branch(
        thread, fork, frozenset(revived), db.value(sql, *span) if fork < thread.head else 0
    )


def move_head(db: Database, thread: Thread, seq: int) -> None:
    """Make the branch that ends at this message the live one."""
    if seq == thread.head:
        return
    branch = branch_to(db, thread, seq)
    left = db.rows(
        "UPDATE chatkeep_messages SET live = 0 WHERE address > ? AND address <= ? AND live = 1 "
        "RETURNING address",
        thread.address(branch.fork),
        thread.address(thread.head),
    )
    db.rows(
        "UPDATE chatkeep_messages SET live = 1 WHERE address IN LIST(?)",
        [thread.address(revived) for revived in branch.revived],
    )
    # A fact that a message ended stands again while that message is off the live branch.
    flipped = [*(address for (address,) in left), *(-thread.address(s) for s in branch.revived)]
    sql = "UPDATE chatkeep_facts SET ended_by = -ended_by WHERE scope = ? AND ended_by IN LIST(?)"
    db.rows(sql, thread.scope, flipped)
    thread.length += len(branch.revived) - len(left)
    thread.head = seq


def add(
    db: Database,
    thread: Thread,
    messages: Sequence[BaseMessage],
    *,
    times: Mapping[str | None, str] | None = None,
    answered_together: bool = False,
) -> list[Stored]:
    """Put messages that have ids after the head.

    Each user message starts a turn, unless a run of them was `answered_together`.
    """
    columns = []
    moment = now()
    turn, previous = 0, ""
    if messages and not starts_turn(role_of(messages[0]), ""):
        turn = next((row.turn for row in newest(db, thread, 1)), 0)
    for message in messages:
        thread.last_seq += 1
        role = role_of(message)
        if not turn or (
            starts_turn(role, previous) and not (answered_together and previous == "user")
        ):
            turn = thread.last_seq
        previous = role
        time = (times or {}).get(message.id, moment)
        with suppress(UsageError):  # A provider's field of that name must not cost the turn.
            time = stated_time(message) or time
        address = thread.address(thread.last_seq)
        columns.append((address, thread.head, turn, 1, str(message.id), time, encode(message)))
        thread.head = thread.last_seq
        thread.updated_at = max(time, thread.updated_at or time, key=datetime.fromisoformat)
    thread.length += len(columns)
    db.insert("chatkeep_messages", columns)
    return [Stored(*row) for row in columns]


def unlink(db: Database, thread: Thread, doomed: Sequence[Stored]) -> None:
    """Join up the messages around those that are to be deleted, which come oldest first."""
    parents = {row.seq: row.parent for row in doomed}
    for seq in parents:
        parents[seq] = parents.get(parents[seq], parents[seq])
    for address, parent in db.rows(
        "SELECT address, parent FROM chatkeep_messages "
        "WHERE address BETWEEN ? AND ? AND parent IN LIST(?)",
        *(*thread.span, list(parents)),
    ):
        db.rows(
            "UPDATE chatkeep_messages SET parent = ? WHERE address = ?", parents[parent], address
        )
    thread.head = parents.get(thread.head, thread.head)
    thread.length -= sum(row.live for row in doomed)


def set_body(db: Database, address: int, message: BaseMessage) -> None:
    """Only for its metadata, since the index rests on its text."""
    db.rows("UPDATE chatkeep_messages SET body = ? WHERE address = ?", encode(message), address)


def set_time(db: Database, row: Stored, time: str) -> None:
    db.rows("UPDATE chatkeep_messages SET created_at = ? WHERE address = ?", time, row.address)


def copy(db: Database, source: Thread, name: str) -> None:
    """Duplicate a thread under a new name, with every branch, its index and its facts."""
    target = threads.for_user(db, name, source.user_id)
    if target.id:
        raise UsageError(f"Cannot copy onto thread {name!r}, which exists.")
    threads.claim(db, target)
    shift = (target.id - source.id) * THREAD_SPAN
    db.rows(
        "INSERT INTO chatkeep_messages SELECT address + ?, parent, turn, live, uid, created_at, "
        "body FROM chatkeep_messages WHERE address BETWEEN ? AND ?",
        shift,
        *source.span,
    )
    for table, columns in (("postings", "term, part, weight"), ("facts", ", ".join(FACT_COLUMNS))):
        db.rows(
            f"INSERT INTO chatkeep_{table} (scope, address, {columns}) SELECT ?, address + ?, "
            f"{columns} FROM chatkeep_{table} WHERE scope = ? AND address BETWEEN ? AND ?",
            target.scope,
            shift,
            source.scope,
            *source.span,
        )
    db.rows(
        "UPDATE chatkeep_facts "
        "SET ended_by = ended_by + CASE WHEN ended_by > 0 THEN 1 ELSE -1 END * ? "
        "WHERE scope = ? AND address BETWEEN ? AND ? AND abs(ended_by) BETWEEN ? AND ?",
        *(shift, target.scope, *target.span, *source.span),
    )
    db.rows(
        "INSERT INTO chatkeep_unindexed SELECT address + ?, part FROM chatkeep_unindexed "
        "WHERE address BETWEEN ? AND ?",
        *(shift, *source.span),
    )
    copied = replace(
        source, sent_summary=0, name=name, id=target.id, scope=target.scope, revision=0
    )
    copied.rewrite_notes(source.notes)
    threads.save(db, copied)
    threads.set_title(db, copied, source.title)
