"""Which passages bear on a query: gather a bounded set of candidates, then weigh their features."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import zip_longest
from operator import itemgetter, mul
from typing import NamedTuple

from chatkeep.search.close_reading import best_sentences, with_questions, with_whole_messages
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.features import Features, describe, ends_in_question, text_scores
from chatkeep.search.index import Place
from chatkeep.search.lookup import Matches
from chatkeep.search.passages import passages_of
from chatkeep.search.periods import Period
from chatkeep.search.query import BORROWED, Query
from chatkeep.search.sampling import addresses_during, spread
from chatkeep.search.terms import index_terms, is_pleasantry
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Stored

WEIGHTS = {
    kind: Features(**weights)
    for kind, weights in json.loads(files(__package__).joinpath("weights.json").read_text()).items()
}
_SEEDS = 100
# The share of a match's score that each of the messages around it gets.
_NEIGHBOURS = {1: 0.6, -1: 0.4, 2: 0.3, -2: 0.3, 3: 0.15, -3: 0.15, 4: 0.1, -4: 0.1}
_LATER_PASSAGE = 0.7  # So that a few long messages do not take all the candidates' places.
_WHOLE_MESSAGE = 4  # Of a user's message with up to this many passages, all are candidates.
_MEANING = 0.5  # What the nearest passage by meaning gains, as a share of the best score.
_LARGE_MESSAGES = 5
_LABEL_BYTES = 20
_SHORT_ANSWER = 48  # In bytes.
_HOPELESS = 9  # A passage that scores this far below the best is not worth any tokens.


class Candidate(NamedTuple):
    excerpt: Excerpt
    features: Features
    place: Place


@dataclass(frozen=True)
class Ranker:
    db: Database
    branch: Branch
    query: Query
    matches: Mapping[str, Matches]
    tokens: Callable[[str], int]  # Counts those of a text.
    meaning: Mapping[Place, float] = field(default_factory=dict)
    shown: range = range(0)  # The addresses that the request has anyway.
    allowed: Callable[[list[Stored]], list[Stored]] = list
    day_of: Callable[[str], str] = itemgetter(slice(10))  # A time's day, in the reader's zone.
    within: Period | None = None

    def best(self, count: int) -> list[Excerpt]:
        """Of about this many candidates, those that give most for their tokens come first."""
        weights = WEIGHTS["with meaning" if self.meaning else "words alone"]
        scored = [
            (sum(map(mul, weights, found.features)) - cost(found.excerpt), found)
            for found in self.candidates(count)
            if not _is_idle(found)
        ]
        scored.sort(key=lambda pair: (pair[0], pair[1].excerpt.source.address), reverse=True)
        ranked = [found for score, found in scored if score > scored[0][0] - _HOPELESS]
        if self.query.periods:
            said = [(found.excerpt.day, found.excerpt.source.address) for _, found in scored]
            during = [scored[position][1] for position in spread(said, self.query.periods)]
            ranked = [found for found in ranked if found.features.topic or found.features.meaning]
            ranked = [found for pair in zip_longest(ranked, during) for found in pair if found]
        excerpts = list(with_whole_messages([found.excerpt for found in ranked]))
        # Runs of partial matches, each lifting the next, must not bury those that match best.
        by_place = {found.place: found.excerpt for _, found in scored}
        excerpts[1:1] = best_sentences(by_place, self.query, self.matches, self.tokens)
        best = next((found.excerpt for _, found in scored if found.features.words == 1), None)
        if best and self.query.terms.keys() <= set(index_terms(best.text)):
            excerpts.insert(0, best)
        return list(dict.fromkeys(with_questions(excerpts, self._questions(excerpts))))

    def _questions(self, excerpts: list[Excerpt]) -> dict[int, Stored]:
        """Those that the short messages answer, by the addresses of these."""
        short = [e.source.address - 1 for e in excerpts if _is_short(e.source)]
        before = archive.load_best(self.db, short, _LARGE_MESSAGES) if short else []
        asking = [r for r in before if ends_in_question(r.text) and r.address not in self.shown]
        return {row.address + 1: row for row in self.allowed(asking)}

    def candidates(self, count: int) -> list[Candidate]:
        scores = self._first_scores(count)
        places = top(scores, (place for place in scores if place[0] not in self.shown), count)
        if self.query.periods:
            during = addresses_during(
                self.db, self.branch.thread.scope, self.query.periods, count // 2
            )
            places += ((address, 0) for address in during if address not in self.shown)
        if not places:
            return []
        addresses = list(dict.fromkeys(address for address, _ in places))
        loaded = archive.load_best(self.db, addresses, _LARGE_MESSAGES)
        live = [row for row in loaded if self.branch.holds(row.address, row.live)]
        days = {row.address: self.day_of(row.created_at) for row in live}
        dated = [row for row in live if not self.within or self.within.holds(days[row.address])]
        rows = {row.address: row for row in self.allowed(dated)}
        cuts = {address: passages_of(row) for address, row in rows.items()}
        for address, row in rows.items():
            if row.fields["type"] == "human" and 1 < len(cuts[address]) <= _WHOLE_MESSAGE:
                places += ((address, part) for part in range(len(cuts[address])))
        excerpts = {
            (address, part): Excerpt(rows[address], *cuts[address][part], days[address])
            for address, part in places
            if part < len(cuts.get(address, ()))
        }
        texts = {place: excerpt.text for place, excerpt in excerpts.items()}
        features = describe(texts, rows, self.query, self.matches, self.meaning, days)
        return [Candidate(excerpts[place], features[place], place) for place in excerpts]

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


def _is_short(row: Stored) -> bool:
    return len(row.text) <= _SHORT_ANSWER and 0 < len(row.text.encode()) <= _SHORT_ANSWER


def _is_idle(found: Candidate) -> bool:
    """Whether it is a mere "Take care, bye!" that happens to stand beside a match."""
    features = found.features
    has_reason = features.words or features.answers or features.meaning or features.specific
    return not has_reason and _is_short(found.excerpt.source) and is_pleasantry(found.excerpt.text)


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
