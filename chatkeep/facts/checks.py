"""Checking what the model proposes. Code checks only what it can prove."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, Literal, NamedTuple

from chatkeep import masking
from chatkeep.facts.questions import Keys, Said
from chatkeep.facts.table import topic_of
from chatkeep.search.terms import comparable, index_terms, says
from chatkeep.storage.records import INSTRUCTION, LONGEST_FACT, PLAN, Fact

_LONGEST_KEY, _LONGEST_QUOTE = 60, 1000
_UNDATED_PLAN = timedelta(days=90)
_MARKS = str.maketrans("‘’“”。、", "''\"\".,")


class Change(NamedTuple):
    kind: Literal["add", "end", "forget"]
    key: str
    value: str  # Or the words to forget, which are empty for the turn before.
    quote: str
    said: Said
    expires: float | None = None

    @property
    def identity(self) -> tuple[str, str]:
        return topic_of(self.key), comparable(self.value)


def verified(
    answer: Mapping[str, Any], batch: Sequence[Said], known: Sequence[Fact], keys: Keys
) -> list[Change]:
    """What holds of the answer, in the order in which it was said."""
    standing = {(topic_of(fact.key), comparable(fact.value)) for fact in known}
    changes: list[Change] = []
    for said in batch:
        proposed = sorted(_quoting(answer, said), key=lambda pair: pair[0])
        for change in dict.fromkeys(change for _, change in proposed):
            if change.kind == "add" and (added := _added(change, keys)):
                standing.add(added.identity)
                changes.append(added)
            elif change.kind == "end" and change.identity in standing:
                changes.append(change)
            elif change.kind == "forget" and _names_something(change, standing):
                words = change.value if index_terms(change.value) else ""  # Such as "that".
                changes.append(change._replace(value=words))
    return changes


def _quoting(answer: Mapping[str, Any], said: Said) -> Iterator[tuple[int, Change]]:
    """The proposals whose quotes are in this message, each with its position there."""
    text = _plain(said.text)
    # Where one quote both ends and adds, the ending comes first.
    for kind, name in (("end", "value"), ("forget", "words"), ("add", "value")):
        items = answer.get(kind)
        for item in items if isinstance(items, list) else ():
            value, quote = _field(item, name), _field(item, "quote")
            if value is None or not quote or len(value) > LONGEST_FACT:
                continue
            quote = masking.masked(quote, masking.secrets_in(quote))
            if (wanted := _plain(quote).strip(" .,!?\"'")) and says(text, wanted):
                expires = _end_of(_field(item, "until"), said)
                key = _field(item, "key") or ""
                change = Change(kind, key, value, quote, said, expires)  # type: ignore[arg-type]
                yield text.find(wanted), change


def _field(item: Any, name: str) -> str | None:
    value = item.get(name) if isinstance(item, dict) else None
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return " ".join(str(value).replace("\0", "").split())


def _plain(text: str) -> str:
    """Models straighten or curl the marks in what they copy."""
    return comparable(text.replace("\0", "")).translate(_MARKS)


def _added(change: Change, keys: Keys) -> Change | None:
    allowed = {topic_of(key): key for key in keys or (INSTRUCTION, PLAN)}
    key = allowed.get(topic_of(change.key), "" if keys else change.key)
    value = _plain(change.value).strip(" .,!")
    if not (0 < len(key) <= _LONGEST_KEY and value and says(_plain(change.quote), value)):
        return None
    if masking.names_one(key) or masking.MASK.strip("[]") == value or masking.MASK in value:
        return None
    expires = change.expires
    if key == PLAN and expires is None:
        expires = change.said.source.timestamp + _UNDATED_PLAN.total_seconds()
    quote = change.quote if len(change.quote) <= _LONGEST_QUOTE else change.value
    return change._replace(key=key, quote=quote, expires=expires)


def _end_of(day: str | None, said: Said) -> float | None:
    zone = datetime.fromisoformat(said.source.created_at).tzinfo
    try:
        return datetime.combine(date.fromisoformat(day or ""), time.max, zone).timestamp()
    except (ValueError, OverflowError):
        return None


def _names_something(change: Change, standing: set[tuple[str, str]]) -> bool:
    words = _plain(change.value)
    texts = (change.quote, *(value for _, value in standing))
    return not words or any(says(_plain(text), words) for text in texts)
