"""Telling a turn's new messages from a client's copy of the conversation so far.

Many chat clients send their whole history with every message, with or without ids.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from uuid import uuid4

from langchain_core.messages import BaseMessage

from chatkeep.messages import identified, readable, role_of
from chatkeep.storage import archive, tombstones
from chatkeep.storage.database import Database
from chatkeep.storage.records import Branch, Stored, Window

_REMINDER = "ck-reminder-"

Exchange = tuple[str, str]  # What the user said, and the final reply to it.


def without_copy(
    db: Database, branch: Branch, window: Window, messages: list[BaseMessage]
) -> list[BaseMessage]:
    """The messages that change the thread: edits of stored ones, then new ones, with ids."""
    said = max((i for i, m in enumerate(messages) if role_of(m) == "user"), default=len(messages))
    earlier = messages[: min(said, len(messages) - 1)]
    if not (messages and earlier):
        return identified(messages, window.positions)
    stored = {message.id: message for message in window.messages}
    edits = [m for m in earlier if m.id in stored and m.content != stored[m.id].content]
    known = _known_ids(db, branch, window, earlier)
    # An unknown message before a known one was edited out or forgotten, and stays so.
    copied = max((i + 1 for i, message in enumerate(earlier) if message.id in known), default=0)
    copied += _copied_by_text(db, branch, window, earlier[copied:])
    instructions = {message.text for message in window.messages if message.type == "system"}
    fresh = [
        m
        for m in messages[:copied]
        if m.type == "system" and m.id not in known and m.text not in instructions
    ]
    if fresh and window.before:
        opening = takewhile(lambda row: row.fields["type"] == "system", archive.read(db, branch))
        first = {row.text for row in opening}
        fresh = [as_reminder(m) if m.text in first else m for m in fresh]
    return [*edits, *identified([*fresh, *messages[copied:]], stored)]


def as_reminder(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"id": f"{_REMINDER}{message.id or uuid4().hex}"})


def is_reminder(message: BaseMessage) -> bool:
    """A stored message that is sent again, such as a system prompt that has left the window."""
    return str(message.id).startswith(_REMINDER)


def _known_ids(
    db: Database, branch: Branch, window: Window, earlier: Sequence[BaseMessage]
) -> set[str]:
    given = [message.id for message in earlier if message.id]
    known = {uid for uid in given if uid in window.positions}
    outside = [uid for uid in given if uid not in known]
    if outside and (known or not window.messages):
        known |= archive.stored_ids(db, branch.thread, outside, live_only=True)
    return known


def _copied_by_text(
    db: Database, branch: Branch, window: Window, earlier: Sequence[BaseMessage]
) -> int:
    """How many messages reach to the end of the last exchange that the thread has, or had."""
    sent = list(_exchanges(map(_spoken, earlier)))
    if not sent:
        return 0
    known = {exchange for _, exchange in _exchanges(map(_spoken, window.messages))}
    forgotten: set[int] = set()
    if sent[-1][1] not in known:
        name = branch.thread.name
        forgotten = tombstones.fingerprints(db, name)
        if not forgotten and tombstones.of(db, "thread", name).forgotten:
            return sent[-1][0]  # Nothing tells what was forgotten, so any of it could be.
        if window.before:
            known |= set(exchanges_in(archive.read(db, branch)))
    ends = (
        end for end, said in sent if said in known or tombstones.fingerprint(*said) in forgotten
    )
    return max(ends, default=0)


def exchanges_in(rows: Iterable[Stored]) -> Iterator[Exchange]:
    for _, turn in groupby(rows, lambda row: row.turn):
        yield from (exchange for _, exchange in _exchanges(_spoken(r.message()) for r in turn))


def _spoken(message: BaseMessage) -> tuple[str, str]:
    return role_of(message), " ".join(readable(message.content).split())


def _exchanges(spoken: Iterable[tuple[str, str]]) -> Iterator[tuple[int, Exchange]]:
    """Each user message that was answered, with the index just after the reply."""
    said: str | None = None
    answered: tuple[int, Exchange] | None = None
    for index, (role, text) in enumerate(spoken):
        if role == "user":
            if answered:
                yield answered
            said, answered = text, None
        elif role == "assistant" and said is not None:
            answered = index + 1, (said, text)
    if answered:
        yield answered
