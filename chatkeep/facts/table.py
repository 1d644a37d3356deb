"""Reading facts. A key holds several values, and each is one row that rests on one message.

- `address` is that message, or 0 for a fact that was set by hand.
- `rank` is when it was said, in seconds.
- `ended_by` is the message that replaced or withdrew it, or `BY_HAND`. It is negated while that
  message is off the live branch, so a fact stands whenever it is 0 or less.
- `correction` is that message's words.
- `muted` means that the user asked to have it forgotten, so its message stays out of recall.
  A muted row without a key is no fact: it only hides its turn.
- `deleted` means that it is no longer listed. The row keeps it from being learned again.
- `expires` is when a plan or a passing state runs out, in seconds.
- `shelved` means that its key has so many newer values that it is no longer sent.
- `borrowed` has the terms that a format 1 value took from other messages.
"""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from chatkeep.messages import given_id
from chatkeep.search.terms import comparable, terms
from chatkeep.storage.database import Database
from chatkeep.storage.records import INSTRUCTION, THREAD_SPAN, Branch, Fact

BY_HAND = 1  # No message has this address.
# Without the hint, SQLite takes the index of endings, and reads every shelved value too.
SENT = "LIKELY(f.ended_by <= 0) AND f.shelved = 0 AND (f.expires IS NULL OR f.expires > ?)"

_LAST_TIME = 32_000_000_000  # Windows converts no later one.
_OLDEST_SENT, _NEWEST_SENT = 100, 200
_HOLD_ONE = frozenset("name age birthday home city address job employer school phone email".split())


class Row(NamedTuple):
    id: int
    address: int
    topic: str
    rank: float
    ended_by: int
    muted: int
    live: int | None
    expires: float | None
    fact: Fact

    @property
    def identity(self) -> tuple[str | None, str, str]:
        return self.fact.speaker, self.topic, comparable(self.fact.value)


def topic_of(key: str) -> str:
    """The key without its spelling, so that "Allergies" and "allergy" are one."""
    words = re.sub("[_-]", " ", key)
    return " ".join(terms(words)) or comparable(words)


def holds_one(key: str) -> bool:
    """Whether a person has one of these at a time."""
    return comparable(key) in _HOLD_ONE


def digest(value: str) -> str:
    return hashlib.sha256(comparable(value).encode()).hexdigest()[:16]


def select(db: Database, scope: int, condition: str, *parameters: Any) -> list[Row]:
    found, present = [], time.time()
    for *head, key, value, quote, said_at, thread_id, uid, speaker, ended_at in db.rows(
        "SELECT f.id, f.address, f.topic, f.rank, f.ended_by, f.muted, m.live, f.expires, "
        "f.name, f.value, f.quote, m.created_at, t.name, m.uid, f.speaker, f.ended_at "
        "FROM chatkeep_facts f LEFT JOIN chatkeep_messages m ON m.address = f.address "
        f"LEFT JOIN chatkeep_threads t ON t.id = f.address / {THREAD_SPAN} "
        f"WHERE f.scope = ? AND f.name != '' AND f.deleted = 0 AND {condition}",
        *(scope, *parameters),
    ):
        *_, rank, ended_by, _, _, expires = head
        until = None if expires is None else as_time(expires)
        if ended_by <= 0:
            ended_at = until if until and expires <= present else None
        origin = said_at or as_time(rank), thread_id, given_id(uid) or uid
        fact = Fact(key, value, quote, *origin, (), speaker or None, ended_at, until)
        found.append(Row._make((*head, fact)))
    return found


def as_time(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), _LAST_TIME), UTC).isoformat()


def standing(db: Database, branch: Branch, at: float) -> list[Row]:
    """The facts that a turn may be sent, in the order they were learned. The work is bounded."""
    thread = branch.thread
    rows = select(db, thread.scope, f"{SENT} ORDER BY f.id DESC LIMIT {_NEWEST_SENT}", at)
    if len(rows) == _NEWEST_SENT:
        rows += select(db, thread.scope, f"{SENT} ORDER BY f.id LIMIT {_OLDEST_SENT}", at)
        rows += select(db, thread.scope, f"{SENT} AND f.name = ?", at, INSTRUCTION)
    if branch.fork != thread.head:  # The turn starts before the messages that ended these.
        after_fork = thread.address(branch.fork + 1), thread.span[1]
        ended = select(db, thread.scope, "f.ended_by BETWEEN ? AND ? AND f.muted = 0", *after_fork)
        rows += (row for row in ended if row.expires is None or row.expires > at)
    revived = {-thread.address(seq) for seq in branch.revived}
    held = {r.id: r for r in rows if _is_held(r, branch) and r.ended_by not in revived}
    return sorted(held.values(), key=lambda row: row.id)


def distinct(rows: Iterable[Row]) -> list[Row]:
    """A value that was said twice rests on each message, and is shown once."""
    first: dict[object, Row] = {}
    for row in rows:
        first.setdefault(row.identity, row)
    return list(first.values())


def _is_held(row: Row, branch: Branch) -> bool:
    return not row.address or branch.holds(row.address, row.live or 0)


def listed(db: Database, branch: Branch, withdrawn: bool = False) -> list[Fact]:
    """Every current fact with the values that it replaced, or else those that nothing replaced."""
    rows = select(db, branch.thread.scope, "1 = 1 ORDER BY f.rank, f.address, f.id")
    rows = [row for row in rows if _is_held(row, branch)]
    current = distinct(row for row in rows if not row.fact.ended_at)
    by_identity = {row.identity: row for row in current}
    said_in = defaultdict(list)
    for row in rows:
        said_in[row.address or BY_HAND].append(row)
    heirs: dict[int, Row | None] = {
        r.id: by_identity[r.identity] for r in rows if not r.fact.ended_at
    }
    earlier: defaultdict[int | None, list[Row]] = defaultdict(list)
    for row in reversed([row for row in rows if row.fact.ended_at]):
        successors = [r for r in said_in[row.ended_by] if r.topic == row.topic and r.id in heirs]
        if row.ended_by == BY_HAND:  # Its successor is the next value that was set.
            ended = datetime.fromisoformat(str(row.fact.ended_at)).timestamp()
            successors.sort(key=lambda successor: successor.rank < ended)
        heir = heirs[row.id] = None if row.muted else next((heirs[r.id] for r in successors), None)
        earlier[heir.id if heir else None].append(row)
    if withdrawn:
        return [row.fact for row in distinct(reversed(earlier[None]))]
    return [
        replace(row.fact, earlier=tuple(old.fact for old in distinct(reversed(earlier[row.id]))))
        for row in current
    ]
