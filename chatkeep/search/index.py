"""The full-text index: one row for each term of each passage.

It is a plain table, so both databases share it, a lookup touches only one scope, and the work for
a query has a bound however long the thread is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from chatkeep import masking
from chatkeep.search.keys import known_key
from chatkeep.search.passages import passages_of
from chatkeep.search.periods import date_terms
from chatkeep.search.terms import index_terms
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored

Place: TypeAlias = tuple[int, int]  # A message's address, and a passage's number in it.

SECRET = "!secret"  # The term of a passage that has one, or asks for one. No word gives it.

_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.4, 20  # BM25's k1 and b, and a fixed mean.
WEIGHT_SCALE = 50  # Weights are stored as one-byte integers.
_PASSAGES_AT_ONCE = 100
_REINDEXED_AT_ONCE = 1000
_IF_NEW = "ON CONFLICT DO NOTHING"


def add(db: Database, scope: int, rows: Iterable[Stored], again: bool = False) -> int:
    """Index messages, and return how many passages they have.

    Of a very long one only the start is indexed now, so that the write lock is held briefly.
    """
    postings, unfinished, passages = [], [], 0
    for row in rows:
        cuts = passages_of(row)
        passages += len(cuts)
        postings += _postings(scope, row, cuts, range(_PASSAGES_AT_ONCE))
        if len(cuts) > _PASSAGES_AT_ONCE:
            unfinished.append((row.address, _PASSAGES_AT_ONCE))
    db.insert("chatkeep_postings", sorted(postings), _IF_NEW * again)
    db.insert("chatkeep_unindexed", unfinished, _IF_NEW * again)
    return passages


def is_long(text: str) -> bool:
    """Whether `add` may have left part of it to `add_next`."""
    return len(text) > _PASSAGES_AT_ONCE * 75


def add_next(db: Database, scope: int) -> bool:
    """Index some more of a very long message. Returns False if the scope has none left."""
    pending = db.rows(
        "SELECT u.address, u.part FROM chatkeep_unindexed u JOIN chatkeep_threads t "
        f"ON t.id = u.address / {THREAD_SPAN} WHERE t.scope = ? LIMIT 1",
        scope,
    )
    for address, first in pending:
        row = archive.load(db, [address]).get(address)
        cuts, parts = passages_of(row) if row else [], range(first, first + _PASSAGES_AT_ONCE)
        postings = sorted(_postings(scope, row, cuts, parts)) if row else []
        with db.transaction():
            threads.hold_scope(db, scope)  # Against forgetting, and against a move to a user's.
            moved = not db.rows("SELECT 1 FROM chatkeep_scopes WHERE id = ?", scope)
            sql = "DELETE FROM chatkeep_unindexed WHERE address = ? AND part = ? RETURNING part"
            if not moved and db.rows(sql, address, first):
                db.insert("chatkeep_postings", postings, _IF_NEW)
                db.insert("chatkeep_unindexed", [(address, parts.stop)] * (parts.stop < len(cuts)))
    return bool(pending)


def finish(db: Database, scope: int) -> None:
    while add_next(db, scope):
        pass


def having(db: Database, scope: int, words: str) -> list[int]:
    """The addresses, in order, of the messages that have all of their terms."""
    keys = sorted(set(map(known_key, index_terms(words))))
    rows = db.rows(
        "SELECT address FROM chatkeep_postings WHERE scope = ? AND term IN LIST(?) "
        "GROUP BY address HAVING count(DISTINCT term) = ? ORDER BY address",
        *(scope, keys, len(keys)),
    )
    return [address for (address,) in rows]


def remove(db: Database, scope: int, rows: Sequence[Stored]) -> bool:
    """Delete a few messages' entries by their keys. False if some key was not there."""
    by_address: defaultdict[int, list[int]] = defaultdict(list)
    for row in rows:
        cuts = passages_of(row)
        by_address[row.address] += (p[1] for p in _postings(scope, row, cuts, range(len(cuts))))
    sql = "DELETE FROM chatkeep_postings WHERE scope = ? AND term IN LIST(?) AND address = ?"
    deleted = (
        len(db.rows(f"{sql} RETURNING part", scope, keys, a)) for a, keys in by_address.items()
    )
    return sum(deleted) == sum(map(len, by_address.values()))


def _postings(
    scope: int, row: Stored, cuts: list[tuple[int, int]], parts: range
) -> list[tuple[int, ...]]:
    text = row.described
    return [
        (scope, key, row.address, part, weight)
        for part, (start, end) in zip(parts, cuts[parts.start :], strict=False)
        for key, weight in _weights(text[start:end], row.day)
    ]


def _weights(passage: str, day: str) -> Iterator[tuple[int, int]]:
    words = index_terms(passage)
    norm = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(words) / _USUAL_TERMS)
    marks = [SECRET] if masking.secrets_in(passage) or masking.asks_for_one(passage) else []
    for key, count in Counter(map(known_key, [*words, *date_terms(day), *marks])).items():
        yield key, max(1, round(WEIGHT_SCALE * count * (_SATURATION + 1) / (count + norm)))


def rebuild(db: Database) -> Iterator[tuple[int, int]]:
    """Index what a migration has left out, a batch at a time, yielding what is done of how much.

    Each batch is committed with its cursor, so the work resumes and other processes can share it.
    """
    remaining = "SELECT coalesce(sum(seq), 0) FROM chatkeep_reindexing"
    total = int(db.value(remaining))
    while left := int(db.value(remaining)):
        yield total - left, total
        with db.transaction():
            sql = "SELECT thread, seq FROM chatkeep_reindexing ORDER BY thread DESC LIMIT ?"
            room = _REINDEXED_AT_ONCE
            for number, seq in db.rows(sql, room):
                if room > 0:
                    _reindex(db, number, max(seq - room, 0), seq)
                room -= seq
    if total:
        yield total, total


def _reindex(db: Database, number: int, after: int, last: int) -> None:
    found = threads.select(db, "WHERE t.id = ?", number)
    for thread in found:
        threads.hold_scope(db, thread.scope)
    sql = "UPDATE chatkeep_reindexing SET seq = ? WHERE thread = ? AND seq = ? RETURNING seq"
    if db.rows(sql, after if found else 0, number, last) and found:
        rows = archive.every_branch(db, replace(found[0], last_seq=last), after)
        add(db, found[0].scope, rows, again=True)
    db.rows("DELETE FROM chatkeep_reindexing WHERE thread = ? AND seq = 0", number)
