"""What a thread has besides its messages, in a form that another database can take."""

from bisect import bisect_right
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat

from chatkeep.memory import facts
from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import Notes, Stored, Thread

FORMAT = 1


class PortableFact(BaseModel):
    key: str
    value: str
    quote: str
    message: int = Field(ge=1)  # Counted from 1, as are the cursors below.
    rank: FiniteFloat


class Extras(BaseModel):
    format: int = Field(le=FORMAT)
    summary: str
    summarized: int = Field(ge=0)
    offset: int = Field(ge=0)
    skipped: bool
    extracted: int = Field(ge=0)
    unread: int = Field(ge=0)  # Messages that came without a turn.
    facts: list[PortableFact]


def header(db: Database, thread: Thread) -> dict[str, Any]:
    seqs = archive.live_seqs(db, thread)
    cursors = {
        "summarized": bisect_right(seqs, thread.notes["summarized"]),
        "extracted": bisect_right(seqs, thread.notes["extracted"]),
    }
    known = [
        PortableFact(key=key, value=value, quote=quote, message=bisect_right(seqs, seq), rank=rank)
        for key, value, quote, seq, rank in facts.of_thread(db, thread)
    ]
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

    have = {row[:4] for row in facts.of_thread(db, thread)}
    for fact in extras.facts:
        if (fact.key, fact.value, fact.quote, seq(fact.message)) not in have:
            address = thread.address(seq(fact.message))
            facts.insert(db, thread.scope, address, fact.key, fact.value, fact.quote, fact.rank)
    thread.appended = extras.unread
    notes = Notes(
        summary=extras.summary,
        summarized=seq(extras.summarized),
        offset=extras.offset,
        skipped=extras.skipped,
        extracted=seq(extras.extracted),
    )
    thread.rewrite_notes(notes)
