"""Reading a user's stored messages, in the order said, and applying what they change."""

import logging
import math
import time
from collections.abc import Iterator, Sequence

from langchain_core.runnables import RunnableConfig

from chatkeep import masking
from chatkeep.errors import RefusedError
from chatkeep.facts import changes, checks, hiding, table
from chatkeep.facts.asking import Reader
from chatkeep.facts.changes import speaker_of
from chatkeep.facts.checks import Change
from chatkeep.facts.questions import Said
from chatkeep.facts.small_model import SmallReader
from chatkeep.memory.settings import Settings
from chatkeep.messages import strings
from chatkeep.models.model import UnusableAnswerError
from chatkeep.request.clock import Clock
from chatkeep.search.terms import is_bare_acknowledgement
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import INSTRUCTION, Fact, Stored, Thread

logger = logging.getLogger(__name__)

_BACKLOG, _BACKLOG_CHARACTERS = 600, 8_000_000
_LOOK_BACK = 16  # Messages in which to find the exchange before.
_CONTEXT_CHARACTERS = 300
_LONGEST_TOKEN = 8  # In characters, on average over any long text.
_PLAIN_STATEMENT = "I live in Quito."


def extract_next(db: Database, settings: Settings, scope: int, config: RunnableConfig) -> bool:
    """Read one request's worth of the scope's unread user messages. False if none was due."""
    due, model = threads.with_facts_due(db, scope), settings.memory_model
    if not due or model is None or settings.facts is False:
        return False
    # A message in one thread can take back what was said in another, so the oldest goes first.
    unread_since = {thread.id: _unread_since(db, thread) for thread in due}
    thread = min(due, key=lambda thread: unread_since[thread.id])
    del unread_since[thread.id]
    cursor = thread.notes["extracted"]
    until = min(unread_since.values(), default=math.inf)
    rows, more = _backlog(archive.read(db, archive.live(thread), cursor), until)
    reached = rows[-1].seq if more else max(cursor, thread.last_seq)

    keys = settings.facts if isinstance(settings.facts, dict) else None
    kind = SmallReader if model.provider.is_small else Reader
    reader = kind(model, thread.name, settings.budget, keys, config)
    context = archive.newest(db, thread, _LOOK_BACK, up_to=cursor)
    said = _said(settings.visible_rows([*context, *rows]), Clock.at(settings.timezone), reader)
    batch, following = _first_batch(said, cursor, reader)
    found: list[Change] = []
    if batch:
        known = table.distinct(table.standing(db, archive.live(thread), batch[0].source.timestamp))
        own = [row.fact for row in known if row.fact.speaker in (speaker_of(batch[0].source), None)]
        found, following = _read_some(reader, batch, following, own)
    with db.transaction():
        if threads.advance_notes(
            db, thread, {"extracted": following.seq - 1 if following else reached}
        ):
            for change in found:
                _APPLY[change.kind](db, thread, change)
    return True


_APPLY = {"add": changes.add, "end": changes.end_as_said, "forget": hiding.hide}


def _unread_since(db: Database, thread: Thread) -> float:
    first = archive.following(db, thread, thread.notes["extracted"], 1)
    return first[0].timestamp if first else -math.inf


def _backlog(unread: Iterator[Stored], until: float) -> tuple[list[Stored], bool]:
    """As many messages up to that time as may be held at once, and whether more may follow."""
    rows, size = list[Stored](), 0
    for row in unread:
        if rows and row.timestamp > until:
            return rows, True
        rows.append(row)
        size += sum(map(len, strings(row.fields["content"])))
        if len(rows) == _BACKLOG or size > _BACKLOG_CHARACTERS:
            return rows, True
    return rows, False


def _said(rows: Sequence[Stored], clock: Clock, reader: Reader) -> Iterator[Said]:
    """The user's messages. What tools gave, and documents that are attached, are never read."""
    reply, before, secrets, edge = "", "", set[str](), reader.room * _LONGEST_TOKEN

    def masked(text: str, question: str = "") -> str:
        spans = masking.secrets_in(text, question)
        secrets.update(text[start:end] for start, end in spans)
        return masking.masked(text, [*spans, *masking.repeats(text, secrets)])

    for row in rows:
        if row.role == "assistant":
            reply = masked(row.text[-_CONTEXT_CHARACTERS - masking.REACH :])[-_CONTEXT_CHARACTERS:]
        elif row.role == "user":
            time.sleep(0)  # A turn would otherwise wait 5 ms for the GIL after each of its queries.
            text = str(row.message().text)
            text = text if len(text) <= 2 * edge else f"{text[:edge]}\n{text[-edge:]}"
            text = masked(text, reply)
            yield Said(row, text, clock.day(row.created_at), reply, before)
            reply, before = "", text[:_CONTEXT_CHARACTERS]


def _first_batch(
    messages: Iterator[Said], cursor: int, reader: Reader
) -> tuple[list[Said], Stored | None]:
    """As many of one speaker's messages as a request takes, and the next one."""
    batch, room = list[Said](), reader.room * 3 // 4
    for said in messages:
        if said.source.seq > cursor and not is_bare_acknowledgement(said.text):
            room -= reader.counter.text(f"{reader.lines(said, batch)}\n")
            if batch and (
                len(batch) == reader.at_once
                or room < 0
                or speaker_of(said.source) != speaker_of(batch[0].source)
            ):
                return batch, said.source
            batch.append(said)
    return batch, None


def _read_some(
    reader: Reader, batch: list[Said], following: Stored | None, known: list[Fact]
) -> tuple[list[Change], Stored | None]:
    """The changes, and the first message still unread. After an unusable answer, fewer are read."""
    try:
        return _read(reader, batch, known), following
    except (RefusedError, UnusableAnswerError):
        if half := len(batch) // 2:
            return _read_some(reader, batch[:half], batch[half].source, known)
    # If the model fails on this too, the fault is its own, and the message stays due.
    alone = batch[0]._replace(reply_before="", text_before="")
    reader.proposals([alone._replace(text=_PLAIN_STATEMENT)], [])
    # It may be what surrounds the message that the provider refuses.
    for said, facts in ((batch[0], known), (alone, [])):
        try:
            return _read(reader, [said], facts), following
        except (RefusedError, UnusableAnswerError) as error:
            cause = str(error)
    logger.warning("No facts could be read from one message; recall has it. %s", cause)
    return [], following


def _read(reader: Reader, batch: list[Said], known: list[Fact]) -> list[Change]:
    proposed = checks.verified(reader.proposals(batch, known), batch, known, reader.keys)
    return [change for change in proposed if not _needs_asking(change) or reader.confirms(change)]


def _needs_asking(change: Change) -> bool:
    """No code can prove who wrote a pasted line, or that "oh, forget it" asks for anything."""
    return change.kind == "forget" or (change.kind, change.key) == ("add", INSTRUCTION)
