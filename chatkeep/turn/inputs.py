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
from chatkeep.messages import has_own_id, is_broken_off, last_turn, role_of, to_messages
from chatkeep.models.replies import is_suspended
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
    copied = _known_count(base, messages, source)
    if copied == len(messages):
        return _all_known(base, messages, source, node) if messages else Accepted([])
    erased = _erased_ids(base, messages[copied:])
    *earlier, last = split_turns(to_messages(messages[copied:]))
    if _is_erased(last, erased):
        _refuse_erased(last)
    earlier = [turn for turn in earlier if not _is_erased(turn, erased)]
    if source.is_host and earlier:
        earlier = _without_abandoned(base, earlier, next((m.id for m in last if _is_user(m)), None))

    if source is Source.CHECKPOINT:
        earlier, reached = _unaligned_in_checkpoint(base, earlier, is_recognised=bool(copied))
    else:
        questions = [message for message in messages[:copied] if _is_user(message)]
        knows_ids = any(_row(base, m) for m in questions[-1:]) or any(
            _is_user(message) and message.id in erased for message in messages[copied:]
        )
        earlier, reached = _unaligned(base, earlier, source, messages[:copied], knows_ids)
    accepted = Accepted(last) if reached is None else _following(base, reached, earlier, last)
    answered = max((i + 1 for i, turn in enumerate(earlier) if _is_answered(turn)), default=0)
    return Accepted(
        [m for m in chain(*earlier[answered:], accepted.current) if m.id not in erased],
        [m for m in chain(*earlier[:answered]) if m.id not in erased],
        accepted.head,
    )


def changed_prompt(base: Base, copy: Messages, new: Messages) -> Messages:
    """The system messages that open a client's copy, unless they are in force or among the new."""
    opening = takewhile(lambda message: message.type == "system", copy)
    if not (prompt := [m for m in opening if not any(m is other for other in new)]):
        return []
    first, latest = base.instructions
    stored = {m.text for m in (*first, *latest, *base.window.messages) if m.type == "system"}
    is_newest = [message for message in copy if message.type == "system"][-1] is prompt[-1]
    is_overruled = is_newest and not {m.text for m in latest or first} & {m.text for m in prompt}
    erased = _erased_ids(base, prompt)
    fresh = [m for m in prompt if m.id not in erased and (is_overruled or m.text not in stored)]
    return fresh if new else list(map(as_reminder, fresh))


def unstored(base: Base, messages: Messages) -> Messages:
    """Without the turns that were forgotten, and without what has been delivered before."""
    ids = [message.id for message in messages if message.id]
    known, erased = archive.stored_ids(base.db, base.thread, ids), _erased_ids(base, messages)
    kept: Messages = []
    for turn in split_turns(messages):
        repeats = [m for m in turn if m.id in known and is_stored(base, m)]
        # A cache may give two replies one id, and an app may send one object many times.
        is_repeat = any(_is_user(m) and (has_own_id(m) or _is_answered(repeats)) for m in repeats)
        if _is_erased(turn, erased):
            logger.warning("A message was left out, since one with its id has been forgotten.")
        else:
            kept += [m for m in turn if m.id not in erased and not (is_repeat and m in repeats)]
    return kept


def has_question(base: Base, messages: Messages, source: Source, replacing: str) -> bool:
    """Whether the input has a user's message to put in the place of the replaced one."""
    said = messages[-1:] if source is Source.CHECKPOINT else last_turn(messages)
    question = next(filter(_is_user, said), None)
    if question is None or is_stored(base, question):
        return False
    return source is not Source.CHECKPOINT or bool(
        _without_abandoned(base, [[question]], replacing)
    )


def is_stored(base: Base, message: BaseMessage) -> bool:
    row = _row(base, message)
    return row is not None and is_redacted_form(" ".join(row.text.split()), spoken(message))


def erased_since_host_turn(base: Base, messages: Sequence[BaseMessage]) -> set[str]:
    ids = [str(message.id) for message in messages] if _host_missed_an_erasure(base) else []
    return tombstones.among(base.db, "erased", base.thread.name, ids)


