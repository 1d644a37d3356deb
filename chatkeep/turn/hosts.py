"""Turns inside a host: an agent or a parent graph that keeps its own copy of the conversation.

The archive decides what was said. The copy may still hold what was forgotten, and the inputs of
turns that failed or were blocked, and none of that may come back.
"""

import hashlib
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from chatkeep.errors import StorageError
from chatkeep.messages import role_of, to_messages
from chatkeep.storage import archive, threads, tombstones, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Thread
from chatkeep.turn import appending, inputs
from chatkeep.turn.turn import Turn


class Unstored(NamedTuple):
    earlier: list[BaseMessage]  # Exchanges that the host had without chatkeep.
    current: list[BaseMessage]  # This turn's input.


def erasures(db: Database, thread: Thread) -> str:
    """A value that changes whenever something that the copy could hold is forgotten."""
    user = thread.user_id or ""
    asked = tombstones.erasures(db, ("thread", thread.name), ("user", user), ("database", ""))
    return f"{asked} {thread.erasures}"


def refuse_if_erased(db: Database, thread: Thread, at_start: str) -> None:
    if erasures(db, thread) != at_start:
        threads.refuse(thread, "Part of its memory was forgotten")


def unstored(turn: Turn, copy: Sequence[BaseMessage], known: int | None = None) -> Unstored:
    """What the archive lacks. The host may be able to say how many messages are `known`."""
    db, thread = turn.memory.db, turn.thread
    count = _known_count(turn, copy) if known is None else known
    rest = list(copy[count:])
    if start := _input_start(rest):
        at_head = known is not None or (
            count > 0 and turn.window.positions.get(str(copy[count - 1].id)) == thread.head
        )
        if _may_hold_forgotten(db, thread, at_head):
            rest = rest[start:]
        else:
            dropped = tombstones.fingerprints(db, thread.name, "dropped")
            rest[:start] = [m for m in rest[:start] if _fingerprint(m) not in dropped]
    stored = turn.window.positions
    rest = [m for m in turn.new_messages(to_messages(rest)) if m.id not in stored] if rest else []
    start = _input_start(rest)
    answered = max((i + 1 for i in range(start) if role_of(rest[i]) == "assistant"), default=0)
    answered += len(list(takewhile(lambda message: message.type == "tool", rest[answered:start])))
    reminders = [m for m in rest[:answered] if inputs.is_reminder(m)]
    reminders += _reminders(turn, copy[:count])
    earlier = [m for m in rest[:answered] if not inputs.is_reminder(m)]
    if not rest and copy and _was_overtaken(turn, copy[-1]):
        reminders.append(inputs.as_reminder(copy[-1]))
    return Unstored(earlier, [*reminders, *rest[answered:]])


def _was_overtaken(turn: Turn, question: BaseMessage) -> bool:
    """A concurrent run that shared the host's checkpoint stored it, before a question of its own.

    Going back to it would take that run's turn off the live branch.
    """
    db, thread = turn.memory.db, turn.thread
    row = tree.find(db, thread, str(question.id)) if question.type == "human" else None
    following = archive.following(db, thread, row.seq, 1) if row and row.live else []
    return any(later.role == "user" for later in following)


def take_over(
    turn: Turn, copy: Sequence[BaseMessage], known: int | None = None
) -> list[BaseMessage]:
    """Store the host's earlier exchanges, and return this turn's input. The turn must be open."""
    db, (earlier, current) = turn.memory.db, unstored(turn, copy, known)
    if earlier:
        with turn.lease.confirmed():
            appending.append(db, turn.thread, earlier)
        turn.read(turn.thread)
    return current


def go_back(turn: Turn, copy: Sequence[BaseMessage], inputs: Sequence[BaseMessage]) -> None:
    """A host that runs again from a question that is stored wants a new answer to it."""
    if turn.replacing is None and not inputs and copy and copy[-1].type == "human":
        turn.replacing = copy[-1].id
    turn.go_back_for(inputs)


def drop(db: Database, thread_name: str, messages: Iterable[BaseMessage]) -> None:
    """These belong to a turn that was not stored, so later turns must pass over them."""
    with suppress(StorageError), db.transaction():  # It must not hide why the turn failed.
        tombstones.add_fingerprints(db, thread_name, map(_fingerprint, messages), "dropped")


def last_input(copy: Sequence[BaseMessage]) -> list[BaseMessage]:
    return list(copy[_input_start(copy) :])


def _input_start(messages: Sequence[BaseMessage]) -> int:
    """Where the last user message stands, or the system messages just before it."""
    backwards = range(len(messages) - 1, -1, -1)
    start = next((index for index in backwards if role_of(messages[index]) == "user"), 0)
    while start and messages[start - 1].type == "system":
        start -= 1
    return start


def _known_count(turn: Turn, copy: Sequence[BaseMessage]) -> int:
    """How many messages reach to the last one that the thread has, on any branch."""

    def reaching(known: Container[str | None]) -> int:
        return next((i for i in range(len(copy), 0, -1) if copy[i - 1].id in known), 0)

    count = reaching(turn.window.positions)
    if len(copy) > max(count, 1) and turn.thread.id:
        rest = [message.id for message in copy[count:] if message.id]
        return max(count, reaching(archive.stored_ids(turn.memory.db, turn.thread, rest)))
    return count


def _may_hold_forgotten(db: Database, thread: Thread, follows_head: bool) -> bool:
    forgotten = tombstones.of(db, "thread", thread.name).forgotten
    if thread.id:
        return erasures(db, thread) != thread.host_erasures or bool(forgotten and not follows_head)
    of_user = thread.user_id is not None and tombstones.of(db, "user", thread.user_id).forgotten
    return bool(forgotten or of_user or tombstones.erasures(db, ("thread", thread.name)))


def _reminders(turn: Turn, known: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The system messages that open the copy are sent even after they have left the window."""
    opening = takewhile(lambda message: message.type == "system", known)
    if not (left := [m for m in opening if m.id not in turn.window.positions]):
        return []
    rows = archive.read(turn.memory.db, turn.branch)
    stored = {row.text for row in takewhile(lambda row: row.fields["type"] == "system", rows)}
    return [inputs.as_reminder(message) for message in left if message.text in stored]


def _fingerprint(message: BaseMessage) -> int:
    return int.from_bytes(hashlib.sha256(str(message.id).encode()).digest()[:7])
