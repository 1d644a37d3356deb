"""One request, within the budget.

Between compactions each request is the one before with more added, so that providers' prompt
caches keep hitting and signed thinking stays valid.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from chatkeep.models.tokens import MESSAGE_TOKENS
from chatkeep.request.assembly import assemble
from chatkeep.request.attachments import Attacher, Recalled, missing
from chatkeep.request.cuts import Cutter
from chatkeep.request.layout import PREAMBLE, Attachment, History, Layout, Marks, Report
from chatkeep.request.planning import Planner
from chatkeep.request.prompt import Frame
from chatkeep.request.shares import Shares
from chatkeep.request.window import Presenter, ShownTurn
from chatkeep.storage.records import Thread
from chatkeep.storage.reports import checksum


@dataclass(frozen=True)
class Materials:
    """All that a request could hold."""

    presenter: Presenter
    thread: Thread
    frame: Frame
    past: list[ShownTurn]
    current: ShownTurn
    summary: str
    summarized: int
    recalled: Recalled
    length: int  # How many stored messages come before the current turn.
    opening: Sequence[BaseMessage]  # The thread's first system messages,
    latest: Sequence[BaseMessage]  # and its last.
    is_first: bool = True  # It is the turn's first request.
    unsigned: int = 0  # The steps before this position are to lose their thinking.


@dataclass(frozen=True)
class Request:
    messages: list[BaseMessage]
    report: Report

    @property
    def tokens(self) -> int:
        return sum(self.report["parts"].values())

    @property
    def history_tokens(self) -> int:
        """The part that could be left out."""
        return sum(self.report["parts"][p] for p in ("summary", "facts", "recent", "recalled"))


def build(materials: Materials, shares: Shares) -> Request:
    """Parts are counted apart, and joining them can add a little, so the whole is checked."""
    slack = 0
    while True:
        request, excess = _attempt(materials, shares, slack)
        if excess <= 0 or slack >= shares.total:
            return request
        slack += max(excess, slack)


def _attempt(materials: Materials, shares: Shares, slack: int) -> tuple[Request, int]:
    presenter, frame, counter = materials.presenter, materials.frame, materials.presenter.counter
    prompt = counter.messages(frame.before) + (frame.chain_tokens or 0)
    tools = counter.text(frame.tools)
    left = shares.total - prompt - tools - materials.current.said.tokens - MESSAGE_TOKENS
    opening, latest = _instructions(materials, min(shares.total // 2, left - slack))
    prompt += counter.messages([*opening, *latest])
    history = History(
        materials.past,
        materials.current,
        Cutter(counter, frame.can_read),
        presenter.repairer,
        shares.record,
        materials.summarized,
    )
    planner = Planner(
        history,
        Attacher(materials.recalled, counter, frame.can_read),
        materials.thread,
        shares,
        shares.total - slack - prompt - tools,
        materials.summary,
        str(presenter.clock.today),
        presenter.shows_time,
        materials.is_first,
    )
    marks = _standing_marks(materials, shares)
    extended = planner.extended(marks) if marks else None
    layout = extended or planner.compacted(materials.unsigned)
    report = _report(materials, history, layout, shares, {"prompt": prompt, "tools": tools})
    if materials.recalled.last_report and not extended:
        report["compacted"] = True
    request = Request(_messages(frame, history, layout, opening, latest), report)
    if request.tokens + 50 < shares.total * 0.9:
        return request, 0
    outside = tools if frame.chain_tokens is None else prompt + materials.current.tokens
    return request, outside + counter.messages(request.messages) - shares.total


def _standing_marks(materials: Materials, shares: Shares) -> Marks | None:
    """The last request's, unless its start is lost anyway."""
    report, summary = materials.recalled.last_report, materials.summary
    if not (report and "marks" in report) or report["budget"] != shares.total:
        return None
    if report.get("summary", 0) != (checksum(summary) if summary else 0):
        return None
    marks = Marks._make(report["marks"])._replace(unsigned=materials.unsigned)
    turns = materials.past or [materials.current]
    return marks if turns[0].position <= marks.first <= turns[-1].position else None


