"""One request, within the budget.

What changes least comes first, so that providers' prompt caches keep hitting: the system message
with the summary and facts, then the recent turns, then the excerpts with the input.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from chatkeep.models.tokens import TokenCounter
from chatkeep.request import quoting
from chatkeep.request.assembly import assemble
from chatkeep.request.caching import with_markers
from chatkeep.request.prompt import Frame
from chatkeep.request.shares import Shares
from chatkeep.request.window import PastTurn, Presenter, total
from chatkeep.search.ranking import Excerpt
from chatkeep.storage.records import Fact, Thread
from chatkeep.storage.reports import checksum

_CALL_TOKENS = 100  # About what a tool call and a short result take.
_USUAL_STEPS = 10
_LONGEST_TOKEN = 8  # In characters, on average over any passage.


class Report(TypedDict):
    budget: int
    parts: dict[str, int]
    recent_messages: int
    facts_sent: int
    recalled: list[tuple[int, int, int]]  # Address, start and end.
    left_out: dict[str, int]
    facts: NotRequired[list[int]]  # Their ids.
    summary: NotRequired[int]  # Its checksum.
    reported_tokens: NotRequired[int]
    cached_tokens: NotRequired[int]
    node: NotRequired[str]  # The agent's place in a parent graph.


@dataclass(frozen=True)
class Recalled:
    facts: list[Fact] = field(default_factory=list)
    excerpts: list[Excerpt] = field(default_factory=list)  # The best first.
    query: Mapping[str, float] = field(default_factory=dict)
    settled: int = 0  # How many of the facts stood in the system message at the last summary.
    allowance: int = 0  # The most tokens that the excerpts may take.
    fact_ids: Mapping[Fact, int] = field(default_factory=dict)
    settling: tuple[int, int] | None = None  # The thread's `settled_at` and `settled_facts`.


@dataclass(frozen=True)
class Materials:
    """All that a request could hold."""

    presenter: Presenter
    thread: Thread
    frame: Frame
    past: list[PastTurn]
    current: list[BaseMessage]
    summary: str = ""
    recalled: Recalled = field(default_factory=Recalled)
    last_time: str | None = None  # Of the message before the current turn.
    length: int = 0  # How many stored messages come before the current turn.
    opening: Sequence[BaseMessage] = ()  # The thread's first system messages,
    latest: Sequence[BaseMessage] = ()  # and its last.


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
    presenter, frame, recalled = materials.presenter, materials.frame, materials.recalled
    counter = presenter.counter
    opening, latest = _instructions(materials, shares.total // 2)
    prompt = counter.messages([*frame.before, *opening, *latest]) + (frame.chain_tokens or 0)
    tool_tokens = counter.text(frame.tools)
    room = shares.total - shares.tool_loop - slack - prompt - tool_tokens
    # Large tool results leave a quarter of the room to the conversation that they belong to.
    reserve = min(room // 4, total(materials.past) + counter.text(materials.summary))
    current = presenter.current(frame.worded(materials.current), room - reserve)
    current = presenter.after_gap(current, materials.last_time, presenter.clock.now.isoformat())
    room -= (input_tokens := counter.messages(current))
    today = _today(presenter, room)
    room -= _size(today, counter)
    prompt += _size(today, counter)
    parts = {"prompt": prompt, "tools": tool_tokens}

    settled, relevant = _facts(recalled, counter, min(room, shares.facts))
    facts, more_facts = quoting.fact_list(settled), quoting.fact_list(relevant)
    room -= (fact_tokens := _size(facts, counter) + _size(more_facts, counter))
    summary = _summary(materials.summary, counter, min(room, shares.summary))
    room -= (summary_tokens := _size(summary, counter))
    recent, excerpts, quotation = _history(materials, room, min(shares.recall, recalled.allowance))
    parts |= {"summary": summary_tokens, "facts": fact_tokens, "recent": total(recent)}
    parts |= {"recalled": _size(quotation, counter), "input": input_tokens}

    for part, context in (("prompt", frame.context_before), ("input", frame.context_after)):
        if tokens := context and min(counter.text(context), parts[part]):
            parts[part] -= tokens
            parts["context"] = parts.get("context", 0) + tokens

    shown = [*opening, *(message for turn in recent for message in turn.shown), *latest]
    stable, changing = [t for t in (summary, facts) if t], [t for t in (more_facts, quotation) if t]
    if frame.chain_tokens is None:
        kind = HumanMessage if frame.system_is_foreign else SystemMessage
        system = [*frame.before, *(kind(text) for text in (today, *stable) if text)]
        messages = assemble([*system, *shown, *map(HumanMessage, changing), *current])
        outside = tool_tokens
        messages = with_markers(
            messages, presenter.repairer.provider, frame.tools, prompt + tool_tokens
        )
    else:
        # A second system message would be refused, and the input is not ours to change.
        messages = assemble([*_aside([today, *stable]), *shown, *_aside(changing)], answered=True)
        outside = prompt + input_tokens
    stored = sum(len(turn.stored) for turn in recent)
    report = Report(
        budget=shares.total,
        parts=parts,
        recent_messages=stored,
        facts_sent=len(settled) + len(relevant),
        recalled=[(excerpt.source.address, excerpt.start, excerpt.end) for excerpt in excerpts],
        left_out={
            "messages": max(0, materials.length - stored),
            "facts": len(recalled.facts) - len(settled) - len(relevant),
            "excerpts": _count_missing(recalled.excerpts, excerpts),
        },
    )
    if settled or relevant:
        report["facts"] = [recalled.fact_ids[fact] for fact in (*settled, *relevant)]
    if summary:
        report["summary"] = checksum(materials.summary)
    request = Request(messages, report)
    clearly_fits = request.tokens + 50 < shares.total * 0.9
    return request, 0 if clearly_fits else outside + counter.messages(messages) - shares.total


def extended(request: Request, step: list[BaseMessage], presenter: Presenter, done: int) -> Request:
    """The request with one more step of a tool loop, after `done` of them.

    A model signs its thinking together with all that came before it, so nothing earlier may change.
    A result is therefore cut only now, to leave room for the steps that may follow.
    """
    budget = request.report["budget"]
    for_calls = min(budget // 6, _CALL_TOKENS * max(_USUAL_STEPS - done, 1))
    free = max(budget - request.tokens - for_calls, 0)
    shown = presenter.current(step, free * 2 // 3 + for_calls // max(_USUAL_STEPS - done, 1))
    parts = request.report["parts"].copy()
    parts["input"] += presenter.counter.messages(shown)
    return Request([*request.messages, *shown], request.report | {"parts": parts})


def _instructions(materials: Materials, room: int) -> list[list[BaseMessage]]:
    """The stored system messages that stay in force, unless this request has them anyway."""
    counter, sent = materials.presenter.counter, (*materials.frame.before, *materials.current)
    said = {message.text for message in sent if message.type == "system"}
    groups: list[list[BaseMessage]] = [[], []]
    for group, messages in zip(groups, (materials.opening, materials.latest), strict=True):
        for message in messages:
            if message.text not in said and (text := counter.clip(message.text, room).strip()):
                group.append(SystemMessage(text))
                room -= counter.message(group[-1])
    return groups


def _size(text: str, counter: TokenCounter) -> int:
    return counter.text(f"{text}\n\n") if text else 0


def _today(presenter: Presenter, room: int) -> str:
    line = f"Today is {presenter.clock.today:%A %Y-%m-%d}."
    return line if presenter.shows_time and _size(line, presenter.counter) <= room else ""


def _aside(texts: Sequence[str]) -> list[BaseMessage]:
    text = "\n\n".join(filter(None, texts))
    return [HumanMessage(text), AIMessage("OK.")] if text else []


def _count_missing(found: Sequence[Excerpt], chosen: Sequence[Excerpt]) -> int:
    sent: dict[int, list[range]] = {}
    for excerpt in chosen:
        sent.setdefault(excerpt.source.address, []).append(range(excerpt.start, excerpt.end))
    return sum(not any(e.start in span for span in sent.get(e.source.address, ())) for e in found)


def _summary(summary: str, counter: TokenCounter, room: int) -> str:
    whole = f"{quoting.SUMMARY_HEADING}\n{summary}"
    if summary and _size(whole, counter) > room:
        summary = counter.clip(
            summary, room - _size(quoting.SUMMARY_HEADING, counter), keep_end=True
        )
    return f"{quoting.SUMMARY_HEADING}\n{summary}" if summary else ""


def _facts(recalled: Recalled, counter: TokenCounter, room: int) -> tuple[list[Fact], list[Fact]]:
    """The facts for the system message, and those that go with the input.

    If not all fit, they are the longest-standing, and those that bear on the input or are new.
    """
    old, new = recalled.facts[: recalled.settled], recalled.facts[recalled.settled :]
    # How many are settled must not depend on the new ones, or the system message would change.
    fits = _size(quoting.fact_list(old), counter) <= room * 3 // 4
    settled = old if fits else _first_that_fit(old, counter, room // 2)
    room -= _size(quoting.fact_list(settled), counter)
    if fits and _size(quoting.fact_list(new), counter) <= room:
        return settled, new

    def relevance(fact: Fact) -> float:
        text = f"{fact.key} {fact.value} {fact.quote}".casefold()
        # A stem can end in a letter that the word lacks, as "citi" does.
        return sum(w for term, w in recalled.query.items() if (term.rstrip("i") or term) in text)

    scored = [(relevance(fact), fact) for fact in recalled.facts[len(settled) :][::-1]]
    by_relevance = sorted(scored, key=lambda pair: -pair[0])
    return settled, _first_that_fit([fact for _, fact in by_relevance], counter, room)


def _first_that_fit(facts: Sequence[Fact], counter: TokenCounter, room: int) -> list[Fact]:
    room -= _size(quoting.FACTS_HEADING, counter)
    for count, fact in enumerate(facts):
        room -= counter.text(f"{quoting.fact_line(fact)}\n")
        if room < 0:
            return list(facts[:count])
    return list(facts)


def _history(
    materials: Materials, room: int, recall: int
) -> tuple[list[PastTurn], list[Excerpt], str]:
    """Share the room between the newest turns and excerpts from before them, which it quotes."""
    presenter, past = materials.presenter, materials.past
    if not materials.recalled.excerpts:
        return presenter.newest_that_fit(past, room), [], ""
    allowance = min(recall, room - total(presenter.newest_that_fit(past[-2:], room)))
    recent = presenter.newest_that_fit(past, room - allowance)

    def quoted(excerpts: Sequence[Excerpt]) -> str:
        return quoting.quotation(excerpts, presenter.clock.today) if excerpts else ""

    excerpts: list[Excerpt] = []
    # Room that excerpts leave goes to more turns, which in turn make some excerpts needless.
    for _ in range(2):
        allowance = min(allowance, room - total(recent))
        excerpts = _excerpts(materials, recent, allowance)
        quotation = quoted(excerpts)
        longer = presenter.newest_that_fit(past, room - _size(quotation, presenter.counter))
        if len(longer) <= len(recent):
            return recent, excerpts, quotation
        recent = longer
    shown = _addresses(materials.thread, recent)
    excerpts = [e for e in excerpts if not (e.source.address in shown and _is_whole(e, recent))]
    return recent, excerpts, quoted(excerpts)


def _addresses(thread: Thread, recent: Sequence[PastTurn]) -> range:
    return range(thread.address(recent[0].first), thread.span[1]) if recent else range(0)


def _is_whole(excerpt: Excerpt, recent: Sequence[PastTurn]) -> bool:
    """For an excerpt from these turns. A tool's result may stand in them only in part."""
    return excerpt.source.fields["type"] != "tool" or any(
        excerpt.text in message.text for turn in recent for message in turn.shown
    )


