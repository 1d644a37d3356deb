"""Facts of format 1, in which each value of a key replaced the one before."""

from collections import defaultdict

from chatkeep.facts import table
from chatkeep.facts.changes import speaker_of
from chatkeep.search.terms import comparable, terms
from chatkeep.storage import archive
from chatkeep.storage.database import Database


def upgrade_all(db: Database) -> None:
    for (scope,) in db.rows("SELECT DISTINCT scope FROM chatkeep_facts"):
        upgrade(db, scope, table.select(db, scope, "1 = 1"))


def upgrade(db: Database, scope: int, rows: list[table.Row]) -> None:
    """Record which value ended which, and which values were merged from earlier ones."""
    rows = sorted(rows, key=lambda row: (row.rank, row.address, row.id))
    by_topic = defaultdict(list)
    earlier_terms: set[str] = set()
    for row in rows:
        source = archive.load(db, [row.address])[row.address]
        own = set(terms(row.fact.value))
        borrowed = " ".join(sorted((own - set(terms(source.text))) & earlier_terms)) or None
        earlier_terms |= own
        sql = "UPDATE chatkeep_facts SET borrowed = ?, speaker = ? WHERE id = ?"
        db.rows(sql, borrowed, speaker_of(source) or "", row.id)
        by_topic[row.topic, speaker_of(source)].append(row)
    for values in by_topic.values():
        _link(db, values)


def _link(db: Database, values: list[table.Row]) -> None:
    topic = table.topic_of(next((r for r in reversed(values) if r.live), values[-1]).fact.key)
    following: table.Row | None = None
    successor: table.Row | None = None
    for row in reversed(values):
        differs = following and comparable(following.fact.value) != comparable(row.fact.value)
        ended = following if differs else successor
        ending = (
            (ended.address, ended.fact.created_at, ended.fact.quote) if ended else (0, None, None)
        )
        db.rows(
            "UPDATE chatkeep_facts SET topic = ?, ended_by = ?, ended_at = ?, correction = ? "
            "WHERE id = ?",
            *(topic, *ending, row.id),
        )
        if row.live:
            following, successor = row, ended