def _messages(
    frame: Frame,
    history: History,
    layout: Layout,
    opening: list[BaseMessage],
    latest: list[BaseMessage],
) -> list[BaseMessage]:
    # A chain would refuse a second system message, and its input is not ours to change.
    is_chain = frame.chain_tokens is not None

    def added(texts: Sequence[str]) -> list[BaseMessage]:
        if is_chain and texts:
            return [HumanMessage("\n\n".join(texts)), AIMessage("OK.")]
        return [HumanMessage(text) for text in texts]

    def attached(position: int) -> list[BaseMessage]:
        return (
            added([*layout.attached[position].texts.values()])
            if position in layout.attached
            else []
        )

    preamble = layout.attached.get(PREAMBLE, Attachment()).texts
    summary = [message.text for message in layout.summary.messages]
    notes = list(filter(None, (preamble.get("prompt"), *summary, preamble.get("facts"))))
    *past, (here, current) = history.shown(layout.marks)
    earlier = [m for position, turn in past for m in (*attached(position), *turn.messages)]
    body = [*opening, *history.gap(layout.marks).messages, *earlier, *latest, *attached(here)]
    if is_chain:
        return assemble([*added(notes), *body], answered=True)
    kind = HumanMessage if frame.system_is_foreign else SystemMessage
    return assemble([*frame.before, *map(kind, notes), *body, *current.messages])


def _report(
    materials: Materials, history: History, layout: Layout, shares: Shares, fixed: dict[str, int]
) -> Report:
    frame, recalled, shown = materials.frame, materials.recalled, dict(history.shown(layout.marks))
    attached = {
        position: attachment
        for position, attachment in sorted(layout.attached.items())
        if attachment.texts and (position in shown or position == PREAMBLE)
    }
    sent = shown.pop(history.current.position).tokens
    recent = sum(turn.tokens for turn in shown.values()) + history.gap(layout.marks).tokens
    parts = Counter(fixed | {"summary": layout.summary.tokens, "facts": 0, "recent": recent})
    parts.update(recalled=0, input=sent)
    for attachment in attached.values():
        parts.update(attachment.parts)
    for part, context in (("prompt", frame.context_before), ("input", frame.context_after)):
        if tokens := context and min(history.cutter.counter.text(context), parts[part]):
            parts.update({part: -tokens, "context": tokens})

    turns = history.recent(layout.marks)
    stored = sum(len(turn.stored) for turn in turns)
    facts = [number for attachment in attached.values() for number in attachment.fact_ids]
    excerpts = [excerpt for attachment in attached.values() for excerpt in attachment.excerpts]
    report = Report(
        budget=shares.total,
        parts=dict(parts),
        recent_messages=stored,
        facts_sent=len(facts),
        recalled=[(excerpt.source.address, excerpt.start, excerpt.end) for excerpt in excerpts],
        left_out={
            "messages": max(0, materials.length - stored),
            "facts": len(recalled.facts) - len(facts),
            "excerpts": len(missing(recalled.excerpts, excerpts)),
        },
        attached=[attachment.reference(position) for position, attachment in attached.items()],
        erasures=materials.thread.erasures,
    )
    if not layout.is_squeezed:
        report["marks"] = layout.marks._replace(first=[*turns, history.current][0].position)
    if facts:
        report["facts"] = facts
    if layout.summary.messages:
        report["summary"] = checksum(materials.summary)
    return report


def _instructions(materials: Materials, room: int) -> list[list[BaseMessage]]:
    """The stored system messages that stay in force, unless this request has them anyway."""
    counter = materials.presenter.counter
    sent = *materials.frame.before, *materials.current.said.messages
    said = {message.text for message in sent if message.type == "system"}
    groups: list[list[BaseMessage]] = [[], []]
    for group, messages in zip(groups, (materials.opening, materials.latest), strict=True):
        for message in messages:
            if message.text not in said and (text := counter.clip(message.text, room).strip()):
                group.append(SystemMessage(text))
                room -= counter.message(group[-1])
    return groups
