"""Learning facts from the user's stored messages, and ending those that have changed."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.errors import RefusedError
from chatkeep.facts import changes, checks, cues, endings, questions, statements, table
from chatkeep.facts.changes import Finding, speaker_of
from chatkeep.facts.checks import Said
from chatkeep.facts.questions import Question
from chatkeep.memory.settings import Settings
from chatkeep.messages import strings
from chatkeep.models.model import Model, UnusableAnswerError
from chatkeep.models.structured import json_object
from chatkeep.search.terms import terms
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread

logger = logging.getLogger(__name__)

_BACKLOG, _BACKLOG_CHARACTERS = 600, 8_000_000
_LOOK_BACK = 16  # Messages in which a game or a question may have begun.
_AT_ONCE, _AT_ONCE_IF_SMALL = 100, 2  # Messages in one request.
_CANDIDATES = 40
_PLAIN_STATEMENT = "I live in Quito"


class Ending(NamedTuple):
    rows: list[table.Row]
    words: str
    source: Stored


class Reading(NamedTuple):
    found: list[Finding]
    endings: list[Ending]
    following: Stored | None  # The first message that is still unread.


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
    context = archive.newest(db, thread, _LOOK_BACK, up_to=cursor)
    unread = (s for s in _said(settings.visible_rows([*context, *rows]), cursor) if s.clauses)
    extractor = _Extractor(model, settings, thread, config)
    batch, following = extractor.first_batch(unread)
    known = table.standing(db, archive.live(thread))
    found, endings, following = extractor.read(batch, following, known)
    reached = following.seq - 1 if following else reached
    with db.transaction():
        if threads.advance_notes(db, thread, {"extracted": reached}):
            for ended, words, source in endings:
                changes.end(db, ended, source, words)
                if cues.FORGET.search(words):
                    changes.mute(db, scope, ended)
            for finding in sorted(found, key=lambda finding: finding.source.seq):
                changes.save(db, thread, finding, checks.holds_one(finding.key))
    return True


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


def _said(rows: Sequence[Stored], after: int) -> Iterator[Said]:
    earlier: list[str] = []
    reply = ""
    for row in rows:
        if row.fields["type"] == "ai":
            reply = row.text
        elif row.fields["type"] == "human":
            time.sleep(0)  # A turn would otherwise wait 5 ms for the GIL after each of its queries.
            text = row.message().text
            if row.seq > after:
                question = statements.question_before(text, reply)
                playing = statements.is_playing(earlier[-_LOOK_BACK // 2 :])
                yield Said(row, question, statements.clauses(text, question, playing))
            earlier, reply = [*earlier[-_LOOK_BACK:], text], ""


@dataclass
class _Extractor:
    model: Model
    settings: Settings
    thread: Thread
    config: RunnableConfig

    def __post_init__(self) -> None:
        self._gauge = self.model.gauge.of(self.thread.name)
        self._room = self._gauge.within(self.settings.budget)
        self._keys = self.settings.facts if isinstance(self.settings.facts, dict) else None
        self._stated = questions.what_is_stated(self._keys, self.model.provider.follows_schema)

    def first_batch(self, unread: Iterator[Said]) -> tuple[list[Said], Stored | None]:
        """As many messages as one request takes, and the first one after them."""
        batch: list[Said] = []
        most = _AT_ONCE_IF_SMALL if self.model.provider.follows_schema else _AT_ONCE
        room = self._room // 2 - self._gauge.counter.message(self._stated.instructions)
        for said in unread:
            room -= self._gauge.counter.text(_worded(said))
            if batch and (
                len(batch) == most
                or room < 0
                or speaker_of(said.source) != speaker_of(batch[0].source)
            ):
                return batch, said.source
            batch.append(said)
        return batch, None

    def read(self, batch: list[Said], following: Stored | None, known: list[table.Row]) -> Reading:
        """If the model gives no usable answer, a smaller batch is tried."""
        try:
            return self._read(batch, following, known)
        except (RefusedError, UnusableAnswerError):
            if half := len(batch) // 2:
                return self.read(batch[:half], batch[half].source, known)
        # If the model fails on this too, the fault is its own, and the message stays due.
        self._ask(self._stated, _PLAIN_STATEMENT)
        try:
            return self._read(batch, following, known)
        except (RefusedError, UnusableAnswerError) as error:
            logger.warning("No facts could be read from one message; recall has it. %s", error)
            return Reading([], [], following)

    def _read(self, batch: list[Said], following: Stored | None, known: list[table.Row]) -> Reading:
        found = self.additions(batch)
        if later := _first_to_end_a_fact(batch, known, found):
            following, found = later, [f for f in found if f.source.seq < later.seq]
        endings = [ending for said in batch[:1] for ending in self.endings(said, known, found)]
        return Reading(found, endings, following)

    def additions(self, batch: list[Said]) -> list[Finding]:
        if not (text := "\n\n".join(filter(None, map(_worded, batch)))):
            return []
        return checks.findings(self._ask(self._stated, text).get("facts"), batch, self._keys)

    def endings(self, said: Said, known: list[table.Row], added: list[Finding]) -> Iterator[Ending]:
        earlier = [row for row in known if self._precedes(row, said.source)]
        for clause in said.clauses:
            rows = endings.candidates(clause, earlier, added)
            ended = [row for row in rows if endings.plainly_ends(clause, row)]
            if ended := ended or self._cancelled(rows[-_CANDIDATES:], clause.text):
                yield Ending(ended, clause.text, said.source)

    def _precedes(self, row: table.Row, source: Stored) -> bool:
        """Whether the fact is this speaker's, and from before the message."""
        is_here = row.fact.thread_id == self.thread.name
        is_older = not row.address or row.rank <= source.timestamp or is_here
        return is_older and row.fact.speaker in (speaker_of(source), None)

    def _cancelled(self, rows: list[table.Row], words: str) -> list[table.Row]:
        if not (lines := {row.id: f"{row.fact.key}: {row.fact.value}" for row in rows}):
            return []
        listed = list(dict.fromkeys(lines.values()))
        question = questions.what_has_ended(listed)
        chosen = self._ask(question, questions.about_ending(listed, words)).get("cancelled")
        return [row for row in rows if isinstance(chosen, list) and lines[row.id] in chosen]

    def _ask(self, question: Question, text: str) -> dict[str, Any]:
        counter, (instructions, examples, schema) = self._gauge.counter, question
        room = self._room - counter.messages([instructions, HumanMessage("")])
        if counter.messages(examples) + counter.text(text) > room:
            examples = []
        request = [instructions, *examples, HumanMessage(counter.clip(text, max(room, 50)))]
        answer = self.model.complete(
            request, self.config, self.thread.name, cap=2000, schema=schema
        )
        try:
            return json_object(answer)
        except ValueError as error:
            raise UnusableAnswerError(str(error)) from None


def _worded(said: Said) -> str:
    """What the model reads of a message. Secrets and quotations have been left out of it."""
    if not (text := ". ".join(clause.text for clause in said.stating)):
        return ""
    about_self = cues.FIRST_PERSON.search(text) and len(text) > 20
    asked = f"(Asked: {said.question}) " if said.question and not about_self else ""
    return (f"({name} says) " if (name := speaker_of(said.source)) else "") + asked + text


def _first_to_end_a_fact(
    batch: list[Said], known: list[table.Row], found: list[Finding]
) -> Stored | None:
    """That message must start the next batch, so that it sees the facts of all those before it."""
    for said in batch[1:]:
        values = [finding.value for finding in found if finding.source.seq < said.source.seq]
        for clause in said.clauses:
            ends_any = any(c.search(clause.text) for c in (cues.FORGET, cues.SWITCHED, cues.LEFT))
            if not (ends_any or cues.ENDED.search(clause.text)):
                continue
            named = set(terms(" ".join(values))) & set(terms(clause.text))
            if named or (values and ends_any) or endings.candidates(clause, known, found):
                return said.source
    return None
