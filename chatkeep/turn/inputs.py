"""What is new in a turn's input. Many callers send their whole copy of the conversation.

The archive decides what was said. A copy may still hold what was redacted or forgotten, and the
inputs of turns that failed, and none of that may come back.
"""

import logging
from collections.abc import Sequence
from enum import Enum, auto
from itertools import chain, takewhile
from typing import Any, NamedTuple, NoReturn

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError
from chatkeep.messages import role_of, to_messages
from chatkeep.request.repair import split_turns
from chatkeep.storage import archive, reports, tombstones, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, stated_time
from chatkeep.turn.alignment import align, exchange_in, is_redacted_form, spoken
from chatkeep.turn.base import Base

logger = logging.getLogger(__name__)

_REMINDER = "ck-reminder-"

Messages = list[BaseMessage]


class Source(Enum):
    VERBATIM = auto()  # They are this turn's, whatever they say.
    CLIENT = auto()  # Perhaps a copy, with the caller's own ids or none.
    HOST = auto()  # An agent's or a parent graph's state. It has given every message an id.
    CHECKPOINT = auto()  # The same, kept from turn to turn.

    @property
    def is_host(self) -> bool:
        return self in (Source.HOST, Source.CHECKPOINT)


class Accepted(NamedTuple):
    current: Messages  # This turn's input.
    earlier: Sequence[BaseMessage] = ()  # Exchanges that took place without chatkeep.
    head: int | None = None  # The seq that they follow, if they start a branch.


def accept(base: Base, messages: Messages, source: Source, node: str = "") -> Accepted:
    """`node` names the agent that a host is calling."""
    if source is Source.VERBATIM:
        return _verbatim(base, messages)
    # An unknown message before a known one was edited out or forgotten, and stays so.
    copied = _known_count(base, messages)
    if copied == len(messages):
        return _all_known(base, messages, source, node) if messages else Accepted([])
    erased = erased_ids(base, messages[copied:])
    *earlier, last = split_turns(to_messages(messages[copied:]))
    if any(m.id in erased and m.type != "system" for m in last):
        _refuse_erased(last)
    given = len(earlier)
    earlier = [t for t in earlier if not any(m.id in erased and m.type != "system" for m in t)]
    if source.is_host and earlier:
        earlier = _without_abandoned(base, earlier, last)
    earlier, reached = _unaligned(base, earlier, source, recognised=bool(copied or erased))
    if copied and reached is None and source is not Source.CHECKPOINT:
        reached = _end_by_reply_ids(base, messages[:copied])

    accepted = Accepted(last) if reached is None else _following(base, reached, earlier, last)
    answered = max((i + 1 for i, t in enumerate(earlier) if _is_answered(t)), default=0)
    before, current = [*chain(*earlier[:answered])], [*chain(*earlier[answered:], accepted.current)]
    if copied or len(earlier) < given:
        start = copied if source is Source.CHECKPOINT else 0
        skipped = [m for m in _opening(messages[start:]) if m not in (*before, *current)]
        (before or current)[:0] = _changed_prompt(base, skipped, messages)
    return Accepted(
        [m for m in current if m.id not in erased],
        [m for m in before if m.id not in erased],
        accepted.head,
    )


def unstored(base: Base, messages: Messages) -> Messages:
    """Without the turns that were forgotten, and without what has been delivered before."""
    ids = [message.id for message in messages if message.id]
    known, erased = archive.stored_ids(base.db, base.thread, ids), erased_ids(base, messages)
    kept: Messages = []
    for turn in split_turns(messages):
        if any(message.id in erased for message in turn if message.type != "system"):
            logger.warning("A message was left out, since one with its id has been forgotten.")
        # A model or a cache may give two replies one id, so only a question shows a repeat.
        elif any(role_of(m) == "user" and m.id in known and is_stored(base, m) for m in turn):
            kept += [m for m in turn if not (m.id in known and is_stored(base, m))]
        else:
            kept += [message for message in turn if message.id not in erased]
    return kept


def is_stored(base: Base, message: BaseMessage) -> bool:
    row = _row(base, message)
    return row is not None and is_redacted_form(" ".join(row.text.split()), spoken(message))


def erased_ids(base: Base, messages: Sequence[BaseMessage]) -> set[str]:
    ids = [message.id for message in messages if message.id]
    return tombstones.among(base.db, "erased", base.thread.name, ids)


def erased_since_host_turn(base: Base, messages: Sequence[BaseMessage]) -> set[str]:
    return erased_ids(base, messages) if _host_missed_an_erasure(base) else set()


