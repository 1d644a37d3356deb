"""Other spellings of a query's words: their inflected forms, and what a typo may have meant."""

import string
from collections.abc import Iterator
from functools import lru_cache

import regex

from chatkeep.search.keys import key_of, key_range
from chatkeep.search.terms import UNSPACED, stems

_SPELLED = regex.compile(rf"(?V1)[\p{{L}}--[{UNSPACED}]]{{3,20}}")
_SHORTEST_MISTYPED = 5  # One letter turns a shorter word into many other real ones.


@lru_cache(maxsize=2000)
def is_spelled(term: str) -> bool:
    return bool(_SPELLED.fullmatch(term))


def form_ranges(term: str) -> Iterator[tuple[int, int]]:
    """Ranges of keys for the words that may differ from this one only in their endings."""
    short = len(term) == 3 or (len(term) == 4 and (term[-1] in "aeo" or not term.isascii()))
    letters = 3 if short else min(max(4, len(term) - 3), 6)
    yield key_range(term, letters)
    for length in range(max(3, len(term) - 5), letters):  # The bare word, under a long ending.
        yield key_of(term[:length]), key_of(term[:length])


def typo_keys(word: str) -> set[int]:
    """Of the words that are one missing, extra, wrong or swapped letter away."""
    if len(word) < _SHORTEST_MISTYPED or not is_spelled(word):
        return set()
    block = ord(word[0]) & ~0x7F  # Every alphabet but the Latin one lies within such a block.
    letters = [c for c in map(chr, range(block, block + 0x80)) if c.isalpha() and not c.isupper()]
    edits = set()
    for cut in range(len(word) + 1):
        start, end = word[:cut], word[cut:]
        edits |= {start + end[1:], start + end[1:2] + end[:1] + end[2:]}
        for letter in letters if block > 0x300 else string.ascii_lowercase:
            edits |= {start + letter + end, start + letter + end[1:]}
    return set(map(key_of, set(stems(word, list(edits)))))