def _excerpts(materials: Materials, recent: Sequence[PastTurn], room: int) -> list[Excerpt]:
    counter = materials.presenter.counter
    room -= _size(quoting.quotation([], materials.presenter.clock.today), counter)
    chosen: list[Excerpt] = []
    days, texts, shown = set(), set(), _addresses(materials.thread, recent)
    for excerpt in materials.recalled.excerpts:
        if chosen and excerpt.end - excerpt.start > room * _LONGEST_TOKEN:
            continue
        is_shown = excerpt.source.address in shown and _is_whole(excerpt, recent)
        if is_shown or excerpt.text in texts:
            continue
        day = quoting.sitting(excerpt)
        heading = "" if day in days else f"{quoting.heading(excerpt, 1)}\n"
        size = counter.text(f"{heading}{quoting.excerpt_line(excerpt)}\n")
        if size > room and not chosen:  # On a very small budget, part of the best beats nothing.
            excerpt = _narrowed(excerpt, materials.recalled.query, room / size)
            size = counter.text(f"{heading}{quoting.excerpt_line(excerpt)}\n")
        if size <= room and excerpt.text.strip():
            room -= size
            chosen.append(excerpt)
            days.add(day)
            texts.add(excerpt.text)
    return quoting.in_order(chosen)


def _narrowed(excerpt: Excerpt, query: Mapping[str, float], fraction: float) -> Excerpt:
    length = max(0, int(len(excerpt.text) * (fraction - 0.15)))
    text = excerpt.text.lower()
    start = max(
        range(0, len(text) - length + 1, 10),
        key=lambda start: sum(
            weight
            for term, weight in query.items()
            if term in text[start + length // 8 : start + length // 2]
        ),
    )
    return excerpt._replace(start=excerpt.start + start, end=excerpt.start + start + length)
