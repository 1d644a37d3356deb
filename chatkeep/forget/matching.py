"""Whether something that is stored contains the text that is to be forgotten."""

import re
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import regex
from langchain_core.messages import BaseMessage

from chatkeep.search.irregular import BASE_FORMS
from chatkeep.search.terms import UNSPACED, comparable, stem

_SEPARATOR = r"[\s().,/\u2010-\u2015\u2212-]"
_NUMBER = re.compile(rf"\+?(\d|{_SEPARATOR})+")
_BASE64 = re.compile(r"data:[^,]*;base64,[A-Za-z0-9+/=]*")
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]"
_WORD = regex.compile(rf"(?V1){_LETTER}+")
_PHRASE = regex.compile(rf"(?V1){_LETTER}+(?:[ '’-]{_LETTER}+)*")
_INNER_CAPITAL = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_ESCAPES = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+|\\+[nrt]")
_INFLECTED = ("s", "ed", "ing")

_BOOKKEEPING = frozenset(
    """
    base64 created_at finish_reason mime_type model_name model_provider positions service_tier
    status stop_reason system_fingerprint token_usage tool_call_id type usage usage_metadata
    """.split()
)

Test = Callable[[Any], bool]


def contains(text: str) -> Test:
    """Words match as whole words, with their inflections. Anything else matches anywhere."""
    wanted = comparable(text)
    found = _as_words(wanted) if _PHRASE.fullmatch(wanted) else _anywhere(wanted)
    return lambda value: any(found(form) for piece in _texts(value) for form in _forms(piece))


def _anywhere(wanted: str) -> Callable[[str], bool]:
    digits = re.findall(r"\d", wanted)
    is_number = _NUMBER.fullmatch(wanted) and len(digits) >= 6
    pattern = re.compile(f"{_SEPARATOR}{{0,3}}".join(digits) if is_number else re.escape(wanted))
    return lambda text: bool(pattern.search(comparable(text)))


def _as_words(wanted: str) -> Callable[[str], bool]:
    words = _WORD.findall(wanted)
    starts = [_start_of_every_form(word) for word in words if word not in BASE_FORMS]

    def found(text: str) -> bool:
        plain = comparable(text)
        if not all(start in plain for start in starts):
            return False
        for said in map(_WORD.findall, {plain, comparable(_INNER_CAPITAL.sub(" ", text))}):
            for index in range(len(said) - len(words) + 1):
                if all(map(_same_word, words, said[index : index + len(words)])):
                    return True
        return False

    return found


def _start_of_every_form(word: str) -> str:
    """A stem can end in a letter that the word lacks, as "citi" does."""
    root = stem(word)
    while not word.startswith(root):
        root = root[:-1]
    return root


def _same_word(wanted: str, word: str) -> bool:
    """A shared stem is not enough in English, where it would join Ann and Anne."""
    if wanted[:2] != word[:2]:
        return False
    inflected = not word.isascii() or word.endswith(_INFLECTED) or wanted.endswith(_INFLECTED)
    return wanted == word or (inflected and stem(wanted) == stem(word))


def _forms(text: str) -> Iterator[str]:
    """A tool's result is often JSON, in which Chinese and line breaks are escaped."""
    yield text
    if "\\" in text:
        yield _ESCAPES.sub(_unescaped, text)


def _unescaped(escapes: re.Match[str]) -> str:
    units = bytes.fromhex("".join(re.findall("u(....)", escapes[0])))
    return units.decode("utf-16-be", "replace") or " "


def _texts(value: Any) -> Iterator[str]:
    """The text in a value, without the labels, counts and image data that could match by chance."""
    if isinstance(value, BaseMessage):
        value = vars(value) | {"id": None}
    elif is_dataclass(value):  # What a paused tool asked.
        value = {"args": [getattr(value, part.name) for part in fields(value) if part.name != "id"]}
    if isinstance(value, dict):
        # A tool's arguments and artifact are the user's data, whatever their keys are called.
        yield from (repr(value[key]) for key in ("args", "artifact") if value.get(key) is not None)
        value = [item for key, item in value.items() if key not in _BOOKKEEPING]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif type(value) in (str, int) and not _BASE64.fullmatch(text := str(value)):
        yield text
