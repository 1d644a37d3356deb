"""Hiding what the user asks in the chat to have forgotten. Only `Memory.forget` erases.

Each turn that said it gets a muted row without a key, which the request has ended. So a hiding
follows its request through edits, exports and retention as any other ending does.
"""

import time
from dataclasses import dataclass

from chatkeep.facts import changes
from chatkeep.facts.changes import speaker_of
from chatkeep.facts.checks import Change
from chatkeep.messages import given_id
from chatkeep.search import index
from chatkeep.search.terms import comparable, says
from chatkeep.storage import archive, threads, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import THREAD_SPAN, Stored, Thread

_MOST_MESSAGES = 2000  # In any others, only the passages that have the words are hidden.


@dataclass(frozen=True)
class Hidden:
    """A turn that recall leaves out."""

    words: str  # What it was hidden for. Empty if it came just before "forget that".
    hidden_at: str
    thread_id: str | None  # These two are None for a fact that was set by hand.
    message_id: str | None


def hide(db: Database, thread: Thread, change: Change) -> None:
    request, words = change.said.source, comparable(change.value)
    facts = changes.open_to(db, thread.scope, request)
    if words:
        said = [request, *_saying(db, thread, change.value, request)]
        facts = [f for f in facts if says(comparable(f"{f.fact.key}: {f.fact.value}"), words)]
    else:
        said = _turn_before(db, thread, request)
        stated = {f.identity for f in facts if f.address in {row.address for row in said}}
        facts = [fact for fact in facts if fact.identity in stated]
    changes.end(db, facts, request, change.quote)
    db.rows("UPDATE chatkeep_facts SET muted = 1 WHERE id IN LIST(?)", [fact.id for fact in facts])
    first_of_turn = {row.turn_address: row for row in sorted(said, key=lambda row: -row.address)}
    for row in first_of_turn.values():
        value = change.value if says(comparable(row.described), words) else ""
        changes.insert(
            db,
            thread.scope,
            "",
            address=row.address,
            value=value,
            quote=value,
            rank=time.time(),
            speaker=speaker_of(request) or "",
            ended_by=request.address,
            ended_at=request.created_at,
            correction=change.quote,
            muted=1,
        )
    threads.drop_paused_requests(db, thread.scope)


def _saying(db: Database, thread: Thread, words: str, request: Stored) -> list[Stored]:
    """The messages so far that have the words, but for those of another speaker."""
    rows = archive.load(db, index.having(db, thread.scope, words)[-_MOST_MESSAGES:]).values()
    return [
        row
        for row in rows
        if says(comparable(row.described), comparable(words))
        and not changes.follows(row.address, row.created_at, request)
        and (row.role != "user" or speaker_of(row) in (speaker_of(request), None))
    ]


def _turn_before(db: Database, thread: Thread, request: Stored) -> list[Stored]:
    """The speaker's messages in it."""
    found: list[Stored] = []
    for row in tree.ancestors(db, thread, request.parent):
        if found and row.turn != found[0].turn:
            break
        if row.role == "user" and speaker_of(row) == speaker_of(request):
            found.append(row)
    return found


def listed(db: Database, scope: int) -> list[Hidden]:
    rows = db.rows(
        "SELECT f.value, f.ended_at, t.name, m.uid FROM chatkeep_facts f "
        "LEFT JOIN chatkeep_messages m ON m.address = f.address "
        f"LEFT JOIN chatkeep_threads t ON t.id = f.address / {THREAD_SPAN} "
        "WHERE f.scope = ? AND f.muted = 1 AND f.ended_by > 0 AND coalesce(m.live, 1) = 1 "
        "ORDER BY f.id",
        scope,
    )
    found = (Hidden(words, at, name, given_id(uid) or uid) for words, at, name, uid in rows)
    return list(dict.fromkeys(found))


def unhide(db: Database, scope: int, words: str) -> bool:
    """Undo, whole, each request that hid these words. False if none did."""
    sql = "SELECT id, value, ended_by, ended_at FROM chatkeep_facts WHERE scope = ? AND muted = 1"
    rows = db.rows(sql, scope)
    requests = {(by, at) for _, value, by, at in rows if comparable(value) == comparable(words)}
    undone = [number for number, _, by, at in rows if (by, at) in requests]
    db.rows("DELETE FROM chatkeep_facts WHERE name = '' AND id IN LIST(?)", undone)
    db.rows(
        "UPDATE chatkeep_facts SET muted = 0, ended_by = 0, ended_at = NULL, correction = NULL "
        "WHERE id IN LIST(?)",
        undone,
    )
    return bool(undone)
