"""Bounds on a text's tokens, without a tokenizer."""

import re
import string
from functools import lru_cache

_SHORT = 2000
_LOWER = (string.ascii_lowercase + " ").encode()
_UPPER = string.ascii_uppercase.encode()
_ASCII = bytes(range(128))
_KINDS = bytes.maketrans(
    (string.digits + string.ascii_letters + "\n").encode(), b"0" * 10 + b"a" * 52 + b" "
)
_RARE_SCRIPT = re.compile("[\u0900-\u0dff\u1000-\u1dff\U00010000-\U0010ffff]")
_NOT_HAN = re.compile("[^\u3400-\u9fff]+")
_WORD = re.compile(r"[A-Za-z]+")
_DISTINCT_HAN = re.compile(r"([\u3040-\u9fff\uac00-\ud7a3])(?!\1)")

_PER_LETTER_IN_WORDS = 1 / 3.7
_PER_RANDOM_LETTER = 0.78


def measure(text: str) -> tuple[float, float]:
    """A high guess at the tokens of the text's ASCII, and of everything else.

    Tokenizers mostly agree on ASCII. On other scripts they differ threefold.
    """
    return _measure_again(text) if len(text) < _SHORT else _measure(text)


def _measure(text: str) -> tuple[float, float]:
    encoded = text.encode(errors="replace")
    rest = encoded.translate(None, _LOWER)
    symbols = rest.translate(None, _UPPER)
    other_bytes = 0 if text.isascii() else len(symbols.translate(None, _ASCII))
    upper, lower = len(rest) - len(symbols), len(encoded) - len(rest) - encoded.count(b" ")
    kinds = encoded.translate(_KINDS)
    rate = _letter_rate(encoded, upper + lower)
    letters = max(lower * rate + upper * max(rate, 0.5), kinds.count(b" a") + kinds.count(b"0a"))
    # Digits, punctuation and line breaks are often a token each. A space joins only a word.
    narrow = letters + len(symbols) - other_bytes + kinds.count(b" 0")
    narrow = max(narrow, (len(encoded) - other_bytes) / 4)
    if not other_bytes:
        return narrow, 0
    other_characters = len(text) - (len(encoded) - other_bytes)
    han = _NOT_HAN.sub("", text)
    rare = len(_RARE_SCRIPT.findall(text)) + len(han) - len(han.encode("gb2312", "ignore")) // 2
    return narrow, (other_bytes - other_characters) * 0.75 + rare


_measure_again = lru_cache(1024)(_measure)  # The window is counted again every turn.


def _letter_rate(encoded: bytes, letters: int) -> float:
    """Over a third of the letters in words are vowels. DNA and base64 have a quarter or fewer."""
    if letters < 60:
        return _PER_LETTER_IN_WORDS
    vowels = len(encoded) - len(encoded.translate(None, b"aeiouAEIOU"))
    randomness = min(max((0.34 - vowels / letters) / 0.06, 0), 1)
    return _PER_LETTER_IN_WORDS + randomness * (_PER_RANDOM_LETTER - _PER_LETTER_IN_WORDS)


def fewest_tokens(text: str) -> float:
    """No tokenizer makes fewer. Marks and repeated characters can merge, so they count as none."""
    words = [word for word in text.split() if _WORD.search(word)]
    return 0.9 * min(len(words), sum(map(len, words)) / 4) + len(_DISTINCT_HAN.findall(text)) / 8
