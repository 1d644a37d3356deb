"""Which passages bear on a query: gather a bounded set of candidates, then weigh their features."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from operator import mul
from typing import NamedTuple

from chatkeep import masking
from chatkeep.search.features import Features, describe, text_scores
from chatkeep.search.index import Place
from chatkeep.search.lookup import Matches
from chatkeep.search.passages import passages_of
from chatkeep.search.query import BORROWED, Query
from chatkeep.search.terms import index_terms
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Stored

WEIGHTS = {
    kind: Features(**weights)
    for kind, weights in json.loads(files(__package__).joinpath("weights.json").read_text()).items()
}
_SEEDS = 100
_NEIGHBOURS = {1: 0.6, -1: 0.4, 2: 0.3, -2: 0.3}  # The share of a match's score that each gets.
_LATER_PASSAGE = 0.7  # So that a few long messages do not take all the candidates' places.
_WHOLE_MESSAGE = 4  # Of a user's message with up to this many passages, all are candidates.
_MEANING = 0.5  # What the nearest passage by meaning gains, as a share of the best score.
_LARGE_MESSAGES = 5
_LABEL_BYTES = 20
_HOPELESS = 8  # A passage that scores this far below the best is not worth any tokens.


class Excerpt(NamedTuple):
    source: Stored
    start: int
    end: int
    day: str  # In the reader's time zone.
    correction: str = ""  # A note for a passage that states what no longer holds.
    elsewhere: bool = False  # It is from another of the user's threads.
    secrets: tuple[masking.Span, ...] = ()  # In its message.

    @property
    def text(self) -> str:
        if self.secrets:
            return masking.masked(self.source.described, self.secrets, self.start, self.end)
        return self.source.described[self.start : self.end]


class Candidate(NamedTuple):
    excerpt: Excerpt
    features: Features


@dataclass(frozen=True)
class Ranker:
    db: Database
    branch: Branch
    query: Query
    matches: Mapping[str, Matches]
    meaning: Mapping[Place, float] = field(default_factory=dict)
    shown: range = range(0)  # The addresses that the request has anyway.
    allowed: Callable[[list[Stored]], list[Stored]] = list

    def best(self, count: int) -> list[Excerpt]:
        """Of about this many candidates, those that give most for their tokens come first."""
        weights = WEIGHTS["with meaning" if self.meaning else "words alone"]
        scored = [
            (sum(map(mul, weights, found.features)) - cost(found.excerpt), found)
            for found in self.candidates(count)
        ]
        scored.sort(key=lambda pair: (pair[0], pair[1].excerpt.source.address), reverse=True)
        ranked = [found for score, found in scored if score > scored[0][0] - _HOPELESS]
        # A run of partial matches, each lifting the next, must not bury one that has every word.
        best = next((found for _, found in scored if found.features.words == 1), None)
        if best and self.query.terms.keys() <= set(index_terms(best.excerpt.text)):
            ranked = [best, *(found for found in ranked if found is not best)]
        return [found.excerpt for found in ranked]

    def candidates(self, count: int) -> list[Candidate]:
        scores = self._first_scores(count)
        places = top(scores, (place for place in scores if place[0] not in self.shown), count)
        if not places:
            return []
        addresses = list(dict.fromkeys(address for address, _ in places))
        loaded = archive.load_best(self.db, addresses, _LARGE_MESSAGES)
        live = [row for row in loaded if self.branch.holds(row.address, row.live)]
        rows = {row.address: row for row in self.allowed(live)}
        cuts = {address: passages_of(row) for address, row in rows.items()}
        for address, row in rows.items():
            if row.fields["type"] == "human" and 1 < len(cuts[address]) <= _WHOLE_MESSAGE:
                places += ((address, part) for part in range(len(cuts[address])))
        excerpts = {
            (address, part): Excerpt(rows[address], *cuts[address][part], rows[address].day)
            for address, part in places
            if part < len(cuts.get(address, ()))
        }
        texts = {place: excerpt.text for place, excerpt in excerpts.items()}
        features = describe(texts, rows, self.query, self.matches, self.meaning)
        return [Candidate(excerpts[place], features[place]) for place in excerpts]

    def _first_scores(self, count: int) -> dict[Place, float]:
        """To choose which messages are read."""
        only_borrowed = all(self.query.terms.get(term, 1) <= BORROWED for term in self.matches)
        rough = rough_scores(self.query, {} if only_borrowed else self.matches, self.meaning)
        direct = {p: score * _LATER_PASSAGE ** min(p[1], 2) for p, score in rough.items()}
        scores = defaultdict(float, direct)
        unshown = (place for place in direct if place[0] not in self.shown)
        seeds = top(direct, unshown, min(count, _SEEDS))
        for address, part in seeds:
            for step, share in _NEIGHBOURS.items():
                # Deep in a long message, the passages beside it are nearer than other messages.
                beside = (address, part + step) if part and abs(step) == 1 else (address + step, 0)
                scores[beside] += share * direct[address, part]
        if seeds:  # The best match is read, whatever its neighbours are.
            scores[seeds[0]] = math.inf
        return scores


def rough_scores(
    query: Query, matches: Mapping[str, Matches], meaning: Mapping[Place, float]
) -> dict[Place, float]:
    """From the index and the vectors alone, without reading any message."""
    scores = defaultdict(float, text_scores(matches, query))
    for rarity, weights in filter(None, map(matches.get, query.dates)):
        for place in weights:
            scores[place] += rarity
    best = max(scores.values(), default=1)
    for place, nearness in meaning.items():
        scores[place] += best * _MEANING * nearness
    return scores


def cost(excerpt: Excerpt) -> float:
    """Scores are logarithms, so subtracting this divides a passage's worth by its size."""
    return math.log(_LABEL_BYTES + len(excerpt.text.encode()))


def top(scores: Mapping[Place, float], places: Iterable[Place], count: int) -> list[Place]:
    """Among equals, the newest."""
    return sorted(sorted(places, reverse=True), key=scores.__getitem__, reverse=True)[:count]
