"""From an input to what is looked up for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from chatkeep.search import stopwords
from chatkeep.search.periods import Period, named_periods
from chatkeep.search.spellings import is_spelled
from chatkeep.search.terms import index_terms, stem, terms, words

BORROWED = 0.3  # Enough to choose between matches, and never a reason for one.
_EDGE = 1500  # Around pasted material, the question stands at the start or the end.
_MAX_TERMS = 96
_MAX_PERIODS, _MAX_DATES = 10, 24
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
    periods: list[Period] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.terms or self.periods)

    @cached_property
    def dates(self) -> list[str]:
        """The terms of its periods."""
        found = (term for period in self.periods for term in period.terms())
        return list(dict.fromkeys(found))[:_MAX_DATES]

    @property
    def words(self) -> float:
        """About how many of the input's own words it has. Pairs of characters overlap."""
        return sum(weight == 1 for weight in self.terms.values()) / (
            1 if self.text.isascii() else 2
        )

    @cached_property
    def spelled(self) -> dict[str, str]:
        """The input's own words, and their terms."""
        said = filter(is_spelled, words(self.text))
        return {word: term for word in said if (term := stem(word)) in self.terms}

    @property
    def inflected(self) -> list[str]:
        """The terms that English rules may not fit."""
        # Several of its commonest words show that a text is English, whose stems need no help.
        is_english = len(stopwords.ONLY_ENGLISH.intersection(words(self.text))) > 1
        own = (term for term, weight in self.terms.items() if weight == 1 and is_spelled(term))
        return [term for term in own if not (is_english and term.isascii())]


def edges(text: str) -> str:
    return f"{text[:_EDGE]}\n{text[-_EDGE:]}" if len(text) > 2 * _EDGE else text


def query_for(
    text: str,
    previous: str = "",
    today: date | None = None,
    speakers: Iterable[str] = (),
    literal: bool = False,
) -> Query:
    """A short follow-up borrows the terms of the `previous` turn.

    Unless it is `literal`, "three days ago" stands for that day and not for those words.
    """
    text = edges(text)
    periods, rest = named_periods(text, today or date.today())
    weights = _weighted(index_terms(text if literal else rest), 1.0)
    count = Query(text, weights).words
    if count <= _FOLLOW_UP_WORDS and _REFERS_BACK.search(text):
        weights = _weighted(terms(previous)[:16], _REFERRED_TO) | weights
    elif count <= 1 and not periods:
        weights = _weighted(terms(previous)[:16], BORROWED) | weights
    if len(kept := list(weights.items())) > _MAX_TERMS:
        weights = dict(kept[: _MAX_TERMS // 2] + kept[-_MAX_TERMS // 2 :])
    if len(weights) > 1:  # A speaker's name mostly stands where others address them.
        weights |= {t: _SPEAKER for name in speakers for t in terms(name) if t in weights}
    return Query(text, weights, periods[:_MAX_PERIODS])


def _weighted(found: Iterable[str], weight: float) -> dict[str, float]:
    return {t: weight * (_ONE_CHARACTER if len(t) == 1 and t.isalnum() else 1) for t in found}