def mark_abandoned(
    db: Database, thread_id: str, messages: Sequence[BaseMessage], replacing: str | None
) -> None:
    """A host keeps the input of a turn that is not stored, and will give it to the next."""
    ids = [message.id for message in messages if message.id and message.type != "system"]
    question = next((m.id for m in reversed(messages) if role_of(m) == "user"), None)
    marks = [
        *ids,
        *(f"{uid} {attempt}" for uid in ids for attempt in {question, replacing} - {None}),
    ]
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
    if question is None or any(message is question for message in new):
        return Accepted(new)
    if not (row := _row(base, question)):
        _refuse_erased([question])
    if base.is_rewound and not base.branch.holds(row.address, row.live):
        return Accepted(last_turn(messages))
    if base.last_row().uid not in {message.id for message in messages}:
        _refuse_repeat(question)
    return Accepted(new)


def _erased_ids(base: Base, messages: Messages) -> set[str]:
    """An app's prompt may be one object that it sends every time."""
    ids = [m.id for m in messages if m.id and (has_own_id(m) or m.type != "system")]
    return tombstones.among(base.db, "erased", base.thread.name, ids)


def _is_erased(turn: Messages, erased: set[str]) -> bool:
    return any(message.id in erased for message in turn if message.type != "system")


def _known_count(base: Base, messages: Messages, source: Source) -> int:
    """How many messages reach to the last one that the thread has, on any branch."""
    is_copy = source is Source.CHECKPOINT or any(message.type == "ai" for message in messages)
    ids = [m.id if m.type != "system" and (is_copy or has_own_id(m)) else None for m in messages]
    if base.is_rewound:  # The message that replaces another may have its id.
        ids = ids[:-1]
    count = next((i for i in range(len(ids), 0, -1) if ids[i - 1] in base.window.positions), 0)
    known = archive.stored_ids(base.db, base.thread, list(filter(None, ids[count:])))
    count = next((i for i in range(len(ids), count, -1) if ids[i - 1] in known), count)
    rest = messages[count:]
    replies = len(list(takewhile(lambda m: role_of(m) not in ("user", "system"), rest)))
    if not (count and replies and source is not Source.CHECKPOINT):
        return count
    # The client may have its own version of the replies, under no id or another.
    row = _row(base, messages[count - 1])
    stored = tree.end_of_turn(base.db, base.thread, row).seq - row.seq if row else 0
    return count + (replies if stored and replies < len(rest) else min(replies, stored))


def _all_known(base: Base, messages: Messages, source: Source, node: str) -> Accepted:
    """Only the last message can ask for anything: an edit, a new answer, or that a turn go on."""
    last, head = messages[-1], base.last_row() if base.branch.head else None
    if not (head and (row := _row(base, last)) and base.branch.holds(row.address, row.live)):
        _refuse_repeat(last)
    if row.role != "user":
        report = reports.at(base.db, row.address)
        is_final = row.role == "assistant" and not is_suspended(last)
        if is_final and (not source.is_host or (report and report.get("node", "") == node)):
            _refuse_repeat(next((m for m in reversed(messages) if role_of(m) == "user"), last))
        return Accepted([])  # Another agent has handed over, or the provider has paused.
    is_newest, is_copy = row.turn == head.turn, len(split_turns(messages)) > 1
    if not is_stored(base, last):
        if is_newest or is_copy:
            return Accepted(to_messages(last), head=row.parent)
    elif row.seq == head.seq or (is_newest and is_broken_off(head.message())):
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


def _without_abandoned(base: Base, turns: list[Messages], attempt: str | None) -> list[Messages]:
    """`attempt` is the id of this turn's question, or of the one that it replaces.

    What failed with the same one stays, since it is being tried again.
    """
    marks = [mark for m in chain(*turns) for mark in (str(m.id), f"{m.id} {attempt}")]
    found = tombstones.among(base.db, "dropped", base.thread.name, marks)
    dropped = {uid for uid in found if f"{uid} {attempt}" not in found}
    return [turn for turn in turns if not any(message.id in dropped for message in turn)]


