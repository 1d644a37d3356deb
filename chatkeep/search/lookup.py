"""Reading the index. The work for a query has a bound, however long the thread is."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from chatkeep.search import spellings
from chatkeep.search.index import WEIGHT_SCALE, Place
from chatkeep.search.keys import known_key
from chatkeep.search.periods import Period
from chatkeep.search.query import Query
from chatkeep.storage.database import Database
from chatkeep.storage.records import Thread

DEPTH = 1000  # How many of the index's entries are read whole.
_FEW_TERMS = 12
_SKIM_FACTOR = 5
_MOST_INFLECTED = 12
_MOST_FORMS = 12
_MOST_MISTYPED = 2
_RARE = 30  # Only a word in fewer passages than this is taken for what a typo meant.
_OTHER_SPELLING = 0.7  # What it counts for, beside the word itself.
_WHERE = "FROM chatkeep_postings WHERE scope = ? AND address BETWEEN ? AND ?"
_ANYWHERE = _WHERE.replace("= ?", "IN (SELECT id FROM chatkeep_scopes WHERE id > ?)")
_DATED = (
    " AND (SELECT substr(created_at, 1, 10) FROM chatkeep_messages m "
    "WHERE m.address = chatkeep_postings.address) BETWEEN ? AND ?"
)
_SCOPES_FOR_GUESSING = 200  # Every other spelling is looked for in every scope.


class Matches(NamedTuple):
    rarity: float
    weights: dict[Place, float]


class Lookup:
    """In the thread's scope or, if `alone`, in the thread itself. Without a thread, everywhere."""

    def __init__(
        self,
        db: Database,
        thread: Thread | None,
        alone: bool = False,
        skipped: range = range(0),
        within: Period | None = None,
    ) -> None:
        self._db, self.was_cut_short, self._may_guess = db, False, True
        self._within: tuple[int | str, ...]
        if thread is None:
            self._where, self._within = _ANYWHERE, (0, 0, 1 << 62)
            sql = "SELECT coalesce(sum(passages), 0), count(DISTINCT scope) FROM chatkeep_threads"
            self.passages, scopes = map(int, db.rows(sql)[0])
            self._may_guess = scopes <= _SCOPES_FOR_GUESSING
        else:
            first, last = thread.span if alone else (0, 1 << 62)
            self._where, self._within = _WHERE, (thread.scope, first, last)
            self.passages = thread.passages
            if (thread.user_id is not None or not thread.id) and not alone:
                sql = "SELECT sum(passages) FROM chatkeep_threads WHERE scope = ?"
                self.passages = int(db.value(sql, thread.scope) or 0)
        if skipped:
            self._where += " AND address NOT BETWEEN ? AND ?"
            self._within += (skipped[0], skipped[-1])
        if within:  # Roughly, since the days are the reader's.
            self._where += _DATED
            self._within += tuple(map(str, within.widened()[:2]))

    def rarity(self, count: float) -> float:
        return math.log(1 + (max(self.passages - count, 0) + 0.5) / (count + 0.5))

    def find(
        self,
        query: Query,
        depth: int = DEPTH,
        guess: bool = True,
        promising: Callable[[Mapping[str, Matches], set[str]], bool] | None = None,
    ) -> dict[str, Matches]:
        """Where each term stands. With `guess`, its other spellings count too.

        We fetch every passage that has one of the rarest terms, then check only those for the rest.
        In between, `promising` gets what is found and the terms still unread, and may give up.
        """
        wanted = [*query.terms, *query.dates]
        # A long input has rare words enough, and its common ones say little.
        depth = depth if len(wanted) <= _FEW_TERMS else depth // 3
        terms = {known_key(term): term for term in wanted}
        counts, own = self._counts(terms, depth), set(terms)
        if guess and self._may_guess and (others := self._other_spellings(query, counts, depth)):
            others = {key: term for key, term in others.items() if key not in own}
            terms, counts = terms | others, counts | self._counts(others, depth)

        totals: defaultdict[str, float] = defaultdict(float)
        for key, count in counts.items():
            # Counting stopped at the depth, so the truth lies between that and all.
            capped = math.sqrt(count * max(count, self.passages))
            totals[terms[key]] += capped if count >= depth else count
        found = {term: Matches(self.rarity(count), {}) for term, count in totals.items()}

        def collect(sql: str, *parameters: object) -> None:
            for key, address, part, weight in self._db.rows(sql, *self._within, *parameters):
                weights, place = found[terms[key]].weights, (address, part)
                weight *= (1 if key in own else _OTHER_SPELLING) / WEIGHT_SCALE
                if place not in weights or weight > weights[place]:
                    weights[place] = weight

        rare, common = _by_rarity(counts, depth)
        self.was_cut_short = bool(common)
        select = f"SELECT term, address, part, weight {self._where}"
        if rare:
            collect(f"{select} AND term IN LIST(?)", rare)
        elif common:  # Start from the passages that are most about the least common term.
            newest = f"{select} AND term = ? ORDER BY address DESC LIMIT ?"
            sql = f"SELECT * FROM ({newest}) newest ORDER BY weight DESC, address DESC LIMIT ?"
            collect(sql, common.pop(0), depth * _SKIM_FACTOR, depth // 3)
        if promising and not promising(found, {terms[key] for key in common}):
            return {}
        if common:
            leaders = _best_messages(found.values(), max(depth // len(common), 1))
            collect(f"{select} AND term IN LIST(?) AND address IN LIST(?)", common, leaders)
        return found

    def _counts(self, keys: Iterable[int], most: int) -> dict[int, int]:
        rows = self._db.rows(
            f"SELECT wanted.value, (SELECT count(*) FROM (SELECT 1 {self._where} "
            "AND term = wanted.value LIMIT ?) found) FROM EACH(?) wanted",
            *(*self._within, most, list(keys)),
        )
        return {key: count for key, count in rows if count}

    def _other_spellings(
        self, query: Query, counts: Mapping[int, int], depth: int
    ) -> dict[int, str]:
        """Their keys, each with the term that it stands in for."""
        others: dict[int, str] = {}
        in_range = f"SELECT term {self._where} AND term BETWEEN ? AND ? LIMIT ?"
        sql = f"SELECT DISTINCT term FROM ({in_range}) found"
        for term in query.inflected[:_MOST_INFLECTED]:
            for first, last in spellings.form_ranges(term):
                forms = self._db.rows(sql, *self._within, first, last, depth)[:_MOST_FORMS]
                others |= {key: term for (key,) in forms}
        unknown = [word for word, term in query.spelled.items() if known_key(term) not in counts]
        for word in sorted(unknown, key=len, reverse=True)[:_MOST_MISTYPED]:
            near = self._counts(spellings.typo_keys(word), _RARE)
            others |= {key: query.spelled[word] for key, count in near.items() if count < _RARE}
        return others


def _by_rarity(counts: Mapping[int, int], depth: int) -> tuple[list[int], list[int]]:
    """The keys whose entries can all be read within the depth, and the others."""
    rare: list[int] = []
    common: list[int] = []
    for key in sorted(counts, key=counts.__getitem__):
        depth -= counts[key]
        (rare if depth > 0 else common).append(key)
    return rare, common


def _best_messages(found: Iterable[Matches], count: int) -> list[int]:
    scores: defaultdict[int, float] = defaultdict(float)
    for rarity, weights in found:
        for (address, _), weight in weights.items():
            scores[address] += rarity * weight
    return sorted(scores, key=scores.__getitem__)[-count:]
