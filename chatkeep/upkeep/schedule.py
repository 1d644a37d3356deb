"""Deciding which upkeep a thread is due, and recording that in its row."""

from typing import TYPE_CHECKING

from chatkeep.request.builder import Report
from chatkeep.request.window import PastTurn
from chatkeep.search import index
from chatkeep.storage import threads
from chatkeep.upkeep.jobs import Job, Kind
from chatkeep.upkeep.summaries import summary_target

if TYPE_CHECKING:
    from chatkeep.turn.turn import Turn


def jobs_due(turn: "Turn", past: list[PastTurn], before: int, report: Report | None) -> list[Job]:
    """`past` are the window's turns, and `before` is the seq that precedes them."""
    thread, settings = turn.thread, turn.settings
    kinds: list[Kind] = ["embed"] if turn.memory.vectors else []
    if any(index.is_long(message.text) for last in past[-2:] for message in last.stored):
        kinds.append("index")
    if settings.memory_model and thread.head:
        target = summary_target(thread, past, before, turn.shares, report)
        # A user's other threads need new facts now. A lone thread needs them only once its
        # messages start to leave the window.
        learns = settings.facts is not False
        if target or (learns and thread.user_id is not None):
            threads.mark_due(turn.memory.db, thread, summary=target, facts=thread.head * learns)
        if learns and thread.facts_due:
            kinds.append("extract")
        if thread.summary_due > thread.notes["summarized"]:
            kinds.append("summarize")
    return [Job(kind, thread.name, thread.scope, settings) for kind in kinds]
