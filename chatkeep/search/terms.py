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
_WORDS = regex.compile(r"\w+")
_IN_A_WORD = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_ASCII_WORDS = re.compile(r"\w+")
_STOP_PHRASES = re.compile("|".join(stopwords.PHRASES))
_IDENTIFIER_PARTS = regex.compile(r"\d+|\p{Lu}+(?!\p{Ll})|\p{Lu}?[^\W\d_\p{Lu}]+")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
_HAN = regex.compile(r"\p{Han}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HANGUL = regex.compile(r"\p{Hangul}")
_HIRAGANA = regex.compile(r"\p{Hiragana}")
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
_LONGEST_WORD = 64
_FEW_MORE = 3
_LONGEST_CODE = 256
_ATTACHED = regex.compile(r"^(?:[وف]?(?:[بك]?ال|لل)(?=\w{3})|ו?[הבלמשכ](?=\w{3})|ו(?=\w{3}))")
# Without its article, feminine ending and possessive. Snowball often takes such a noun for a verb.
_ARABIC_NOUN = regex.compile(
    r"(?:[وف]?(?:[بك]?ال|لل))?(\p{Arabic}{2,}?)[ةت]?(?:ها|نا|هم|كم|[يهك])?"
)
_EMOJI = regex.compile(r"\p{Extended_Pictographic}|\p{Regional_Indicator}{2}")
_GROUPED_NUMBER = re.compile(r"\d(?:[ ().-]{0,2}\d){6,18}")
_LOCAL_DIGITS = 7  # A phone number ends in these, with or without its area code.
# Names and abbreviations that are spelled like very common words.
_CAPITALISED = re.compile(
    r"\b(?:IT|US|WHO|AM|OR|LA|ME|UN|(?:Will|May|Don|Can)"
    r"(?!['’]t| (?:I|you|we|he|she|it|they|the|this|that|there|my|someone)\b))\b",
    re.ASCII,
)


def terms(text: str) -> list[str]:
    """The text's terms in order, repeats included."""
    if text.isascii():
        return [
            term
            for word in _ASCII_WORDS.findall(text)
            for term in _word_terms(word[:_LONGEST_CODE])
        ]
    found: list[str] = []
    for run, word in _RUNS.findall(unicodedata.normalize("NFKC", text)):
        if word:
            found += _word_terms(word[:_LONGEST_CODE])
        else:
            for piece in _STOP_PHRASES.split(run):
                found += _run_terms(piece)
    return found


def index_terms(text: str) -> list[str]:
    """Its `terms`, and what else people search for."""
    found = terms(text) + [f"={word}" for word in _CAPITALISED.findall(text)]
    for number in _GROUPED_NUMBER.findall(text):
        found.append("#" + "".join(filter(str.isdigit, number))[-_LOCAL_DIGITS:])
    return found if text.isascii() else found + _EMOJI.findall(text)


def words(text: str) -> list[str]:
    """Its words in scripts that have spaces, without case or accents."""
    if text.isascii():
        return _ASCII_WORDS.findall(text.lower())
    return [_fold(word) for _, word in _RUNS.findall(unicodedata.normalize("NFKC", text)) if word]


@lru_cache(maxsize=10_000)
def _word_terms(word: str) -> tuple[str, ...]:
    """A word's stem. An identifier such as `getUserName` also gives those of its parts."""
    if len(word) > _LONGEST_WORD:  # A hash or a key.
        return (word.lower(),)
    parts = _IDENTIFIER_PARTS.findall(word)
    forms = [_fold(part) for part in ([word, *parts] if len(parts) > 1 else [word])]
    forms[1:] = [form for form in forms[1:] if len(form) > 2 or not form.isdigit()]
    if not word.isascii() and (article := _ATTACHED.match(forms[0])):  # In Arabic and Hebrew.
        forms.append(forms[0][article.end() :])
    kept = (stem(form) for form in forms if form.strip("_") and form not in stopwords.WORDS)
    noun = _ARABIC_NOUN.fullmatch(forms[0])
    return tuple(dict.fromkeys(filter(None, [*kept, noun[1] if noun else ""])))


def _fold(word: str) -> str:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold()))
    return unicodedata.normalize("NFC", plain)


@lru_cache(maxsize=10_000)
def stem(word: str) -> str:
    return stems(word, [BASE_FORMS.get(word, word)])[0]


def stems(sample: str, spellings: list[str]) -> list[str]:
    """By the rules for the script of `sample`."""
    script = unicodedata.name(sample[0], "").partition(" ")[0]
    # A stemmer is not thread-safe, and a new one costs a microsecond.
    stemmer = Stemmer.Stemmer(_STEMMERS.get(script, "english"), 0)
    return list(stemmer.stemWords(spellings))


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
    said = (word[0] for word in _WORDS.finditer(text.casefold()))
    return not any(terms(word) for word in said if word not in stopwords.ACKNOWLEDGEMENTS)


def is_pleasantry(text: str) -> bool:
    """Whether a short message only acknowledges, or is a greeting with a few words more."""
    said = (word.casefold() for word in [*_WORDS.findall(text), *_STOP_PHRASES.findall(text)])
    greets = not stopwords.GREETINGS.isdisjoint(said)
    return only_acknowledges(text) or (greets and len(terms(text)) <= _FEW_MORE)


def is_bare_acknowledgement(text: str) -> bool:
    """Whether it is only thanks, a greeting or the like. Even "I did" may answer a question."""
    return all(word[0] in stopwords.COURTESIES for word in _WORDS.finditer(text.casefold()))


def says(text: str, words: str) -> bool:
    """Whether a `comparable` text has these, whole or with a plural's s. "Annual" has no Ann."""
    return words in text and bool(_as_whole_words(words).search(text))


@lru_cache(maxsize=256)
def _as_whole_words(words: str) -> regex.Pattern[str]:
    start = f"(?<!{_IN_A_WORD})" if regex.match(_IN_A_WORD, words, regex.V1) else ""
    end = f"(?:e?s)?(?!{_IN_A_WORD})" if regex.match(_IN_A_WORD, words[-1:], regex.V1) else ""
    if words[-1:].isdigit():  # A unit may follow, as in "35yo".
        end = r"(?!\d)"
    return regex.compile(start + regex.escape(words) + end, regex.V1)


def is_chinese(text: str) -> bool:
    han = 0 if text.isascii() else len(_HAN.findall(text))
    return han > len(text) / 8 and len(_KANA.findall(text)) < han / 5


def comparable(text: str) -> str:
    """A form in which case, width and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
