"""Folding the oldest part of the window into dated notes."""

import logging
from contextlib import suppress
from typing import NamedTuple

import regex
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.errors import RefusedError
from chatkeep.memory.settings import Settings
from chatkeep.models.model import Model
from chatkeep.models.tokens import MESSAGE_TOKENS
from chatkeep.request.clock import Clock, with_weekday
from chatkeep.request.layout import Reference, Report
from chatkeep.request.quoting import SUMMARY_HEADING, inert, speaker_label
from chatkeep.request.shares import Shares
from chatkeep.request.window import ShownTurn, overflow
from chatkeep.search.terms import is_chinese
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread

logger = logging.getLogger(__name__)

_RESULT_CHARACTERS = 1000
_END = "\n---\n"


class _Wording(NamedTuple):
    summarize: str
    condense: str
    form: str
    cue: str  # After the text, or a small model just carries on with it.


_ENGLISH = _Wording(
    "Summarise this conversation as brief notes: who the user is, what they want, what was "
    "decided, what is done and what is still open, with names and numbers. Give "
    "dates for words such as tomorrow. Do not continue it.",
    "Condense these notes on a conversation. Keep what was decided, what is done and what is still "
    "open, with the dates, names and numbers that matter most.",
    "Write plain text in the conversation's language, in at most {words} words.",
    "Now describe the above in a few sentences, in the third person.",
)
_CHINESE = _Wording(
    "请把这段对话总结成简短的摘要：用户是谁、想要什么、已做的决定、已完成的事、未解决的问题，以及名称和数字。“明天”等词请写成日期。不要续写对话。",
    "请精简这些对话摘要，保留已做的决定、已完成的事、未解决的问题，以及最重要的日期、名称和数字。",
    "用中文纯文本书写，不超过{words}字。",
    "请用第三人称简要概括以上内容。",
)
_COVERING = regex.compile(r" ?\[messages (\d+)-(\d+)\]")


class _Piece(NamedTuple):
    text: str
    days: str
    summarized: int  # Where the cursor stands once this piece has been read.
    offset: int


