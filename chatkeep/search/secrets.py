"""Masking the secrets in excerpts from other threads.

A reply may repeat a secret without its label, so the index marks where a thread labelled one.
"""

from collections import defaultdict

from chatkeep import masking
from chatkeep.search import index
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.keys import known_key
from chatkeep.search.passages import passages_of
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored

_MOST_PASSAGES = 200
_LONGEST_SECRET = 4000  # A private key.


def without_secrets(db: Database, scope: int, excerpts: list[Excerpt]) -> list[Excerpt]:
    numbers = {e.source.address // THREAD_SPAN for e in excerpts if e.elsewhere}
    if not numbers:
        return excerpts
    known = _secrets_of(db, scope, numbers)

    def masked(excerpt: Excerpt) -> Excerpt:
        text, secrets = excerpt.source.described, known[excerpt.source.address // THREAD_SPAN]
        spans = [*_around(text, excerpt.start, excerpt.end), *masking.repeats(text, secrets)]
        return excerpt._replace(secrets=tuple(spans)) if spans else excerpt

    return [masked(excerpt) if excerpt.elsewhere else excerpt for excerpt in excerpts]


def _secrets_of(db: Database, scope: int, threads: set[int]) -> defaultdict[int, set[str]]:
    places = db.rows(
        "SELECT address, part FROM chatkeep_postings WHERE scope = ? AND term = ? "
        f"AND address / {THREAD_SPAN} IN LIST(?) ORDER BY address DESC LIMIT {_MOST_PASSAGES}",
        *(scope, known_key(index.SECRET), list(threads)),
    )
    found: defaultdict[int, set[str]] = defaultdict(set)
    rows = archive.load(db, {a + step for a, _ in places for step in (0, 1)}) if places else {}
    for address, part in places:
        if row := rows.get(address):
            found[address // THREAD_SPAN].update(_secrets_in(row, part, rows.get(address + 1)))
    return found


def _secrets_in(row: Stored, part: int, following: Stored | None) -> set[str]:
    """Those of a passage, and any that the user's next message gives in answer to it."""
    text = row.described
    spans = (s for start, end in passages_of(row)[part:][:1] for s in _around(text, start, end))
    found = {text[start:end] for start, end in spans}
    if following and following.role == "user":
        found.update(following.text[a:b] for a, b in masking.answering(text, following.text))
    return found


def _around(text: str, start: int, end: int) -> list[masking.Span]:
    """A label may stand in the passage before its secret, or after."""
    first = max(start - masking.REACH, 0)
    end += _LONGEST_SECRET if "PRIVATE KEY" in text[first:end] else masking.REACH
    return [(first + a, first + b) for a, b in masking.secrets_in(text[first:end])]
