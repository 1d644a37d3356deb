"""From an input to what is looked up for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from chatkeep.search import stopwords
from chatkeep.search.dates import named_dates
from chatkeep.search.spellings import is_spelled
from chatkeep.search.terms import index_terms, stem, terms, words

BORROWED = 0.3  # Enough to choose between matches, and never a reason for one.
_EDGE = 1500  # Around pasted material, the question stands at the start or the end.
_MAX_TERMS = 96
_MAX_DATES = 24
_FOLLOW_UP_WORDS = 3
_REFERRED_TO = 0.6
_REFERS_BACK = re.compile(
    r"(?i)^and\b|\b(he|him|his|she|hers?|it|its|they|them|their|that|there)\b|[他她它那呢彼그]|それ"
)
_ONE_CHARACTER = 0.4
_SPEAKER = 0.31


@dataclass(frozen=True)
class Query:
    text: str = ""
    terms: dict[str, float] = field(default_factory=dict)  # Each with its weight.
    dates: list[str] = field(default_factory=list)
    spelled: dict[str, str] = field(default_factory=dict)  # The input's own words, and their terms.
    inflected: list[str] = field(default_factory=list)  # Terms that English rules may not fit.

    def __bool__(self) -> bool:
        return bool(self.terms or self.dates)


def edges(text: str) -> str:
    return f"{text[:_EDGE]}\n{text[-_EDGE:]}" if len(text) > 2 * _EDGE else text


def query_for(
    text: str, previous: str = "", today: date | None = None, speakers: Iterable[str] = ()
) -> Query:
    """A short follow-up borrows the terms of the `previous` turn."""
    text = edges(text)
    weights = _weighted(index_terms(text), 1.0)
    count = sum(weight == 1 for weight in weights.values()) / (1 if text.isascii() else 2)
    if count <= _FOLLOW_UP_WORDS and _REFERS_BACK.search(text):
        weights = _weighted(terms(previous)[:16], _REFERRED_TO) | weights
    elif count <= 1:
        weights = _weighted(terms(previous)[:16], BORROWED) | weights
    if len(kept := list(weights.items())) > _MAX_TERMS:
        weights = dict(kept[: _MAX_TERMS // 2] + kept[-_MAX_TERMS // 2 :])
    if len(weights) > 1:  # A speaker's name mostly stands where others address them.
        weights |= {t: _SPEAKER for name in speakers for t in terms(name) if t in weights}

    said = words(text)
    spelled = {w: term for w in said if is_spelled(w) and (term := stem(w)) in weights}
    # Several of its commonest words show that a text is English, whose stems need no help.
    is_english = len(stopwords.ONLY_ENGLISH.intersection(said)) > 1
    inflected = [t for t in weights if is_spelled(t) and not (is_english and t.isascii())]
    dates = named_dates(text, today or date.today())[:_MAX_DATES]
    return Query(text, weights, dates, spelled, [t for t in inflected if weights[t] == 1])


def _weighted(found: Iterable[str], weight: float) -> dict[str, float]:
    return {t: weight * (_ONE_CHARACTER if len(t) == 1 and t.isalnum() else 1) for t in found}
