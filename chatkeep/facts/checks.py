"""Checking the facts that the model finds against the user's own words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatkeep.facts import cues
from chatkeep.facts.changes import Finding
from chatkeep.facts.questions import HOLD_ONE, OF_RELATIVES, OTHER
from chatkeep.facts.secrets import could_be_a_secret, holds_a_secret, names_a_secret
from chatkeep.facts.statements import USER, Clause
from chatkeep.facts.table import topic_of
from chatkeep.search.terms import comparable, terms
from chatkeep.storage.records import Stored

_NOT_FACTS = ("greeting", "question", "reminder", "request", "task", "topic")
_LISTS = ("allergy", "health", "language", "medication")
_LONGEST = 300
_SEPARATOR = re.compile(r",? and (?:also )?(?:to )?|[,、和] ?")
_CHINESE_NUMBER = re.compile("[一二两三四五六七八九十百]+岁")


@dataclass(frozen=True)
class Said:
    source: Stored
    question: str  # What the message answers, if it is too short to be understood alone.
    clauses: list[Clause]

    @cached_property
    def stating(self) -> list[Clause]:
        """The clauses that could add a fact."""
        return [c for c in self.clauses if c.earnest and c.subject is not None and not c.only_ends]


def holds_one(key: str) -> bool:
    return comparable(key) in HOLD_ONE


def findings(items: Any, said: Sequence[Said], keys: Mapping[str, str] | None) -> list[Finding]:
    """What holds of the model's `items`. With `keys`, only facts under those."""
    found = list(filter(None, _checked(items if isinstance(items, list) else [], said, keys)))
    filed = {finding.quote for finding in found if finding.key != OTHER}
    return [finding for finding in found if finding.key != OTHER or finding.quote not in filed]


def _checked(
    items: list[Any], said: Sequence[Said], keys: Mapping[str, str] | None
) -> Iterator[Finding | None]:
    allowed = {topic_of(key): key for key in keys or ()}
    for item in items:
        key, whole = _field(item, "key"), _field(item, "value")
        key = allowed.get(topic_of(key), "") if keys else key
        if not (key and whole) or key.lower() in _NOT_FACTS or names_a_secret(key):
            continue
        if key == "age" and (written := _CHINESE_NUMBER.search(said[-1].source.text[:_LONGEST])):
            whole = written[0]  # Models turn it into digits, which the message lacks.
        is_list = key in _LISTS or not _locate(whole, said)
        for value in _SEPARATOR.split(whole) if is_list else [whole]:
            if place := _locate(value, said):
                yield _finding(key, value, *place, own_keys=bool(keys))


def _field(item: Any, name: str) -> str:
    value = item.get(name) if isinstance(item, dict) else None
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    text = " ".join(str(value).replace("\0", "").split()) if value is not None else ""
    return text if len(text) <= _LONGEST else ""


def _locate(value: str, said: Sequence[Said]) -> tuple[Clause, Said] | None:
    """A value may hold no word that its clause lacks, so it cannot come from anywhere else."""
    wanted = set(terms(value))
    verbatim = re.compile(rf"(?<![a-z\d]){re.escape(comparable(value))}(?![a-z\d])")
    for message in reversed(said):
        for clause in message.stating:
            has_words = wanted and wanted <= set(terms(clause.text))
            if has_words or (len(value) > 1 and verbatim.search(comparable(clause.text))):
                return clause, message
    return None


def _finding(key: str, value: str, clause: Clause, said: Said, own_keys: bool) -> Finding | None:
    text = clause.plain
    if holds_a_secret(value) or (holds_one(key) and cues.PASSING.search(text)):
        return None
    if clause.subject != USER and not (own_keys and key in OF_RELATIVES):
        if own_keys:
            return None
        # Small models file what is said of others under the wrong key. The clause is always true.
        key, value = key if key == "pet" else str(clause.subject), text
    elif not (own_keys or _supports(key, clause, said.question)):
        if key == "name" and cues.NAMED.search(text):  # The name of a pet, or of a thing.
            return Finding("named", text, clause.text, said.source, False)
        key = OTHER
    if key == OTHER and not (cues.FIRST_PERSON.search(text) or not clause.has_known_cues):
        return None
    is_denied = cues.ENDED.search(text) and not re.search("(?i)forget|忘", text)
    if key == OTHER or (is_denied and key != "dislikes"):  # As in "I don't eat pork".
        value = text
    if could_be_a_secret(value) and not (own_keys or _is_labelled(key, text)):
        return None
    changed = cues.CHANGED.search(clause.sentence) and not cues.ALSO.search(text)
    return Finding(key, value, clause.text, said.source, bool(changed and holds_one(key)))


def _is_labelled(key: str, text: str) -> bool:
    """Whether the user's own words say what the value is."""
    wording = cues.KEYS.get("likes" if key == "hobby" else key)
    named = key != OTHER and set(terms(key)) <= set(terms(text))
    return named or key in ("medication", "health") or bool(wording and wording.search(text))


def _supports(key: str, clause: Clause, question: str) -> bool:
    """A small model files "in the spring" as a birthday, so some keys need words of their own."""
    words = f"{question} {clause.plain}"
    is_checked = key in cues.KEYS and (question or clause.has_known_cues)
    return not is_checked or bool(cues.KEYS[key].search(words))
