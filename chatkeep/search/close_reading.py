"""What the ranking of whole passages misses: single sentences, whole messages, and questions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from heapq import nlargest

from chatkeep.search.excerpt import Excerpt
from chatkeep.search.index import Place
from chatkeep.search.lookup import Matches
from chatkeep.search.passages import last_sentence
from chatkeep.search.query import Query
from chatkeep.search.terms import index_terms
from chatkeep.storage.records import Stored

_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|[.!?](?=\S))+[.!?。！？]*")
_MOST_OF_THE_QUERY = 0.55  # Of its rarity.
_PASSAGES_READ, _QUOTED_WHOLE, _SENTENCE_TOKENS = 80, 2, 450
_LEADERS, _WHOLE_CHARACTERS = 6, 2400


def best_sentences(
    found: Mapping[Place, Excerpt],
    query: Query,
    matches: Mapping[str, Matches],
    tokens: Callable[[str], int],
) -> Iterator[Excerpt]:
    """Those with most of the query in one sentence. After a few, only that sentence is quoted."""
    own = (term for term, weight in query.terms.items() if weight == 1 and term in matches)
    rarities = {term: matches[term].rarity for term in own}
    least = sum(rarities.values()) * _MOST_OF_THE_QUERY

    def anywhere(place: Place) -> float:
        return sum(rarity for term, rarity in rarities.items() if place in matches[term].weights)

    def best_in(excerpt: Excerpt) -> tuple[float, int, int]:
        sentences = _SENTENCE.finditer(excerpt.source.described, excerpt.start, excerpt.end)
        scored = (
            (sum(rarities.get(term, 0) for term in set(index_terms(said[0]))), *said.span())
            for said in sentences
        )
        return max(scored, default=(0, 0, 0))

    possible = nlargest(_PASSAGES_READ, (p for p in found if anywhere(p) > least), anywhere)
    read = [(*best_in(found[place]), found[place]) for place in possible]
    room = _SENTENCE_TOKENS
    for number, (matched, start, end, excerpt) in enumerate(sorted(read, key=lambda r: -r[0])):
        if matched <= least or room < 0:
            return
        if number < _QUOTED_WHOLE:
            yield excerpt
        elif excerpt.source.role != "user" and len(excerpt.text) < len(excerpt.source.text):
            yield (sentence := excerpt._replace(start=start, end=end))
            room -= tokens(sentence.text)


def with_whole_messages(ranked: list[Excerpt]) -> Iterator[Excerpt]:
    """What a user says in one breath belongs together, so the best passages bring the rest."""
    parts = defaultdict(list)
    for excerpt in ranked:
        parts[excerpt.source.address].append(excerpt)
    for excerpt in ranked[:_LEADERS]:
        source = excerpt.source
        yield excerpt
        if source.role == "user" and len(source.text) <= _WHOLE_CHARACTERS:
            yield from parts[source.address]
    yield from ranked[_LEADERS:]


def with_questions(ranked: list[Excerpt], questions: Mapping[int, Stored]) -> Iterator[Excerpt]:
    """A short answer means nothing alone. `questions` go by the addresses of their answers."""
    for excerpt in ranked:
        row = questions.get(excerpt.source.address)
        if row and row.seq == excerpt.source.parent:
            yield Excerpt(row, last_sentence(row.text), len(row.text), excerpt.day)
        yield excerpt
