"""The full-text index: one row for each term of each passage.

It is a plain table, so both databases share it, a lookup touches only one scope, and the work for
a query has a bound however long the thread is.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from chatkeep.search.dates import date_terms
from chatkeep.search.passages import spans
from chatkeep.search.terms import terms
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored, Thread

Place: TypeAlias = tuple[int, int]  # A message's address, and a passage's number in it.

_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.4, 20  # BM25's k1 and b, and a fixed mean.
_SCALE = 50  # Weights are stored as one-byte integers.
_PASSAGES_AT_ONCE = 100
_READ_AT_MOST = 1000
_FEW_TERMS = 12
_SKIM_AT_MOST = 5000


class Matches(NamedTuple):
    rarity: float
    weights: dict[Place, float]


def _key(term: str) -> int:
    return zlib.crc32(term.encode()) - (1 << 31)


def add(db: Database, scope: int, rows: Iterable[Stored]) -> int:
    """Index messages, and return how many passages they have.

    Of a very long one only the start is indexed now, so that the write lock is held briefly.
    """
    postings, unfinished, passages = [], [], 0
    for row in rows:
        cuts = spans(row.text)
        passages += len(cuts)
        postings += _postings(scope, row, cuts, range(_PASSAGES_AT_ONCE))
        if len(cuts) > _PASSAGES_AT_ONCE:
            unfinished.append((row.address, _PASSAGES_AT_ONCE))
    db.insert("chatkeep_postings", sorted(postings))
    db.insert("chatkeep_unindexed", unfinished)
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
        cuts, parts = spans(row.text if row else ""), range(first, first + _PASSAGES_AT_ONCE)
        postings = sorted(_postings(scope, row, cuts, parts)) if row else []
        with db.transaction():
            threads.hold_scope(db, scope)  # Against forgetting, and against a move to a user's.
            moved = not db.rows("SELECT 1 FROM chatkeep_scopes WHERE id = ?", scope)
            sql = "DELETE FROM chatkeep_unindexed WHERE address = ? AND part = ? RETURNING part"
            if not moved and db.rows(sql, address, first):
                db.insert("chatkeep_postings", postings)
                db.insert("chatkeep_unindexed", [(address, parts.stop)] * (parts.stop < len(cuts)))
    return bool(pending)


def finish(db: Database, scope: int) -> None:
    while add_next(db, scope):
        pass


def remove(db: Database, scope: int, rows: Sequence[Stored]) -> bool:
    """Delete a few messages' entries by their keys. False if some key was not there."""
    by_address: defaultdict[int, list[int]] = defaultdict(list)
    for row in rows:
        cuts = spans(row.text)
        by_address[row.address] += (p[1] for p in _postings(scope, row, cuts, range(len(cuts))))
    sql = "DELETE FROM chatkeep_postings WHERE scope = ? AND term IN LIST(?) AND address = ?"
    deleted = (
        len(db.rows(f"{sql} RETURNING part", scope, keys, a)) for a, keys in by_address.items()
    )
    return sum(deleted) == sum(map(len, by_address.values()))


def _postings(
    scope: int, row: Stored, cuts: list[tuple[int, int]], parts: range
) -> list[tuple[int, ...]]:
    return [
        (scope, key, row.address, part, weight)
        for part, (start, end) in zip(parts, cuts[parts.start :], strict=False)
        for key, weight in _weights(row, start, end)
    ]


def _weights(row: Stored, start: int, end: int) -> Iterator[tuple[int, int]]:
    words = terms(row.text[start:end])
    norm = _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(words) / _USUAL_TERMS)
    for key, count in Counter(map(_key, [*words, *date_terms(row.day)])).items():
        yield key, max(1, round(_SCALE * count * (_SATURATION + 1) / (count + norm)))


def lookup(db: Database, thread: Thread, wanted: Iterable[str], alone: bool) -> dict[str, Matches]:
    """Where terms stand in the thread's scope or, if `alone`, in the thread itself.

    The rarest terms are read whole. The commoner ones are only looked for in what those found.
    """
    by_key = {_key(term): term for term in wanted}
    # A long input has rare words enough, and its common ones say little.
    read_at_most = _READ_AT_MOST if len(by_key) <= _FEW_TERMS else _READ_AT_MOST // 3
    where = "FROM chatkeep_postings WHERE scope = ? AND address BETWEEN ? AND ?"
    within = (thread.scope, *(thread.span if alone else (0, 1 << 62)))
    counts = db.rows(
        f"SELECT (SELECT count(*) FROM (SELECT 1 {where} AND term = wanted.value LIMIT ?) found), "
        "wanted.value FROM EACH(?) wanted",
        *within,
        read_at_most,
        list(by_key),
    )
    counts = sorted((count, key) for count, key in counts if count)
    if not counts:
        return {}
    passages = thread.passages
    if thread.user_id is not None and not alone:
        sql = "SELECT sum(passages) FROM chatkeep_threads WHERE scope = ?"
        passages = int(db.value(sql, thread.scope) or 0)
    found = {
        key: Matches(_rarity(count, count >= read_at_most, passages), {}) for count, key in counts
    }

    select = f"SELECT term, address, part, weight {where}"

    def collect(sql: str, *parameters: object) -> None:
        for key, address, part, weight in db.rows(sql, *within, *parameters):
            found[key].weights[address, part] = weight / _SCALE

    rare: list[int] = []
    common: list[int] = []
    total = 0
    for count, key in counts:
        total += count
        (rare if total < read_at_most else common).append(key)
    if rare:
        collect(f"{select} AND term IN LIST(?)", rare)
    else:  # Start from the passages that are most about the least common term.
        newest = f"{select} AND term = ? ORDER BY address DESC LIMIT {_SKIM_AT_MOST}"
        sql = f"SELECT * FROM ({newest}) newest ORDER BY weight DESC, address DESC LIMIT ?"
        collect(sql, common.pop(0), read_at_most // 3)
    if common:
        leaders: defaultdict[int, float] = defaultdict(float)
        for rarity, weights in found.values():
            for (address, _), weight in weights.items():
                leaders[address] += rarity * weight
        probed = sorted(leaders, key=leaders.__getitem__)[-read_at_most // len(common) :]
        collect(f"{select} AND term IN LIST(?) AND address IN LIST(?)", common, probed)
    return {by_key[key]: matches for key, matches in found.items()}


def _rarity(count: float, capped: bool, passages: int) -> float:
    if capped:  # Counting stopped there; the truth lies between it and all.
        count = math.sqrt(count * max(count, passages))
    return math.log(1 + (max(passages - count, 0) + 0.5) / (count + 0.5))
