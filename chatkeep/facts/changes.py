"""Adding, ending and erasing facts. Each of these runs inside the caller's transaction."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from chatkeep.facts import table
from chatkeep.facts.table import BY_HAND, Row, topic_of
from chatkeep.search.terms import comparable, terms
from chatkeep.storage import threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread, now

_VALUES_SENT = 50  # For each key.
_REPEATS_KEPT = 3


class Finding(NamedTuple):
    """A fact that has been checked against a message, and is yet to be saved."""

    key: str
    value: str
    quote: str
    source: Stored
    replaces: bool = False  # The user's words say that the key's other values no longer hold.

    @property
    def speaker(self) -> str | None:
        return speaker_of(self.source)


def speaker_of(source: Stored) -> str | None:
    return " ".join((source.fields.get("name") or "").replace("\0", "").split()) or None


def insert(db: Database, scope: int, key: str, **columns: Any) -> int:
    columns = {"scope": scope, "topic": topic_of(key), "name": key, **columns}
    marks = ", ".join("?" * len(columns))
    sql = f"INSERT INTO chatkeep_facts ({', '.join(columns)}) VALUES ({marks}) RETURNING id"
    return int(db.value(sql, *columns.values()))


def _values_of(db: Database, scope: int, key: str, speaker: str | None) -> list[Row]:
    condition = f"{table.SENT} AND f.topic = ? AND f.speaker = ? ORDER BY f.id"
    rows = table.select(db, scope, condition, topic_of(key), speaker or "")
    return [row for row in rows if row.live != 0]


def save(db: Database, thread: Thread, finding: Finding, holds_one: bool) -> None:
    """Facts are ordered by when they were said. Within a thread, position beats the clock."""
    key, value, quote, source, replaces = finding
    known = _values_of(db, thread.scope, key, finding.speaker)
    same = [row for row in known if comparable(row.fact.value) == comparable(value)]
    others = [row for row in known if row not in same and row.address]
    rank = min(source.timestamp, time.time())
    before = (row.rank for row in known if thread.address(0) < row.address < source.address)
    rank = max([rank, *(earlier + 0.000_001 for earlier in before)])
    if replaces:
        end(db, [row for row in others if row.rank < rank], source, quote)
    if len(same) >= _REPEATS_KEPT or any(row.address == source.address for row in same):
        return
    ending = {}
    if newer := next((row for row in others if holds_one and row.rank > rank), None):
        # It comes from an older history that was imported later.
        ending = {
            "ended_by": newer.address,
            "ended_at": newer.fact.created_at,
            "correction": newer.fact.quote,
        }
    insert(
        db,
        thread.scope,
        key,
        address=source.address,
        value=value,
        quote=quote,
        rank=rank,
        speaker=finding.speaker or "",
        **ending,
    )
    if not replaces and (excess := [row.id for row in known if row.address][: 1 - _VALUES_SENT]):
        db.rows("UPDATE chatkeep_facts SET shelved = 1 WHERE id IN LIST(?)", excess)


def end(db: Database, rows: Sequence[Row], source: Stored | None, words: str | None) -> None:
    if rows:
        by, when = (source.address, source.created_at) if source else (BY_HAND, now())
        db.rows(
            "UPDATE chatkeep_facts SET ended_by = ?, ended_at = ?, correction = ? "
            "WHERE id IN LIST(?)",
            *(by, when, words, [row.id for row in rows]),
        )


def mute(db: Database, scope: int, rows: Sequence[Row]) -> None:
    """Keep these facts' messages out of recall, with those of the values that they replaced."""
    for row in rows:
        db.rows(
            "UPDATE chatkeep_facts SET muted = 1 WHERE scope = ? AND topic = ? AND speaker = ? "
            "AND ended_by > 0",
            *(scope, row.topic, row.fact.speaker or ""),
        )
    threads.drop_paused_requests(db, scope)


def set_by_hand(db: Database, scope: int, key: str, value: str, replaces: bool) -> None:
    known = _values_of(db, scope, key, None)
    same = [row for row in known if comparable(row.fact.value) == comparable(value)]
    if replaces:
        end(db, [row for row in known if row not in same], None, None)
    if all(row.address for row in same):
        insert(db, scope, key, address=0, value=value, quote="", rank=time.time())


