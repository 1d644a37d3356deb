"""Adding, ending and erasing what messages say. Each runs inside the caller's transaction."""

import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

from chatkeep.facts import table
from chatkeep.facts.checks import Change
from chatkeep.facts.table import BY_HAND, Row, topic_of
from chatkeep.search.terms import comparable, says, terms
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import INSTRUCTION, THREAD_SPAN, Stored, Thread, now

_VALUES_SENT = 50  # For each key.
_REPEATS_KEPT = 3
_ENDING = ("ended_by", "ended_at", "correction", "muted", "deleted")


def speaker_of(source: Stored) -> str | None:
    return " ".join((source.fields.get("name") or "").replace("\0", "").split()) or None


def insert(db: Database, scope: int, key: str, **columns: Any) -> int:
    columns = {"scope": scope, "topic": topic_of(key), "name": key, **columns}
    marks = ", ".join("?" * len(columns))
    sql = f"INSERT INTO chatkeep_facts ({', '.join(columns)}) VALUES ({marks}) RETURNING id"
    return int(db.value(sql, *columns.values()))


def add(db: Database, thread: Thread, change: Change) -> None:
    """Facts are ordered by when they were said. Within a thread, position beats the clock."""
    source, speaker = change.said.source, speaker_of(change.said.source) or ""
    condition = f"{table.SENT} AND f.topic = ? AND f.speaker = ? ORDER BY f.id"
    rows = table.select(db, thread.scope, condition, time.time(), topic_of(change.key), speaker)
    known = [row for row in rows if row.live != 0]
    same = [row for row in known if comparable(row.fact.value) == comparable(change.value)]
    lasts_longer = change.expires and all((r.expires or 0) < change.expires for r in same)
    is_repeat = len(same) >= _REPEATS_KEPT or any(row.address == source.address for row in same)
    if is_repeat and not lasts_longer:
        return
    rank = min(source.timestamp, time.time())
    before = (row.rank for row in known if thread.address(0) < row.address < source.address)
    rank = max([rank, *(earlier + 0.000_001 for earlier in before)])
    ending = later_ending(db, thread.scope, change.key, change.value, source)
    newer = [row for row in known if row.address and row.rank > rank and row not in same]
    if newer and table.holds_one(change.key) and not ending:  # An older history was imported.
        heir = newer[0]
        ending = dict(
            zip(_ENDING, (heir.address, heir.fact.created_at, heir.fact.quote, 0, 0), strict=True)
        )
    columns = {"value": change.value, "quote": change.quote, "expires": change.expires, **ending}
    insert(
        db, thread.scope, change.key, address=source.address, rank=rank, speaker=speaker, **columns
    )
    if excess := [row.id for row in known if row.address and not ending][: 1 - _VALUES_SENT]:
        db.rows("UPDATE chatkeep_facts SET shelved = 1 WHERE id IN LIST(?)", excess)


def later_ending(db: Database, scope: int, key: str, value: str, source: Stored) -> dict[str, Any]:
    """The columns of an ending that overrules this message, since the user made it afterwards.

    So no import, second reading or edit of the message brings back what was ended.
    """
    wanted, topic, speaker = comparable(value), topic_of(key), speaker_of(source) or ""
    for address, parent, its_topic, its_value, *columns in db.rows(
        f"SELECT f.address, m.parent, f.topic, f.value, f.{', f.'.join(_ENDING)} "
        "FROM chatkeep_facts f LEFT JOIN chatkeep_messages m ON m.address = f.address "
        "WHERE f.scope = ? AND f.ended_by > 0 AND f.speaker IN (?, '') "
        "AND (f.topic = ? OR f.muted = 1 OR f.ended_by = ?) ORDER BY f.id DESC",
        *(scope, speaker, topic, BY_HAND),
    ):
        ending, ended = dict(zip(_ENDING, columns, strict=True)), comparable(its_value)
        is_version = address // THREAD_SPAN == source.address // THREAD_SPAN and (
            parent == source.parent and ending["ended_by"] == BY_HAND
        )
        if is_version:  # A second reading may word it a little differently.
            if ended and (says(wanted, ended) or says(ended, wanted)):
                return ending
        elif follows(ending["ended_by"], ending["ended_at"], source) and (
            (topic == its_topic and ended in (wanted, table.digest(value)))
            or (ending["muted"] and ended and says(wanted, ended))
        ):
            return ending
    return {}


def follows(address: int, said_at: str, source: Stored) -> bool:
    if address // THREAD_SPAN == source.address // THREAD_SPAN:
        return address > source.address
    return datetime.fromisoformat(said_at).timestamp() > source.timestamp


