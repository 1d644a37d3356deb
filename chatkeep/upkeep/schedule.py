"""Deciding which upkeep a thread is due, and recording that in its row."""

from typing import cast

from langchain_core.messages import BaseMessage

from chatkeep.memory.settings import Settings
from chatkeep.models.tokens import counted_text
from chatkeep.request.layout import Report
from chatkeep.request.window import ShownTurn
from chatkeep.search import index
from chatkeep.storage import reports, threads
from chatkeep.storage.database import Database
from chatkeep.storage.records import Thread
from chatkeep.upkeep.jobs import Job, Kind
from chatkeep.upkeep.summaries import summary_target


def jobs_due(
    db: Database,
    settings: Settings,
    thread: Thread,
    past: list[ShownTurn],
    before: int,
    report: Report | None = None,
) -> list[Job]:
    """`past` are the window's turns, and `before` is the seq that precedes them."""
    kinds = _for_search(settings, [message for turn in past[-2:] for message in turn.stored])
    if settings.memory_model and thread.head:
        report = report or cast(Report | None, reports.latest(db, thread))  # For the prompt's size.
        target = summary_target(thread, past, before, settings.shares(thread.name), report)
        # A user's other threads need new facts now. A lone thread needs them only once its
        # messages start to leave the window.
        learns = settings.facts is not False
        if target or (learns and thread.user_id is not None):
            threads.mark_due(db, thread, summary=target, facts=thread.head * learns)
        if learns and thread.facts_due:
            kinds.append("extract")
        if thread.summary_due > thread.notes["summarized"]:
            kinds.append("summarize")
    return [Job(kind, thread.name, thread.scope, settings) for kind in kinds]


def to_be_searchable(settings: Settings, thread: Thread, added: list[BaseMessage]) -> list[Job]:
    """No turn may follow an append, so these are done before it returns."""
    kinds = _for_search(settings, added)
    return [Job(kind, thread.name, thread.scope, settings, awaited=len(added)) for kind in kinds]


def _for_search(settings: Settings, added: list[BaseMessage]) -> list[Kind]:
    kinds: list[Kind] = ["embed"] if settings.embeddings else []
    return (
        [*kinds, "index"]
        if any(index.is_long(counted_text(message)) for message in added)
        else kinds
    )
