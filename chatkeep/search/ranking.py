"""Which passages bear on a question. Each signal here has a reason that holds in any chat."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from chatkeep.search import index
from chatkeep.search.dates import named_dates
from chatkeep.search.index import Matches, Place
from chatkeep.search.passages import spans
from chatkeep.search.terms import only_acknowledges, terms
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Stored

_QUERY_EDGE = 1500  # Around pasted material, the question stands at the start or the end.
_MAX_TERMS = 96
_FOLLOW_UP_WORDS = 3
_BORROWED = 0.3  # Enough to choose between matches, and never a reason for one.
_REFERRED_TO = 0.6
_REFERS_BACK = re.compile(
    r"(?i)^and\b|\b(he|him|his|she|hers?|it|its|they|them|their|that|there)\b|[他她它那呢彼그]|それ"
)
_ONE_CHARACTER = 0.4
_SEEDS = 40
_CANDIDATES = 110
_LARGE_MESSAGES = 5
_FEWEST = 12
_SHORT_QUERY = 6
_CONVINCING = 0.55  # The share of the query that the best passage matches.
# An answer seldom repeats the words of its question, so a match lends score to what is around it.
_NEIGHBOURS = {1: 0.6, -1: 0.3, 2: 0.3, -2: 0.3}
_SPEAKER_NAMED = 2.5
_USUAL_BYTES = 250
_LENGTH_COST = 0.5
_FLOOR = 0.08  # Of the best score.
_FUSION_RANK = 20
_MEANING = 0.25  # What the nearest passage by meaning gains, as a share of the best score.


@dataclass(frozen=True)
class Excerpt:
    source: Stored
    start: int
    end: int
    day: str  # In the reader's time zone.
    correction: str = ""  # A note for a passage that states what no longer holds.

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]


def query_for(text: str, previous: str = "", today: date | None = None) -> dict[str, float]:
    """Terms and their weights. A short follow-up borrows those of the `previous` turn."""
    if len(text) > 2 * _QUERY_EDGE:
        text = f"{text[-_QUERY_EDGE:]}\n{text[:_QUERY_EDGE]}"
    query = _weighted(terms(text), 1.0)
    words = sum(weight == 1 for weight in query.values()) / (1 if text.isascii() else 2)
    if words <= _FOLLOW_UP_WORDS and _REFERS_BACK.search(text):
        query = _weighted(terms(previous)[:16], _REFERRED_TO) | query
    elif words <= 1:
        query = _weighted(terms(previous)[:16], _BORROWED) | query
    kept = list(query.items())
    if len(kept) > _MAX_TERMS:
        kept = kept[: _MAX_TERMS // 2] + kept[-_MAX_TERMS // 2 :]
    return dict(kept) | dict.fromkeys(named_dates(text, today or date.today())[:24], 1.0)


def asks_nothing(text: str) -> bool:
    return len(text) < _QUERY_EDGE and only_acknowledges(text)


def _weighted(words: Iterable[str], weight: float) -> dict[str, float]:
    return {word: weight * (_ONE_CHARACTER if len(word) == 1 else 1) for word in words}


def rank(
    db: Database,
    branch: Branch,
    query: Mapping[str, float],
    *,
    shown: range = range(0),
    by_meaning: Iterable[Place] = (),
    allowed: Callable[[list[Stored]], list[Stored]] = list,
    limit: int = _CANDIDATES,
) -> list[Excerpt]:
    """The best passages first. `shown` holds the addresses that the request has anyway."""
    matches = index.lookup(db, branch.thread, query, alone=False)
    if all(query[term] <= _BORROWED for term in matches):
        matches = {}
    direct = _direct(matches, query)
    limit = max(_FEWEST, int(limit * _confidence(direct, matches, query) ** 2))
    scores = _with_neighbours(direct)
    scores = _fused(scores, list(by_meaning))
    floor = _FLOOR * max(scores.values(), default=0)
    places = (place for place in scores if place[0] not in shown and scores[place] >= floor)
    found = _excerpts(db, branch, _best(scores, places, limit), allowed)
    named = {
        name: query.keys() & terms(name) for name in {e.source.speaker for e in found.values()}
    }

    def worth(place: Place) -> float:
        excerpt = found[place]
        boost = _SPEAKER_NAMED if named[excerpt.source.speaker] and _has_name(excerpt) else 1
        # A long passage takes the room of several short ones.
        cost: float = max(1, len(excerpt.text.encode()) / _USUAL_BYTES) ** _LENGTH_COST
        return scores[place] * boost / cost

    return [found[place] for place in sorted(found, key=worth, reverse=True)]


def search(db: Database, branch: Branch, text: str, alone: bool, limit: int) -> list[Stored]:
    """The messages that themselves match, best first."""
    query = query_for(text)
    scores = _direct(index.lookup(db, branch.thread, query, alone), query)
    addresses = list(dict.fromkeys(address for address, _ in _best(scores, scores, len(scores))))
    found: list[Stored] = []
    for start in range(0, len(addresses), limit):
        page = addresses[start : start + limit]
        rows = archive.load(db, page)
        found += [rows[a] for a in page if a in rows and branch.holds(a, rows[a].live)]
        if len(found) >= limit:
            break
    return found[:limit]


def _has_name(excerpt: Excerpt) -> bool:
    return bool(excerpt.source.fields.get("name"))


def _direct(matches: Mapping[str, Matches], query: Mapping[str, float]) -> dict[Place, float]:
    scores: defaultdict[Place, float] = defaultdict(float)
    for term, (rarity, weights) in matches.items():
        factor = rarity * query[term]
        for place, weight in weights.items():
            scores[place] += factor * weight
    return scores


def _confidence(
    direct: Mapping[Place, float], matches: Mapping[str, Matches], query: Mapping[str, float]
) -> float:
    """A long input shares a word with many passages by chance. Few are worth uncached tokens."""
    own = [term for term in matches if query[term] > _REFERRED_TO]
    if len(own) <= _SHORT_QUERY or not direct:
        return 1
    return min(1, max(direct.values()) / sum(matches[term].rarity for term in own) / _CONVINCING)


def _best(scores: Mapping[Place, float], places: Iterable[Place], count: int) -> list[Place]:
    """Among equals, the newest."""
    return sorted(sorted(places, reverse=True), key=scores.__getitem__, reverse=True)[:count]


def _with_neighbours(direct: dict[Place, float]) -> dict[Place, float]:
    scores = dict(direct)
    seeds = _best(direct, direct, _SEEDS)
    for place in seeds:
        for neighbour, share in _neighbours(place):
            scores[neighbour] = scores.get(neighbour, 0) + share * direct[place]
    if seeds:  # A run of weaker matches, each lifting the next, must not bury the best one.
        scores[seeds[0]] = 1.01 * max(scores.values())
    return scores


def _neighbours(place: Place) -> Iterator[tuple[Place, float]]:
    address, part = place
    if part:  # Deep in a long message, the passages beside it are nearer than other messages.
        yield (address, part - 1), _NEIGHBOURS[-1]
        yield (address, part + 1), _NEIGHBOURS[-1]
    else:
        yield from (((address + step, 0), share) for step, share in _NEIGHBOURS.items())


def _fused(scores: dict[Place, float], by_meaning: list[Place]) -> dict[Place, float]:
    if not by_meaning:
        return scores
    best = max(scores.values(), default=1)
    semantic = {place: 1 / (1 + rank / _FUSION_RANK) for rank, place in enumerate(by_meaning)}
    for place, score in _with_neighbours(semantic).items():
        scores[place] = scores.get(place, 0) + best * score * _MEANING
    return scores


def _excerpts(
    db: Database,
    branch: Branch,
    places: list[Place],
    allowed: Callable[[list[Stored]], list[Stored]],
) -> dict[Place, Excerpt]:
    addresses = list(dict.fromkeys(address for address, _ in places))
    rows = archive.load_best(db, addresses, _LARGE_MESSAGES) if places else []
    visible = allowed([row for row in rows if branch.holds(row.address, row.live)])
    cut = {row.address: (row, spans(row.text)) for row in visible}
    return {
        (address, part): Excerpt(cut[address][0], *cut[address][1][part], cut[address][0].day)
        for address, part in places
        if address in cut and part < len(cut[address][1])
    }
