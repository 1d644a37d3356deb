"""Folds the oldest part of the window into dated notes."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import regex
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.errors import RefusedError
from chatkeep.models.model import Model
from chatkeep.models.tokens import MESSAGE_TOKENS
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.turn import Turn
from chatkeep.request.quoting import SUMMARY_HEADING
from chatkeep.request.window import overflow, total
from chatkeep.steps import Steps, blocking
from chatkeep.storage import archive

logger = logging.getLogger(__name__)

_END = "\n---\n"
_PIECES = 4  # In one turn, when there is a backlog.


class _Wording(NamedTuple):
    summarize: str
    condense: str
    form: str
    cue: str  # After the text, or a small model just carries on with it.


_ENGLISH = _Wording(
    "Summarise this conversation as brief notes: who the user is, what they want, decisions, "
    "names, numbers and open questions. Do not continue it.",
    "Condense these notes on a conversation. Keep the dates, names and numbers that matter most.",
    "Write plain text in the conversation's language, in at most {words} words.",
    "Now describe the above in a few sentences, in the third person.",
)
_CHINESE = _Wording(
    "请把这段对话总结成简短的摘要：用户是谁、想要什么、已做的决定、名称、数字和未解决的问题。不要续写对话。",
    "请精简这些对话摘要，保留最重要的日期、名称和数字。",
    "用中文纯文本书写，不超过{words}字。",
    "请用第三人称简要概括以上内容。",
)
_HAN = regex.compile(r"\p{Han}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


class _Piece(NamedTuple):
    text: str
    days: str
    summarized: int  # Where the cursor stands once this piece has been read.
    offset: int


def summary_target(state: State, turn: Turn) -> int | None:
    """The seq to summarise up to, or None while the window has room and nothing is overdue."""
    agent = turn.agent
    cursor, before = state.get("summarized", 0), state.get("before", 0)
    unread = [past for past in turn.past(state) if past.last > cursor]
    if total(unread) > turn.window_limit(state):
        return overflow(unread, agent.shares.kept)[-1].last
    return before if before > cursor else None


def summarize(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    update: Update = {name: state.get(name, 0) for name in ("summarized", "offset")}
    update["summary"] = state.get("summary", "")
    target = summary_target(state, turn)
    try:
        if target is not None:
            yield from fold(turn, update, target, config)
    except Exception as error:  # The messages stay in the archive, and the next turn tries again.
        logger.warning("Summarising failed: %s: %s", type(error).__name__, error)
    return update


def fold(turn: Turn, notes: Update, target: int, config: RunnableConfig) -> Steps[None]:
    """Advance `notes` towards the target, a piece at a time. A failure keeps what was done."""
    agent, model = turn.agent, turn.agent.memory_model
    assert model is not None
    counter, share = agent.gauge.counter, agent.shares.summary
    words = max(20, min(agent.summary_words, share // 2))
    wording = max(
        counter.text(f"{agent.summary_instructions or w.summarize} {w.form}{_END}{w.cue}")
        for w in (_ENGLISH, _CHINESE)
    )
    room = max(model.gauge.within(agent.budget) - wording - 3 * MESSAGE_TOKENS, 50)
    pieces = _pieces(turn, notes["summarized"], notes["offset"], target, room)
    for piece in (yield from blocking(list, islice(pieces, _PIECES))):
        summary = notes["summary"]
        if piece.text:
            try:
                note = yield from _write(
                    model, piece.text, agent.summary_instructions, words, config
                )
                summary = f"{summary}\n[{piece.days}] {note}".strip()
            except RefusedError:  # It would be refused for ever, and hold up all that follows.
                logger.warning("The provider refuses to summarise some messages; recall has them.")
                notes["skipped"] = True
        if notes["summary"] and counter.text(f"{SUMMARY_HEADING}\n{summary}\n\n") > share:
            summary = yield from _condense(turn, summary, room, config)
        notes.update(summary=summary, summarized=piece.summarized, offset=piece.offset)


def _condense(turn: Turn, summary: str, room: int, config: RunnableConfig) -> Steps[str]:
    agent, model = turn.agent, turn.agent.memory_model
    assert model is not None
    head = model.gauge.counter.clip(summary, room)
    words = max(20, agent.shares.summary // 5)
    try:
        shorter = yield from _write(model, head, None, words, config, condensing=True)
    except RefusedError:  # It would recur, so the oldest notes make way instead.
        return agent.gauge.counter.clip(summary, agent.shares.summary // 2, keep_end=True)
    if len(shorter) >= len(head):
        raise ValueError("The notes came back no shorter.")
    return shorter + summary[len(head) :]


def _write(
    model: Model,
    text: str,
    instructions: str | None,
    words: int,
    config: RunnableConfig,
    condensing: bool = False,
) -> Steps[str]:
    han = len(_HAN.findall(text))
    wording = _CHINESE if han > len(text) / 8 and len(_KANA.findall(text)) < han / 5 else _ENGLISH
    task = wording.condense if condensing else instructions or wording.summarize
    form = wording.form.format(words=words)
    request = [SystemMessage(f"{task}\n{form}"), HumanMessage(f"{text}{_END}{wording.cue}")]
    return (yield from model.chore(request, config, cap=200 + 4 * words))


def _pieces(turn: Turn, cursor: int, offset: int, target: int, room: int) -> Iterator[_Piece]:
    """The transcript after the cursor, in pieces that fit. A long message spans several."""
    model = turn.agent.memory_model
    assert model is not None
    counter = model.gauge.counter
    lines: list[str] = []
    days: list[str] = []
    left = room
    for row in archive.read(turn.db, turn.branch, cursor):
        if row.seq > target:
            break
        text = f"{row.speaker}: {row.described}"[offset:] if turn.agent.allowed([row]) else ""
        while text and (size := counter.text(f"{text}\n")) > left:
            if not lines:
                part = counter.clip(text, room) or text[:room]
                lines, days, text, offset = [part], [row.day], text[len(part) :], offset + len(part)
            yield _Piece("\n".join(lines), _period(days), cursor, offset)
            lines, days, left = [], [], room
        if text:
            lines.append(text)
            days.append(row.day)
            left -= size
        cursor, offset = row.seq, 0
    yield _Piece("\n".join(lines), _period(days), target, 0)


def _period(days: list[str]) -> str:
    return " to ".join(dict.fromkeys((min(days), max(days)))) if days else ""