def mark_abandoned(db: Database, thread_id: str, messages: Sequence[BaseMessage]) -> None:
    """A host keeps the input of a turn that is not stored, and will give it to the next."""
    ids = [message.id for message in messages if message.id]
    question = next((m.id for m in reversed(messages) if role_of(m) == "user"), None)
    marks = [*ids, *(f"{uid} {question}" for uid in ids)]
    tombstones.add(db, "dropped", thread_id, marks)


def dated(given: Any) -> Messages:
    """Messages to append. A time that cannot be read is refused before anything is stored."""
    messages = to_messages(given)
    for index, message in enumerate(messages):
        if "created_at" in (extra := message.additional_kwargs):  # From a dict's own key.
            metadata = {"created_at": extra["created_at"], **message.response_metadata}
            messages[index] = message.model_copy(update={"response_metadata": metadata})
        stated_time(messages[index])
    return messages


def as_reminder(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"id": f"{_REMINDER}{message.id}"})


def is_reminder(message: BaseMessage) -> bool:
    """A stored message that is sent again, and is not stored again."""
    return str(message.id).startswith(_REMINDER)


def _row(base: Base, message: BaseMessage) -> Stored | None:
    return tree.find(base.db, base.thread, message.id) if message.id and base.thread.id else None


def _verbatim(base: Base, messages: Messages) -> Accepted:
    question = next((m for m in reversed(messages) if role_of(m) == "user"), None)
    new = unstored(base, messages)
    if question is None or question in new:
        return Accepted(new)
    if not (row := _row(base, question)):
        _refuse_erased([question])
    if base.is_rewound and not base.branch.holds(row.address, row.live):
        return Accepted(messages[messages.index(question) :])
    if base.last_row().uid not in {message.id for message in messages}:
        _refuse_repeat(question)
    return Accepted(new)


def _known_count(base: Base, messages: Messages) -> int:
    """How many messages reach to the last one that the thread has, on any branch."""
    # A turn that has gone back may give a message's id to the one that replaces it.
    ids = [
        None if m.type == "system" else m.id for m in messages[: -1 if base.is_rewound else None]
    ]
    count = next((i for i in range(len(ids), 0, -1) if ids[i - 1] in base.window.positions), 0)
    known = archive.stored_ids(base.db, base.thread, list(filter(None, ids[count:])))
    return next((i for i in range(len(ids), count, -1) if ids[i - 1] in known), count)


def _all_known(base: Base, messages: Messages, source: Source, node: str) -> Accepted:
    """Only the last message can ask for anything: an edit, a new answer, or that a turn go on."""
    last, head = messages[-1], base.last_row() if base.branch.head else None
    if not (head and (row := _row(base, last)) and base.branch.holds(row.address, row.live)):
        _refuse_repeat(last)
    if row.role != "user":
        report = reports.at(base.db, row.address)
        is_own_reply = row.role == "assistant" and report and report.get("node", "") == node
        if is_own_reply or not (source.is_host or row.role == "tool"):
            _refuse_repeat(next((m for m in reversed(messages) if role_of(m) == "user"), last))
        return Accepted([])  # Another agent has handed over.
    is_newest, is_copy = row.turn == head.turn, len(split_turns(messages)) > 1
    if not is_stored(base, last):
        if is_newest or is_copy:
            return Accepted(to_messages(last), head=row.parent)
    elif row.seq == head.seq:
        return Accepted([])
    elif source is not Source.CHECKPOINT:
        if is_newest and is_copy:
            return Accepted([], head=row.seq)
    elif archive.following(base.db, base.thread, row.seq, 1)[0].role == "user":
        # A concurrent run that shared the checkpoint stored it, and must stay on the live branch.
        return Accepted([as_reminder(last)])
    elif is_newest or (row.parent and messages[-2:-1] and _is_parent(base, messages[-2], row)):
        return Accepted([], head=row.seq)  # The host is running from an earlier checkpoint.
    return _refuse_repeat(last)


def _is_parent(base: Base, message: BaseMessage, row: Stored) -> bool:
    found = _row(base, message)
    return found is not None and found.seq < row.seq


def _without_abandoned(base: Base, turns: list[Messages], last: Messages) -> list[Messages]:
    """Those that came with this same question stay, since it is being tried again."""
    question = next((m.id for m in last if role_of(m) == "user"), None)
    marks = [mark for m in chain(*turns) for mark in (str(m.id), f"{m.id} {question}")]
    found = tombstones.among(base.db, "dropped", base.thread.name, marks)
    dropped = {uid for uid in found if f"{uid} {question}" not in found}
    return [turn for turn in turns if not any(message.id in dropped for message in turn)]


