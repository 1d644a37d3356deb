"""What is known about a passage that tells whether it bears on a query.

`weights.json` says how much each feature counts, and `benchmarks/fit.py` fits those numbers.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from chatkeep.search.index import Place
from chatkeep.search.lookup import Matches
from chatkeep.search.periods import Period
from chatkeep.search.query import Query
from chatkeep.search.terms import terms
from chatkeep.storage.records import Stored

_NEAR, _WIDE = 2, 8  # In messages, on each side.
_SATURATION = 1.5
_DAYS_TO_TELL = 7
_ASKS_WHEN = re.compile(
    r"(?i)\bwhen\b|how long|(?:what|which) (?:date|day|month|year)|时候|哪天|多久"
)
_TIME_WORD = re.compile(
    r"(?i)\b(?:yesterday|today|tomorrow|tonight|ago|since|last|next|recently|weeks?|weekend|months?"
    r"|years?|\w+day|(?:19|20)\d\d)\b|[昨今明前后][天晚年]|[上下]个?[周月]|\d[年月日号]"
)
_SPECIFIC = re.compile(r"[a-z] [A-Z][a-z]|\d|[\"“《]")
_OF_ONESELF = re.compile(r"\b(?:I|[Mm]y|[Ww]e|[Oo]ur)\b|我")
_OF_THE_OTHER = re.compile(r"\b[Yy]our?\b|[你您]")


class Features(NamedTuple):
    # Each text score is BM25, as a share of the best.
    words: float
    message: float  # The best passage of the same message, since a message tells one thing.
    nearby: float  # An answer seldom repeats the words of its question, but its neighbours do.
    topic: float  # The wider stretch of conversation is about the same thing.
    answers: float  # The message before it asks something, and matches.
    before: float  # The message before it matches,
    after: float  # or the one after it does.
    covers: float  # The share of the query's rarity that it has, however often.
    was_asked: float  # It follows a question.
    tells_time: float  # It has a word of time, as news does.
    addresses: float  # It is in the second person, so it is about someone else.
    specific: float  # It has a name or a number in it.
    speaker: float  # The query names who said it.
    day: float  # The query names the day when it was said,
    soon_after: float  # or one just before, since people tell of things afterwards,
    month: float  # or the month.
    tells_when: float  # The query asks when, and it has a word of time.
    opens_day: float  # News comes first in a sitting.
    asks: float  # It ends in a question, so it tells little.
    of_oneself: float  # It is in the first person.
    length: float
    by_user: float  # Where speakers have no names: what users say is theirs, and no model knows it.
    user_covers: float  # There a long reply matches nearly anything, so the user's own words
    user_nearby: float  # count for more, and those around them for less.
    meaning: float  # How far it stands out by embeddings,
    meaning_before: float  # and how far the message before it does.


def text_scores(matches: Mapping[str, Matches], query: Query) -> dict[Place, float]:
    scores: defaultdict[Place, float] = defaultdict(float)
    for term, weight in query.terms.items():
        rarity, weights = matches.get(term) or (0, {})
        for place, count in weights.items():
            scores[place] += rarity * weight * count
    return dict(scores)


def describe(
    passages: Mapping[Place, str],
    rows: Mapping[int, Stored],
    query: Query,
    matches: Mapping[str, Matches],
    meaning: Mapping[Place, float],
    days: Mapping[int, str],
) -> dict[Place, Features]:
    """`days` are the rows', in the reader's zone."""
    words = text_scores(matches, query)
    best = max(words.values(), default=0) or 1
    by_message: defaultdict[int, float] = defaultdict(float)
    for (address, _), score in words.items():
        by_message[address] = max(by_message[address], score / best)
    covered = _coverage(matches, query)
    nearby, topic = _window_scores(matches, query, list({address for address, _ in passages}))
    names = {row.speaker for row in rows.values() if row.fields.get("name")}
    named = {name for name in names if query.terms.keys() & terms(name)}
    dated = {day: _against_dates(day, query.periods) for day in set(days.values())}
    asks_when = bool(_ASKS_WHEN.search(query.text))

    def features(place: Place, text: str) -> Features:
        address, part = place
        row, before = rows[address], rows.get(address - 1)
        has_name = bool(row.fields.get("name"))
        by_user = not has_name and row.fields["type"] == "human"
        specific, asks, of_oneself, addresses, tells_time, length = _traits(text)
        on_day, soon_after, in_month = dated[days[address]]
        was_asked = not part and before is not None and ends_in_question(before.text)
        return Features(
            words=words.get(place, 0) / best,
            message=by_message.get(address, 0),
            nearby=nearby[address],
            topic=topic[address],
            answers=by_message.get(address - 1, 0) * was_asked,
            before=by_message.get(address - 1, 0),
            after=by_message.get(address + 1, 0),
            covers=covered.get(place, 0),
            was_asked=was_asked,
            tells_time=tells_time,
            addresses=addresses,
            specific=specific,
            speaker=has_name and row.speaker in named,
            day=on_day,
            soon_after=soon_after,
            month=in_month,
            tells_when=asks_when and tells_time,
            opens_day=row.seq == 1 or (before is not None and before.day != row.day),
            asks=asks,
            of_oneself=of_oneself,
            length=length,
            by_user=by_user,
            user_covers=by_user * covered.get(place, 0),
            user_nearby=by_user * nearby[address],
            meaning=meaning.get(place, 0),
            meaning_before=meaning.get((address, part - 1) if part else (address - 1, 0), 0),
        )

    return {place: features(place, text) for place, text in passages.items()}


def _coverage(matches: Mapping[str, Matches], query: Query) -> dict[Place, float]:
    rarities = {t: matches[t].rarity * weight for t, weight in query.terms.items() if t in matches}
    covered, whole = defaultdict[Place, float](float), sum(rarities.values())
    for term, rarity in rarities.items():
        for place in matches[term].weights:
            covered[place] += rarity / whole
    return covered


@lru_cache(maxsize=2000)  # A conversation keeps coming back to the same passages.
def _traits(text: str) -> tuple[float, ...]:
    persons = (math.log1p(len(person.findall(text))) for person in (_OF_ONESELF, _OF_THE_OTHER))
    specific, tells_time = bool(_SPECIFIC.search(text)), bool(_TIME_WORD.search(text))
    return specific, ends_in_question(text), *persons, tells_time, math.log1p(len(text.encode()))


def _against_dates(day: str, periods: list[Period]) -> tuple[bool, bool, bool]:
    """Whether it is a day that the query names, soon after one, or in a month that it names."""
    short = [period for period in periods if period.is_short]
    since = ((date.fromisoformat(day) - period.last).days for period in short)
    return (
        any(period.holds(day) for period in short),
        any(0 < passed <= _DAYS_TO_TELL for passed in since),
        any(str(period.first)[:7] <= day[:7] <= str(period.last)[:7] for period in periods),
    )


def ends_in_question(text: str) -> bool:
    return text.rstrip().endswith(("?", "？"))


def _window_scores(
    matches: Mapping[str, Matches], query: Query, addresses: list[int]
) -> list[dict[int, float]]:
    """BM25 of the messages around each address, as if they were one text."""
    ordered = sorted(addresses)
    windows = {reach: dict.fromkeys(addresses, 0.0) for reach in (_NEAR, _WIDE)}
    for term in query.terms.keys() & matches.keys():
        rarity, weights = matches[term]
        in_message = {a: w for (a, _), w in sorted(weights.items(), key=itemgetter(1))}
        near, wide = defaultdict[int, float](float), defaultdict[int, float](float)
        for at, weight in in_message.items():
            for a in ordered[bisect_left(ordered, at - _WIDE) : bisect_right(ordered, at + _WIDE)]:
                wide[a] += weight
                if -_NEAR <= a - at <= _NEAR:
                    near[a] += weight
        factor = rarity * query.terms[term]
        for scores, counts in zip(windows.values(), (near, wide), strict=True):
            for a, count in counts.items():
                scores[a] += factor * count / (count + _SATURATION)
    tops = [max(scores.values(), default=0) or 1 for scores in windows.values()]
    return [
        {a: s / top for a, s in w.items()} for w, top in zip(windows.values(), tops, strict=True)
    ]