def open_to(db: Database, scope: int, source: Stored) -> list[Row]:
    """The facts that this message can end: its speaker's, from before it, on any branch."""
    rows = table.select(
        db, scope, "f.ended_by <= 0 AND f.speaker IN (?, '')", speaker_of(source) or ""
    )
    # Unlike its message's time, a fact's rank is never in the future.
    return [row for row in rows if not follows(row.address, table.as_time(row.rank), source)]


def end_as_said(db: Database, thread: Thread, change: Change) -> None:
    """Of what was set by hand, the chat can end only an instruction."""
    source = change.said.source
    rows = [row for row in open_to(db, thread.scope, source) if row.identity[1:] == change.identity]
    end(
        db, [r for r in rows if r.address or r.topic == topic_of(INSTRUCTION)], source, change.quote
    )


def end(db: Database, rows: Sequence[Row], source: Stored | None, words: str | None) -> None:
    if rows:
        by, when = (source.address, source.created_at) if source else (BY_HAND, now())
        db.rows(
            "UPDATE chatkeep_facts SET ended_by = ?, ended_at = ?, correction = ? "
            "WHERE id IN LIST(?)",
            *(by, when, words, [row.id for row in rows]),
        )


def carry_over(db: Database, thread: Thread, moves: Iterable[tuple[Stored, Stored]]) -> None:
    """An edit stores messages anew. What they said and ended goes with them, if the words stay."""
    columns = ", ".join(archive.FACT_COLUMNS)

    def kept(old: Stored, new: Stored, words: str, where: str, address: int) -> list[int]:
        sql = f"SELECT id, {words} FROM chatkeep_facts WHERE scope = ? AND {where} = ?"
        rows, said = db.rows(sql, thread.scope, address), comparable(new.text)
        return [n for n, text in rows if old.text == new.text or comparable(text or "") in said]

    for old, new in moves:
        if stated := kept(old, new, "quote", "address", old.address):
            db.rows(
                f"INSERT INTO chatkeep_facts (scope, address, {columns}) "
                f"SELECT scope, ?, {columns} FROM chatkeep_facts WHERE id IN LIST(?) ORDER BY id",
                *(new.address, stated),
            )
        if ended := kept(old, new, "correction", "ended_by", -old.address):
            sql = "UPDATE chatkeep_facts SET ended_by = ? WHERE id IN LIST(?)"
            db.rows(sql, new.address, ended)


def erase(
    db: Database,
    scope: int,
    doomed: Callable[[int, list[str]], bool],
    dry_run: bool,
    undoes_endings: bool,
) -> tuple[set[int], bool]:
    """Erase the facts of forgotten messages, and the words with which those ended others.

    `doomed` takes a message's address and a fact's texts. Returns the ids of the facts that go, and
    whether any row does.
    """
    rows = db.rows(
        "SELECT id, address, topic, name, value, borrowed, deleted, ended_by, correction, muted "
        "FROM chatkeep_facts WHERE scope = ? ORDER BY rank, id",
        scope,
    )
    gone: dict[int, tuple[int, str]] = {}
    terms_gone, facts = set[str](), set[int]()
    for number, address, topic, key, value, borrowed, deleted, *_ in rows:
        if doomed(address, [key, value]) or terms_gone.intersection((borrowed or "").split()):
            gone[number] = address, topic
            terms_gone.update(terms(value))
            facts.update([number] if key and not deleted else [])
    if dry_run:
        return facts, bool(gone)
    successors = {place: number for number, place in gone.items()}
    for number, _, topic, *_, ended_by, correction, muted in reversed(rows):
        if abs(ended_by) > BY_HAND and doomed(abs(ended_by), [correction or ""]):
            if ended_by > 0 and (muted or not undoes_endings):
                sql = "UPDATE chatkeep_facts SET ended_by = ?, correction = NULL WHERE id = ?"
                db.rows(sql, BY_HAND, number)
            else:
                _undo_ending(db, number, successors.get((ended_by, topic)))
    db.rows("DELETE FROM chatkeep_facts WHERE id IN LIST(?)", list(gone))
    return facts, bool(gone)


def _undo_ending(db: Database, number: int, successor: int | None) -> None:
    """The fact stands again, unless its successor had been ended too."""
    sql = "SELECT ended_by, ended_at, correction FROM chatkeep_facts WHERE id = ?"
    ending = db.rows(sql, successor)[0] if successor else (0, None, None)
    db.rows(
        "UPDATE chatkeep_facts SET ended_by = ?, ended_at = ?, correction = ?, muted = 0 "
        "WHERE id = ?",
        *(*ending, number),
    )
