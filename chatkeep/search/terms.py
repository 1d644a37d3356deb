"""From text to index terms, in any script and with nothing to download.

Stored postings depend on this file and on `passages`: a change needs a migration that reindexes.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import regex
import Stemmer

from chatkeep.search import stopwords
from chatkeep.search.irregular import BASE_FORMS

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUNS = regex.compile(rf"(?V1)([{UNSPACED}]+)|([\w--[{UNSPACED}]]+)")
_ASCII_WORDS = re.compile(r"\w+")
_STOP_PHRASES = re.compile("|".join(stopwords.PHRASES))
_IDENTIFIER_PARTS = regex.compile(r"\d+|\p{Lu}+(?!\p{Ll})|\p{Lu}?[^\W\d_\p{Lu}]+")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
_HAN = regex.compile(r"\p{Han}")
_HANGUL = regex.compile(r"\p{Hangul}")
_HIRAGANA = regex.compile(r"\p{Hiragana}")
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
_LONGEST_WORD = 64


def terms(text: str) -> list[str]:
    """The text's terms in order, repeats included."""
    if text.isascii():
        return [term for word in _ASCII_WORDS.findall(text) for term in _word_terms(word[:99])]
    found: list[str] = []
    for run, word in _RUNS.findall(unicodedata.normalize("NFKC", text)):
        if word:
            found += _word_terms(word[:99])
        else:
            for piece in _STOP_PHRASES.split(run):
                found += _run_terms(piece)
    return found


@lru_cache(maxsize=50_000)
def _word_terms(word: str) -> tuple[str, ...]:
    """A word's stem. An identifier such as `getUserName` also gives those of its parts."""
    if len(word) > _LONGEST_WORD:
        return ()
    parts = _IDENTIFIER_PARTS.findall(word)
    forms = [_fold(part) for part in ([word, *parts] if len(parts) > 1 else [word])]
    forms[1:] = [form for form in forms[1:] if len(form) > 2 or not form.isdigit()]
    return tuple(stem(form) for form in forms if form.strip("_") and form not in stopwords.WORDS)


def _fold(word: str) -> str:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold()))
    return unicodedata.normalize("NFC", plain)


def stem(word: str) -> str:
    script = unicodedata.name(word[0], "").partition(" ")[0]
    # A stemmer is not thread-safe, and a new one costs a microsecond.
    stemmer = Stemmer.Stemmer(_STEMMERS.get(script, "english"), 0)
    return str(stemmer.stemWord(BASE_FORMS.get(word, word)))


def _run_terms(run: str) -> Iterator[str]:
    """Overlapping pairs stand in for words. Many words are one character: 猫, 집."""
    if _HANGUL.match(run):
        yield run[0]
    yield from (han for han in _HAN.findall(run) if han not in stopwords.CHARACTERS)
    for first, second in pairwise(run):
        if not (_is_grammar(first) and _is_grammar(second)):
            yield first + second
    if len(run) > 2 and _HIRAGANA.search(run):  # A word written in kana alone.
        triples = (run[start : start + 3] for start in range(len(run) - 2))
        yield from (triple for triple in triples if all(map(_is_grammar, triple)))


def _is_grammar(character: str) -> bool:
    return character in stopwords.CHARACTERS or "ぁ" <= character <= "ゟ"


def only_acknowledges(text: str) -> bool:
    """Whether a message, such as "great, thanks a lot", asks for nothing."""
    words = regex.findall(r"\w+", text.casefold())
    return not terms(" ".join(word for word in words if word not in stopwords.ACKNOWLEDGEMENTS))


def comparable(text: str) -> str:
    """A form in which case, width and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
