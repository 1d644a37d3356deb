"""Reading and writing a thread's messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError
from chatkeep.messages import role_of, starts_turn
from chatkeep.storage import threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Branch, Stored, Thread, encode, now, stated_time

_PAGE = 200
_FACT_COLUMNS = "topic, name, value, quote, rank"


def _select(db: Database, clause: str, *parameters: Any) -> list[Stored]:
    return [
        Stored(*row) for row in db.rows(f"SELECT * FROM chatkeep_messages {clause}", *parameters)
    ]


def load(db: Database, addresses: Iterable[int]) -> dict[int, Stored]:
    return {row.address: row for row in _select(db, "WHERE address IN LIST(?)", list(addresses))}


def live(thread: Thread) -> Branch:
    return Branch(thread, thread.head)


def every_branch(db: Database, thread: Thread, after: int = 0) -> Iterator[Stored]:
    """Oldest first, a page at a time."""
    start, end = thread.address(after), thread.address(thread.last_seq)
    while start < end and (
        page := _select(
            db, "WHERE address > ? AND address <= ? ORDER BY address LIMIT ?", start, end, _PAGE
        )
    ):
        yield from page
        start = page[-1].address


def read(db: Database, branch: Branch, after: int = 0) -> Iterator[Stored]:
    rows = every_branch(db, branch.thread, after)
    return (row for row in rows if branch.holds(row.address, row.live))


def newest(db: Database, thread: Thread, count: int, up_to: int | None = None) -> list[Stored]:
    """The last live messages, or the last up to a seq, oldest first."""
    return _select(
        db,
        "WHERE address BETWEEN ? AND ? AND live = 1 ORDER BY address DESC LIMIT ?",
        thread.address(0),
        thread.address(thread.head if up_to is None else up_to),
        count,
    )[::-1]


def live_seqs(db: Database, thread: Thread) -> list[int]:
    rows = db.rows(
        "SELECT address FROM chatkeep_messages WHERE address BETWEEN ? AND ? AND live = 1 "
        "ORDER BY address",
        *(thread.address(0), thread.address(thread.head)),
    )
    return [address % THREAD_SPAN for (address,) in rows]


def known_ids(db: Database, thread: Thread, uids: list[str]) -> set[str]:
    rows = _select(db, "WHERE address BETWEEN ? AND ? AND uid IN LIST(?)", *thread.span, uids)
    return {row.uid for row in rows if row.live}


def branch_to(db: Database, thread: Thread, seq: int) -> Branch:
    """The branch that ends at this message."""
    revived = set()
    while seq and seq != thread.head:
        row = load(db, [thread.address(seq)])[thread.address(seq)]
        if row.live:
            break
        revived.add(seq)
        seq = row.parent
    return Branch(thread, seq, frozenset(revived))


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
        thread.updated_at = time
    thread.length += len(columns)
    db.insert("chatkeep_messages", columns)
    return [Stored(*row) for row in columns]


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
    for table, columns in (("postings", "term, part, weight"), ("facts", _FACT_COLUMNS)):
        db.rows(
            f"INSERT INTO chatkeep_{table} (scope, address, {columns}) SELECT ?, address + ?, "
            f"{columns} FROM chatkeep_{table} WHERE scope = ? AND address BETWEEN ? AND ?",
            target.scope,
            shift,
            source.scope,
            *source.span,
        )
    copied = replace(source, name=name, id=target.id, scope=target.scope, revision=0)
    copied.rewrite_notes(source.notes)
    threads.save(db, copied)
    threads.set_title(db, copied, source.title)