def _unaligned(
    base: Base, turns: list[Messages], source: Source, known: Messages, knows_ids: bool
) -> tuple[list[Messages], int | None]:
    """A client's turns that the thread lacks and never had, and the seq at which the others end.

    `known` are the messages before them. `knows_ids` says that its questions keep their ids.
    """
    # It may have kept the ids of replies, and have none of its own.
    row = _row(base, known[-1]) if known and not knows_ids else None
    reached = row.seq if row and row.live else None
    if not any(map(_is_answered, turns)):
        return turns, reached
    forgotten = _has_forgotten(base)
    has_ids = source is Source.CLIENT and all(map(has_own_id, filter(_is_user, chain(*turns))))
    found = None if knows_ids else align(base, turns, forgotten, may_be_excerpt=True)
    if found and found.last > (reached or 0):
        turns, reached, has_ids = found.rest, found.last, False  # Any ids change with each call.
    return _never_had(base, turns, knows_ids or has_ids) if forgotten else turns, reached


def _unaligned_in_checkpoint(
    base: Base, turns: list[Messages], is_recognised: bool
) -> tuple[list[Messages], int | None]:
    """They come from before chatkeep, from other nodes, or from a client that resends its copy."""
    if not any(map(_is_answered, turns)):
        return turns, None
    forgotten = _has_forgotten(base)
    found = align(base, turns, forgotten, may_be_excerpt=not is_recognised)
    turns = found.rest if found else turns
    if (missed := _host_missed_an_erasure(base)) or forgotten:
        turns = _never_had(base, turns, has_ids=is_recognised and not (found or missed))
    return turns, found and found.last


def _has_forgotten(base: Base) -> bool:
    return bool(tombstones.of(base.db, "thread", base.thread.name).forgotten)


def _never_had(base: Base, turns: list[Messages], has_ids: bool) -> list[Messages]:
    """Once something has been forgotten, only its id can show that an exchange is not that."""

    def is_new(turn: Messages) -> bool:
        question, reply, *_ = exchange_in(turn)
        if reply is None:
            return True
        return has_ids and not tombstones.may_predate_ids(
            base.db, base.thread.name, question, reply
        )

    kept = list(filter(is_new, turns))
    if len(kept) < len(turns):
        logger.warning(
            "Part of this thread was forgotten, so earlier exchanges that it lacks were left out. "
            "To have new ones stored, give each message an id."
        )
    return kept


def _host_missed_an_erasure(base: Base) -> bool:
    """What was forgotten since the host's last turn may have been only in its checkpoint."""
    db, thread = base.db, base.thread
    if thread.id:
        return base.fence != thread.host_erasures
    of_user = thread.user_id is not None and tombstones.of(db, "user", thread.user_id).forgotten
    return bool(of_user or _has_forgotten(base) or tombstones.erasures(db, ("thread", thread.name)))


def _following(base: Base, reached: int, earlier: list[Messages], last: Messages) -> Accepted:
    """A copy that stops short of the head was cut back for an edit or for a new answer."""
    db, thread = base.db, base.thread
    if base.is_rewound or reached == thread.head:
        return Accepted(last)
    after = next((r for r in archive.following(db, thread, reached, 8) if r.role == "user"), None)
    asked_again = after and not earlier and [*map(spoken, last)] == [" ".join(after.text.split())]
    if after and asked_again and after.seq == thread.head:
        return Accepted([])
    # A client never got the turn that broke off, and must not cut off what its tools have done.
    if (head := base.last_row()).turn == (after or head).turn and is_broken_off(head.message()):
        return Accepted([] if asked_again else last)
    # Examples that a client always sends, and messages that an app has appended, cut nothing off.
    start = next(tree.ancestors(db, thread, reached)).turn
    if not (reports.any_in(db, thread, start, reached) and reports.any_in(db, thread, reached + 1)):
        return Accepted(last)
    return Accepted([], head=after.seq) if after and asked_again else Accepted(last, head=reached)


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