def correct(db: Database, scope: int, key: str, old: str, value: str) -> bool:
    """Replace one value of a key, and leave its others. False if it has no such value."""
    current = table.select(db, scope, "f.ended_by <= 0 AND f.topic = ?", topic_of(key))
    wrong = [row for row in current if comparable(row.fact.value) == comparable(old)]
    if comparable(old) == comparable(value):
        sql = "UPDATE chatkeep_facts SET value = ? WHERE id IN LIST(?)"
        db.rows(sql, value, [row.id for row in wrong])
        return bool(wrong)
    end(db, wrong, None, None)
    for speaker in {row.fact.speaker or "" for row in wrong}:
        insert(db, scope, key, address=0, value=value, quote="", rank=time.time(), speaker=speaker)
    return bool(wrong)


def delete(db: Database, scope: int, key: str, value: str | None) -> bool:
    """Delete one value of a key, or the key with all its earlier values."""
    sql = "SELECT id, value, muted FROM chatkeep_facts WHERE scope = ? AND topic = ?"
    rows = db.rows(sql, scope, topic_of(key))
    # What the user asked to have forgotten stays on record, or recall would bring it back.
    doomed = [
        n
        for n, v, muted in rows
        if not muted and (value is None or comparable(v) == comparable(value))
    ]
    db.rows("DELETE FROM chatkeep_facts WHERE id IN LIST(?)", doomed)
    threads.drop_paused_requests(db, scope)
    return bool(doomed)


def carry_over(db: Database, thread: Thread, moves: Iterable[tuple[Stored, Stored]]) -> None:
    """An edit stores messages anew. What they said and ended goes with them, if the words stay."""
    columns = (
        "value",
        "quote",
        "rank",
        "speaker",
        "ended_by",
        "ended_at",
        "correction",
        "muted",
        "shelved",
        "borrowed",
    )
    for old, new in moves:
        said = comparable(new.text)
        sql = (
            f"SELECT name, {', '.join(columns)} FROM chatkeep_facts WHERE scope = ? AND address = ?"
        )
        for key, *row in db.rows(sql, thread.scope, old.address):
            if comparable(row[1]) in said:
                insert(
                    db,
                    thread.scope,
                    key,
                    address=new.address,
                    **dict(zip(columns, row, strict=True)),
                )
        sql = "SELECT id, correction FROM chatkeep_facts WHERE scope = ? AND ended_by = ?"
        kept = [
            n
            for n, words in db.rows(sql, thread.scope, -old.address)
            if comparable(words or "") in said
        ]
        if kept:
            db.rows("UPDATE chatkeep_facts SET ended_by = ? WHERE id IN LIST(?)", new.address, kept)


def erase(
    db: Database, scope: int, doomed: Callable[[int, list[str]], bool], dry_run: bool
) -> set[int]:
    """Erase the facts of forgotten messages, and undo what those messages ended.

    `doomed` takes a message's address and a fact's texts. Returns the ids of those that go.
    """
    rows = db.rows(
        "SELECT id, address, topic, name, value, borrowed, ended_by, correction, muted "
        "FROM chatkeep_facts WHERE scope = ? ORDER BY rank, id",
        scope,
    )
    gone: dict[int, tuple[int, str]] = {}
    terms_gone: set[str] = set()
    for number, address, topic, key, value, borrowed, *_ in rows:
        if doomed(address, [key, value]) or terms_gone.intersection((borrowed or "").split()):
            gone[number] = address, topic
            terms_gone.update(terms(value))
    if dry_run:
        return set(gone)
    successors = {place: number for number, place in gone.items()}
    for number, _, topic, _, _, _, ended_by, correction, muted in reversed(rows):
        if abs(ended_by) > BY_HAND and doomed(abs(ended_by), [correction or ""]):
            _undo_ending(db, number, successors.get((ended_by, topic)), muted)
    db.rows("DELETE FROM chatkeep_facts WHERE id IN LIST(?)", list(gone))
    return set(gone)


def _undo_ending(db: Database, number: int, successor: int | None, muted: bool) -> None:
    """The fact stands again, unless its successor had been ended too, or it was to be forgotten."""
    sql = "SELECT ended_by, ended_at, correction FROM chatkeep_facts WHERE id = ?"
    ending = db.rows(sql, successor)[0] if successor else (0, None, None)
    db.rows(
        "UPDATE chatkeep_facts SET ended_by = ?, ended_at = ?, correction = ? WHERE id = ?",
        *((BY_HAND, now(), None) if muted else ending),
        number,
    )
