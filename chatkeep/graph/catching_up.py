"""Summarising and extracting a whole thread, outside any turn."""

from typing import cast

from chatkeep.errors import ModelError
from chatkeep.memory import facts
from chatkeep.nodes.agent import Agent
from chatkeep.nodes.extract import learn, unread
from chatkeep.nodes.state import THROUGH_THIS_TURN
from chatkeep.nodes.summarize import fold
from chatkeep.nodes.turn import Turn
from chatkeep.steps import run
from chatkeep.storage import archive, threads
from chatkeep.storage.records import Notes, Thread, blank_notes


def summarize_thread(agent: Agent, thread_id: str) -> None:
    """In rounds that are each saved, so that turns get in between and a failure loses little."""
    first = True
    while True:
        with agent.memory.holding(thread_id) as thread:
            if first and thread.notes["skipped"]:
                thread.notes = blank_notes()
            first = False
            if min(thread.notes["summarized"], thread.notes["extracted"]) >= thread.head:
                return
            _round(agent, thread)


def _round(agent: Agent, thread: Thread) -> None:
    db, turn = agent.memory.db, Turn(agent, archive.live(thread))
    notes = dict(thread.notes)
    if thread.notes["summarized"] < thread.head:
        run(fold(turn, notes, thread.head, {}))
    statements, end = unread(turn, thread.notes["extracted"])
    learned, remaining = run(learn(turn, statements, facts.current(db, turn.branch), {}))
    if remaining:
        end = (remaining[0].seq or 1) - 1
    notes["extracted"] = thread.head if end == THROUGH_THIS_TURN else end
    if notes == thread.notes:
        raise ModelError(f"Extracting the facts of thread {thread.name!r} failed. Try again.")
    with db.transaction():
        threads.claim(db, thread)
        sources = archive.load(db, [thread.address(found["seq"] or 0) for found in learned])
        for found in learned:
            facts.save(db, thread, found, sources[thread.address(found["seq"] or 0)], False)
        thread.notes, thread.appended = cast(Notes, notes), 0
        threads.outdate_checkpoint(thread)
        threads.save(db, thread)