def _unaligned(
    base: Base, turns: list[Messages], source: Source, recognised: bool
) -> tuple[list[Messages], int | None]:
    """The turns that the thread lacks and never had, and the seq at which the others end."""
    if not any(map(_is_answered, turns)):
        return turns, None
    db, name, reached = base.db, base.thread.name, None
    forgotten = bool(tombstones.of(db, "thread", name).forgotten)
    has_own_ids = source is Source.CLIENT and all(m.id for t in turns for m in t if _is_user(m))
    if not (has_own_ids and recognised):
        found = align(base, list(map(exchange_in, turns)), forgotten, not recognised)
        if found:
            (count, stored), has_own_ids = found, False  # Its ids, if any, change with each call.
            if stored.reply is None and stored.last == base.branch.head:
                turns[count - 1] = [
                    m for m in turns[count - 1] if role_of(m) in ("assistant", "tool")
                ]
                count -= bool(turns[count - 1])
            turns, reached = turns[count:], stored.last
        else:
            has_own_ids |= recognised
    if source is Source.CHECKPOINT and _host_missed_an_erasure(base):
        forgotten, has_own_ids = True, False

    def may_be_forgotten(turn: Messages) -> bool:
        question, reply, *_ = exchange_in(turn)
        if not forgotten or reply is None:
            return False
        return not has_own_ids or tombstones.may_predate_ids(db, name, question, reply)

    kept = [turn for turn in turns if not may_be_forgotten(turn)]
    if len(kept) < len(turns):
        logger.warning(
            "Part of this thread was forgotten, so earlier exchanges that it lacks were left out. "
            "To have new ones stored, give each message an id."
        )
    return kept, reached


def _host_missed_an_erasure(base: Base) -> bool:
    """What was forgotten since the host's last turn may have been only in its checkpoint."""
    db, thread = base.db, base.thread
    if thread.id:
        return base.fence != thread.host_erasures
    of_user = thread.user_id is not None and tombstones.of(db, "user", thread.user_id).forgotten
    of_thread = tombstones.of(db, "thread", thread.name).forgotten
    return bool(of_user or of_thread or tombstones.erasures(db, ("thread", thread.name)))


def _end_by_reply_ids(base: Base, known: Messages) -> int | None:
    """Where a copy ends that kept the ids of replies, and has none of its own."""
    if known[-1].id == next((m.id for m in base.window.messages[-1:]), None):
        return base.branch.head
    question = next(filter(_is_user, reversed(known)), None)
    row = _row(base, known[-1]) if question and not _row(base, question) else None
    return row.seq if row and row.live else None


def _following(base: Base, reached: int, earlier: list[Messages], last: Messages) -> Accepted:
    """A copy that stops short of the head was cut back for an edit or for a new answer."""
    db, thread = base.db, base.thread
    if base.is_rewound or reached == thread.head:
        return Accepted(last)
    after = next((r for r in archive.following(db, thread, reached, 8) if r.role == "user"), None)
    asked_again = after and not earlier and [*map(spoken, last)] == [" ".join(after.text.split())]
    if after and asked_again and after.seq == thread.head:
        return Accepted([])
    # Examples that a client always sends, and messages that an app has appended, cut nothing off.
    start = next(tree.ancestors(db, thread, reached)).turn
    if not (reports.any_in(db, thread, start, reached) and reports.any_in(db, thread, reached + 1)):
        return Accepted(last)
    return Accepted([], head=after.seq) if after and asked_again else Accepted(last, head=reached)


def _changed_prompt(base: Base, prompt: Messages, messages: Messages) -> Messages:
    """The system messages that open a copy, unless they are in force already."""
    if not prompt:
        return []
    opening, latest = base.instructions
    stored = {m.text for m in (*opening, *latest, *base.window.messages) if m.type == "system"}
    erased = erased_ids(base, prompt)
    fresh = [m for m in prompt if m.text not in stored and m.id not in erased]
    is_newest = [m for m in messages if m.type == "system"][-1] in prompt
    in_force = {m.text for m in latest or opening} & {m.text for m in prompt}
    return fresh or [m for m in prompt if is_newest and not in_force and m.id not in erased]


def _opening(messages: Messages) -> Messages:
    return list(takewhile(lambda message: message.type == "system", messages))


def _is_user(message: BaseMessage) -> bool:
    return role_of(message) == "user"


def _is_answered(turn: Messages) -> bool:
    return role_of(turn[-1]) not in ("user", "system")


def _refuse_repeat(message: BaseMessage) -> NoReturn:
    raise UsageError(
        f"Message {message.id!r} is already stored, and the input has nothing new. To edit it or "
        "to have it answered again, pass its id as replacing=."
    )


def _refuse_erased(turn: Messages) -> NoReturn:
    uid = next(filter(_is_user, turn), turn[-1]).id
    raise UsageError(f"Message {uid!r} was forgotten. To say it again, give it a new id.")
