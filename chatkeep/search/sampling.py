"""Drawing on all of a period, and not only on its newest or wordiest part."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import islice
from typing import TypeVar

from chatkeep.search.keys import key_of
from chatkeep.search.periods import Period, date_terms
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN

T = TypeVar("T")

_MOST_DAYS, _SAMPLED_DAYS, _READ = 1500, 48, 3000
_STRETCHES, _BY_MONTH = 12, 120  # A period of more days than this is divided into months.
_OF_A_DAY = "FROM chatkeep_postings WHERE scope = ? AND part = 0 AND term ="


def addresses_during(db: Database, scope: int, periods: Iterable[Period], count: int) -> list[int]:
    """About this many, evenly over the days on which anything was said."""
    days = islice((day for period in periods for day in period.widened().days()), _MOST_DAYS)
    keys = list(dict.fromkeys(key_of(date_terms(str(day))[0]) for day in days))
    sql = f"SELECT day.value FROM EACH(?) day WHERE EXISTS (SELECT 1 {_OF_A_DAY} day.value)"
    active = {key for (key,) in db.rows(sql, keys, scope)}
    chosen, found = _evenly([key for key in keys if key in active], _SAMPLED_DAYS), list[int]()
    for key in chosen:
        sql = f"SELECT address {_OF_A_DAY} ? ORDER BY address LIMIT ?"
        said = [address for (address,) in db.rows(sql, scope, key, _READ // len(chosen))]
        # In pairs, or every one might be a reply.
        starts = _evenly(range(0, len(said), 2), math.ceil(count / 2 / len(chosen)))
        found += (address for start in starts for address in said[start : start + 2])
    return found


def _evenly(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def spread(said: Sequence[tuple[str, int]], periods: Sequence[Period]) -> list[int]:
    """The positions of those in the periods: the first of each stretch, then the second, and so on.

    `said` has days and addresses, the best first. Within a stretch, sittings take turns likewise.
    """
    taken, rounds = Counter[object](), {}
    for position, (day, address) in enumerate(said):
        if period := next((period for period in periods if period.holds(day)), None):
            sitting = day, address // THREAD_SPAN
            taken[sitting] += 1
            rounds[position] = taken[sitting], (period, _stretch(period, day))
    order = {}
    for position in sorted(rounds, key=lambda position: rounds[position][0]):
        taken[rounds[position][1]] += 1
        order[position] = taken[rounds[position][1]]
    return sorted(order, key=order.__getitem__)


def _stretch(period: Period, day: str) -> int | str:
    since = (date.fromisoformat(day) - period.first).days
    return day[:7] if period.length > _BY_MONTH else since * _STRETCHES // period.length