def summary_target(
    thread: Thread, turns: list[ShownTurn], before: int, shares: Shares, report: Report | None
) -> int:
    """The seq that the summary should now reach, or 0 if no more is due.

    `turns` are the window's, and `before` is the seq that precedes them. The newest turn is never
    summarised, since it is the one most likely to be edited or answered again.
    """
    cursor = max(thread.notes["summarized"], thread.summary_due)
    parts = report["parts"] if report else {}
    taken = sum(parts.get(name, 0) for name in ("prompt", "tools", "summary", "facts"))
    unread = [turn for turn in turns if turn.last > cursor]
    # A summary takes the excerpts away, so it waits for the turn that may follow up on new ones.
    attached = map(Reference._make, report.get("attached", ())[-1:] if report and turns else ())
    are_new = any(last.passages and last.position == turns[-1].position for last in attached)
    limit = shares.window(taken, 0 if are_new else parts.get("recalled", 0))
    if len(unread) > 1 and overflow(unread, limit, shares.total):
        leaving = overflow(unread, min(shares.kept, limit * 2 // 3), shares.total)
        return unread[min(leaving, len(unread) - 1) - 1].last
    return before if before > cursor else 0


def summarize_next(db: Database, settings: Settings, name: str, config: RunnableConfig) -> bool:
    """Add one note to the thread's summary. Returns False if none was due."""
    thread, model = threads.named(db, name), settings.memory_model
    if model is None or thread.summary_due <= thread.notes["summarized"]:
        return False
    counter, share = settings.gauge.of(name).counter, settings.shares(name).summary
    words = max(20, min(settings.summary_words, share // 2))
    wording = max(
        counter.text(f"{settings.summary_instructions or w.summarize} {w.form}{_END}{w.cue}")
        for w in (_ENGLISH, _CHINESE)
    )
    room = max(model.gauge.of(name).within(settings.budget) - wording - 3 * MESSAGE_TOKENS, 50)
    piece = _next_piece(db, settings, model, thread, room)
    summary, skipped = thread.notes["summary"], thread.notes["skipped"]
    if piece.text:
        try:
            note = _write(model, name, piece.text, settings.summary_instructions, words, config)
            covered = thread.notes["summarized"] + 1, piece.summarized + bool(piece.offset)
            summary = f"{summary}\n[{piece.days}] {_covering(*covered)} {inert(note)}".strip()
        except RefusedError:  # It would be refused for ever, and hold up all that follows.
            logger.warning("The provider refuses to summarise some messages; recall has them.")
            skipped = True
    if thread.notes["summary"] and counter.text(f"{SUMMARY_HEADING}\n{summary}\n\n") > share:
        summary = _condense(settings, model, name, summary, room, config)
    cursor = {"summarized": piece.summarized, "offset": piece.offset}
    with db.transaction():
        threads.advance_notes(db, thread, {"summary": summary, "skipped": skipped, **cursor})
    return True


def _covering(first: int, last: int) -> str:
    """`read_memory` opens these."""
    return f"[messages {first}-{last}]"


def _condense(
    settings: Settings, model: Model, name: str, summary: str, room: int, config: RunnableConfig
) -> str:
    head, share = model.gauge.of(name).counter.clip(summary, room), settings.shares(name).summary
    words = max(20, share // 5)
    with suppress(RefusedError):
        shorter = _write(model, name, head, None, words, config, condensing=True)
        seqs = [int(seq) for covered in _COVERING.findall(head) for seq in covered]
        if seqs:
            shorter = f"{_covering(min(seqs), max(seqs))} {_COVERING.sub('', shorter).strip()}"
        if len(shorter) < len(head):
            return shorter + summary[len(head) :]
    # Asking again would end the same way, so the oldest notes make room instead.
    return settings.gauge.of(name).counter.clip(summary, share // 2, keep_end=True)


def _write(
    model: Model,
    name: str,
    text: str,
    instructions: str | None,
    words: int,
    config: RunnableConfig,
    condensing: bool = False,
) -> str:
    wording = _CHINESE if is_chinese(text) else _ENGLISH
    task = wording.condense if condensing else instructions or wording.summarize
    form = wording.form.format(words=words)
    request = [SystemMessage(f"{task}\n{form}"), HumanMessage(f"{text}{_END}{wording.cue}")]
    return model.complete(request, config, name, cap=200 + 4 * words, sampling={"temperature": 0.3})


def _next_piece(
    db: Database, settings: Settings, model: Model, thread: Thread, room: int
) -> _Piece:
    """As much of the unread transcript as fits. A long message takes several pieces."""
    counter = model.gauge.of(thread.name).counter
    cursor, offset = thread.notes["summarized"], thread.notes["offset"]
    clock = Clock.at(settings.timezone)
    lines: list[str] = []
    days: list[str] = []
    for row in archive.read(db, archive.live(thread), cursor):
        if row.seq > thread.summary_due:
            break
        line, day = f"{speaker_label(row)}: {inert(_gist(row))}", clock.day(row.created_at)
        text = line[offset:] if settings.visible_rows([row]) else ""
        heading = f"[{with_weekday(day)}]\n" if days[-1:] != [day] else ""
        if text and (size := counter.text(f"{heading}{text}\n")) > room:
            if lines:
                return _Piece("\n".join(lines), _period(days), cursor, 0)
            part = counter.clip(text, room - counter.text(heading)) or text[:room]
            return _Piece(heading + part, day, cursor, offset + len(part))
        if text:
            lines.append(heading + text)
            days.append(day)
            room -= size
        cursor, offset = row.seq, 0
    return _Piece("\n".join(lines), _period(days), thread.summary_due, 0)


def _gist(row: Stored) -> str:
    """A reply says what mattered in a long result or call, and the model can read the rest."""
    text = row.described
    kept = _RESULT_CHARACTERS + len(row.text) * (row.role != "tool")
    return f"{text[: kept - 200]} […] {text[-200:]}" if len(text) > kept else text


def _period(days: list[str]) -> str:
    return " to ".join(dict.fromkeys((min(days), max(days)))) if days else ""
