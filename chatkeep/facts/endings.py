"""Which known facts the user's words speak against."""

import re
from collections.abc import Sequence

from chatkeep.facts import cues
from chatkeep.facts.changes import Finding
from chatkeep.facts.checks import holds_one
from chatkeep.facts.questions import OF_RELATIVES
from chatkeep.facts.statements import USER, Clause
from chatkeep.facts.table import Row, topic_of
from chatkeep.search.terms import comparable, terms

_PREPOSITION = re.compile(r"(?i)\b(?:in|at|with|for|about|near|of|to)(?: (?:the|my|a))? $")
_OCCUPATIONS = ("job", "employer", "school")
_HABITS = ("likes", "hobby", "diet", "plan", "pet", "vehicle", "job", "employer", "other")
_LEFT_WORK = re.compile(
    r"(?i)\bI(?:'ve| have| just| got| was)* (?:resigned|retired|fired|quit my job)"
)
_IS_NOT = re.compile(r"(?i)\bI(?:'m| am) (?:not|no longer)|不再?是")
_SAYS_NOTHING_MORE = set(
    terms(
        "longer anymore stopped died passed away gave sold scrapped quit last week month year ago "
        "yesterday today recently sadly actually got rid rehomed"
    )
)


def candidates(clause: Clause, known: Sequence[Row], added: Sequence[Finding]) -> list[Row]:
    """The facts that this clause gives any evidence against."""
    text = clause.plain
    if cues.FORGET.search(text):
        return list(known)
    stated = {comparable(finding.value) for finding in added}
    # A guess never ends a fact that was set by hand.
    learned = [row for row in known if row.address and comparable(row.fact.value) not in stated]
    if not clause.has_known_cues:
        topics = {topic_of(finding.key) for finding in added}
        return [row for row in learned if row.topic in topics or _names(text, row)]
    if not (clause.earnest or "used to" in text):
        return []
    if clause.only_ends:
        named = [row for row in learned if _names(text, row) and _is_subject_of(clause, row)]
        if named:
            return [row for row in named if _denies(text, row)]
        leaves = clause.subject == USER and cues.LEFT.search(text)
        return [row for row in learned if leaves and row.fact.key in _OCCUPATIONS]
    topics = {topic_of(f.key) for f in added if f.quote == clause.text and not holds_one(f.key)}
    switched = cues.SWITCHED.search(clause.sentence) and not cues.ALSO.search(text)
    return [row for row in learned if switched and (row.topic in topics or _names(text, row))]


def plainly_ends(clause: Clause, row: Row) -> bool:
    """Whether the words leave no doubt about a candidate. The model is asked about the others."""
    text, key = clause.plain, row.fact.key
    if cues.ASKS_TO_FORGET.search(text):
        wording = cues.JOB if key in ("job", "employer") else cues.KEYS.get(key)
        by_key = wording.search(text) if wording else set(row.topic.split()) <= set(terms(text))
        return bool(cues.FIRST_PERSON.search(text) and (by_key or _names(text, row)))
    words, said = _content(text), _content(row.fact.quote)
    if key == "job" and _LEFT_WORK.search(text) and not words - {"job", "resign", "retir", "fire"}:
        return True
    if cues.GOT_RID.search(text) and words and words == _content(row.fact.value):
        return True
    if key in cues.ENDS_KEY and cues.ENDS_KEY[key].search(text) and words and words <= said:
        return True
    only_value = bool(words) and words == _content(row.fact.value) and _IS_NOT.search(text)
    return bool(cues.CEASED.search(text) and (words == said or only_value))


def _content(text: str) -> set[str]:
    """The words that carry its meaning. Of Chinese, the characters."""
    bare = re.sub("不再|去世|放弃|[死卖掉戒了]", " ", text)
    return {t for t in terms(bare) if t.isascii() or len(t) == 1} - _SAYS_NOTHING_MORE


def _names(text: str, row: Row) -> bool:
    """In "I left my job in Lisbon", the city is only where it happened."""
    words, value = set(terms(text)), set(terms(row.fact.value))
    if not value or len(value & words) < len(value) / 2:
        return False
    before = comparable(text).partition(comparable(row.fact.value))
    incidental = before[1] and _PREPOSITION.search(before[0])
    return not incidental or bool((set(terms(row.fact.quote)) - value) & words)


def _denies(text: str, row: Row) -> bool:
    """A clause can name an allergy's value and not deny it, as "I don't buy nuts" does."""
    value = _content(row.fact.value)
    rest = _content(cues.ENDED.sub(" ", text) if text.isascii() else text) - value
    relation = (_content(row.fact.quote) - value) | _content(row.fact.key)
    return not rest or bool(rest & relation) or row.fact.key in _HABITS


def _is_subject_of(clause: Clause, row: Row) -> bool:
    if clause.subject:
        return row.fact.key in (clause.subject, *OF_RELATIVES) or clause.subject in row.fact.value
    return not cues.RELATIVE.match(row.fact.value) or row.fact.key in OF_RELATIVES
