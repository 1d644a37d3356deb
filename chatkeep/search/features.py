"""What is known about a passage that tells whether it bears on a query.

`weights.json` says how much each feature counts, and `benchmarks/fit.py` fits those numbers.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from itertools import accumulate
from typing import NamedTuple

from chatkeep.search.index import Place
from chatkeep.search.lookup import Matches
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


class Features(NamedTuple):
    # Each text score is BM25, as a share of the best.
    words: float
    message: float  # The best passage of the same message, since a message tells one thing.
    nearby: float  # An answer seldom repeats the words of its question, but its neighbours do.
    topic: float  # The wider stretch of conversation is about the same thing.
    answers: float  # The message before it asks something, and matches.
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
) -> dict[Place, Features]:
    words = text_scores(matches, query)
    best = max(words.values(), default=0) or 1
    by_message: defaultdict[int, float] = defaultdict(float)
    for (address, _), score in words.items():
        by_message[address] = max(by_message[address], score / best)
    nearby, topic = _window_scores(matches, query, list({address for address, _ in passages}))
    named = {
        name for name in {r.speaker for r in rows.values()} if query.terms.keys() & terms(name)
    }
    days = [date.fromisoformat(term[1:]) for term in query.dates if term.count("-") == 2]
    asks_when = bool(_ASKS_WHEN.search(query.text))

    def features(place: Place, text: str) -> Features:
        address, part = place
        row, before = rows[address], rows.get(address - 1)
        has_name = bool(row.fields.get("name"))
        since = [(date.fromisoformat(row.day) - day).days for day in days]
        was_asked = not part and before is not None and _ends_in_question(before.text)
        return Features(
            words=words.get(place, 0) / best,
            message=by_message.get(address, 0),
            nearby=nearby[address],
            topic=topic[address],
            answers=by_message.get(address - 1, 0) * was_asked,
            specific=bool(_SPECIFIC.search(text)),
            speaker=has_name and row.speaker in named,
            day=0 in since,
            soon_after=any(0 < passed <= _DAYS_TO_TELL for passed in since),
            month=f"@{row.day[:7]}" in query.dates,
            tells_when=asks_when and bool(_TIME_WORD.search(text)),
            opens_day=row.seq == 1 or (before is not None and before.day != row.day),
            asks=_ends_in_question(text),
            of_oneself=bool(_OF_ONESELF.search(text)),
            length=math.log(1 + len(text.encode())),
            by_user=not has_name and row.fields["type"] == "human",
            meaning=meaning.get(place, 0),
            meaning_before=meaning.get((address, part - 1) if part else (address - 1, 0), 0),
        )

    return {place: features(place, text) for place, text in passages.items()}


def _ends_in_question(text: str) -> bool:
    return text.rstrip().endswith(("?", "？"))


def _window_scores(
    matches: Mapping[str, Matches], query: Query, addresses: list[int]
) -> list[dict[int, float]]:
    """BM25 of the messages around each address, as if they were one text."""
    windows = {reach: dict.fromkeys(addresses, 0.0) for reach in (_NEAR, _WIDE)}
    for term in query.terms.keys() & matches.keys():
        rarity, weights = matches[term]
        in_message = {a: w for (a, _), w in sorted(weights.items(), key=lambda item: item[1])}
        places = sorted(in_message)
        sums = [0.0, *accumulate(map(in_message.__getitem__, places))]
        factor = rarity * query.terms[term]
        for reach, scores in windows.items():
            for a in addresses:
                count = sums[bisect_right(places, a + reach)] - sums[bisect_left(places, a - reach)]
                scores[a] += factor * count / (count + _SATURATION)
    tops = [max(scores.values(), default=0) or 1 for scores in windows.values()]
    return [
        {a: s / top for a, s in w.items()} for w, top in zip(windows.values(), tops, strict=True)
    ]
