"""What a thread has besides its messages, in a form that another database can take."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from chatkeep.facts import changes as fact_changes
from chatkeep.facts import format_1
from chatkeep.facts import table as fact_table
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Notes, Stored, Thread

FORMAT = 3

# An ending's message may be in another thread, so it is neither named nor quoted.
_COLUMNS = [c for c in archive.FACT_COLUMNS if c not in ("topic", "name", "ended_by", "correction")]


def _checked_time(text: str) -> str:
    datetime.fromisoformat(text)
    return text


class PortableFact(BaseModel):
    key: str
    value: str
    quote: str
    message: int = Field(ge=0)  # Counted from 1, as are the cursors below. 0 is by hand.
    rank: FiniteFloat
    speaker: str = ""
    ended_at: Annotated[str, AfterValidator(_checked_time)] | None = (
        None  # Its ending is found again by this time.
    )
    muted: int = 0
    shelved: int = 0
    borrowed: str | None = None
    expires: FiniteFloat | None = None
    deleted: int = 0


class Extras(BaseModel):
    format: int = Field(le=FORMAT)
    summary: str = ""
    summarized: int = Field(0, ge=0)
    offset: int = Field(0, ge=0)
    skipped: bool = False
    extracted: int = Field(0, ge=0)
    unread: int = Field(0, ge=0)  # Messages that came without a turn.
    facts: list[PortableFact]
    user_only: bool = False  # It is no thread, but a user's facts that were set by hand.


def _facts(db: Database, scope: int, span: tuple[int, int], seqs: list[int]) -> list[PortableFact]:
    rows = db.rows(
        f"SELECT f.name, f.address - ?, f.ended_by, f.{', f.'.join(_COLUMNS)} "
        "FROM chatkeep_facts f LEFT JOIN chatkeep_messages m ON m.address = f.address "
        "WHERE f.scope = ? AND f.address BETWEEN ? AND ? AND coalesce(m.live, 1) = 1 "
        "ORDER BY f.address, f.id",
        *(span[0], scope, *span),
    )
    return [
        PortableFact.model_validate(
            dict(zip(_COLUMNS, rest, strict=True), key=key, message=bisect_right(seqs, seq))
            | ({} if ended_by > 0 else {"ended_at": None, "muted": 0})
        )
        for key, seq, ended_by, *rest in rows
        if key or ended_by > 0
    ]


def header(db: Database, thread: Thread) -> dict[str, Any]:
    seqs = archive.live_seqs(db, thread)
    cursors = {
        "summarized": bisect_right(seqs, thread.notes["summarized"]),
        "extracted": bisect_right(seqs, thread.notes["extracted"]),
    }
    known = _facts(db, thread.scope, thread.span, seqs)
    if thread.user_id is None:
        known += _facts(db, thread.scope, (0, 0), [])
    extras = {
        **thread.notes,
        **cursors,
        "format": FORMAT,
        "unread": thread.appended,
        "facts": known,
    }
    return {
        "thread_id": thread.name,
        "user_id": thread.user_id,
        "title": thread.title,
        "chatkeep": Extras.model_validate(extras).model_dump(),
    }


def user_headers(db: Database) -> Iterator[dict[str, Any]]:
    """One for each user who has facts that were set by hand, since those are in no thread."""
    for scope, user_id in db.rows(
        "SELECT id, user_id FROM chatkeep_scopes s WHERE user_id IS NOT NULL AND EXISTS "
        "(SELECT 1 FROM chatkeep_facts WHERE scope = s.id AND address = 0)"
    ):
        extras = Extras.model_validate(
            {"format": FORMAT, "facts": _facts(db, scope, (0, 0), []), "user_only": True}
        )
        yield {"user_id": user_id, "chatkeep": extras.model_dump()}


def record(row: Stored) -> dict[str, Any]:
    """A message as `message_to_dict` writes it, with its time."""
    metadata = row.fields.get("response_metadata", {}) | {"created_at": row.created_at}
    data = row.fields | {"id": row.public_id, "response_metadata": metadata}
    return {"type": data["type"], "data": data}


def restore(db: Database, thread: Thread, extras: Extras) -> None:
    """Give a thread that now has all its messages its summary, and the facts that it lacks."""
    seqs = [0, *archive.live_seqs(db, thread)]

    def seq(count: int) -> int:
        return seqs[min(count, len(seqs) - 1)]

    _restore_facts(db, thread.scope, extras, lambda count: count and thread.address(seq(count)))
    thread.appended = extras.unread
    notes = Notes(
        summary=extras.summary,
        summarized=seq(extras.summarized),
        offset=extras.offset,
        skipped=extras.skipped,
        extracted=seq(extras.extracted),
    )
    thread.rewrite_notes(notes)


def restore_user(db: Database, user_id: str, extras: Extras) -> None:
    with db.transaction():
        _restore_facts(db, threads.new_scope(db, user_id), extras, lambda count: 0)


def _restore_facts(db: Database, scope: int, extras: Extras, address: Callable[[int], int]) -> None:
    if not extras.facts:
        return
    sql = "SELECT id, topic, value, address, deleted, rank FROM chatkeep_facts WHERE scope = ?"
    have = {_identity(*row): number for number, *row in db.rows(sql, scope)}
    sources, added = archive.load(db, {address(fact.message) for fact in extras.facts}), []
    for fact in extras.facts:
        at, columns = address(fact.message), fact.model_dump(include=set(_COLUMNS))
        columns["ended_by"] = fact_table.BY_HAND if fact.ended_at else 0
        known = have.get(
            _identity(fact_table.topic_of(fact.key), fact.value, at, fact.deleted, fact.rank)
        )
        if known is None:
            if at in sources and not fact.ended_at:
                columns |= fact_changes.later_ending(db, scope, fact.key, fact.value, sources[at])
            added.append(fact_changes.insert(db, scope, fact.key, address=at, **columns))
        elif fact.ended_at:  # The export is newer than what is here.
            ending = ("ended_by", "ended_at", "muted", "deleted", "value")
            db.rows(
                f"UPDATE chatkeep_facts SET {' = ?, '.join(ending)} = ? "
                "WHERE id = ? AND ended_by <= 0",
                *(*(columns[name] for name in ending), known),
            )
    if extras.format == 1:
        topics = [fact_table.topic_of(fact.key) for fact in extras.facts]
        rows = fact_table.select(
            db, scope, "f.address > 0 AND (f.topic IN LIST(?) OR f.id IN LIST(?))", topics, added
        )
        format_1.upgrade(db, scope, rows)
    _link_endings(db, scope)


def _identity(topic: str, value: str, address: int, deleted: int, rank: float) -> Hashable:
    """A value may be set by hand, deleted and set again, so those go by their time too."""
    digest = value if deleted and not address else fact_table.digest(value)
    return topic, digest, address or rank


def _link_endings(db: Database, scope: int) -> None:
    """The value that replaced a fact may be in another thread, and come before it or after."""
    successors = {
        (row.topic, row.fact.created_at): row
        for row in fact_table.select(db, scope, "f.address > 0")
    }
    for row in fact_table.select(db, scope, "f.ended_by = ? AND f.muted = 0", fact_table.BY_HAND):
        if successor := successors.get((row.topic, str(row.fact.ended_at))):
            sql = "UPDATE chatkeep_facts SET ended_by = ?, correction = ? WHERE id = ?"
            db.rows(sql, successor.address, successor.fact.quote, row.id)
