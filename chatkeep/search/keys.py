"""A term as the integer that the index stores.

Terms that begin with the same letters get keys in one range, so the forms of an inflected word can
be found without storing anything more. From the highest bits: a hash of the first three letters,
each of the next three letters, and a hash of the whole term.
"""

import zlib
from functools import lru_cache

_LETTER_BITS, _WHOLE_BITS, _START_BITS = 5, 13, 20
_SHORTEST, _LONGEST = 3, 6  # The beginnings, in letters, that have a range of their own.
_MIDDLE = 1 << 47  # Signed keys of this size take six bytes in SQLite.


def key_of(term: str) -> int:
    whole = zlib.crc32(term.encode())
    if not term.isalpha():  # Numbers, codes and dates have no forms, and many begin alike.
        return (whole << 16 | zlib.adler32(term.encode()) & 0xFFFF) - _MIDDLE
    key = zlib.crc32(term[:_SHORTEST].encode()) >> 32 - _START_BITS
    for letter in term[_SHORTEST:_LONGEST].ljust(_LONGEST - _SHORTEST, "\0"):
        key = key << _LETTER_BITS | ord(letter) % (1 << _LETTER_BITS)
    return (key << _WHOLE_BITS | whole % (1 << _WHOLE_BITS)) - _MIDDLE


known_key = lru_cache(maxsize=10_000)(key_of)  # For words that occur, as opposed to guesses.


def key_range(term: str, letters: int) -> tuple[int, int]:
    """The first and last keys of the terms that begin with this many of its letters."""
    free = _WHOLE_BITS + _LETTER_BITS * (_LONGEST - letters)
    first = key_of(term) >> free << free
    return first, first + (1 << free) - 1
