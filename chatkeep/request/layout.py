"""Where everything stands in a request. The next request keeps to it, and so only adds.

A layout is stored in the turn's report as numbers and references, never as text.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, NotRequired, TypedDict

from langchain_core.messages import BaseMessage, HumanMessage

from chatkeep.request.cuts import Cutter, Sized, call_line, steps_ref
from chatkeep.request.repair import Repairer
from chatkeep.request.window import ShownTurn, Step, total
from chatkeep.search.excerpt import Excerpt

PREAMBLE = 0  # The position of what stands in the system message.
_FEW_STEPS, _RECORD_TOKENS = 5, 120  # Steps that take less than this are as short as their record.

Passage = tuple[int, int, int]  # A message's address, a start and an end.


class Marks(NamedTuple):
    """How far the history has been cut. Most are positions, and apply to all that is before."""

    first: int = 0  # Turns are left out.
    cleared: int = 0  # Steps have stubs for their results.
    folded: int = 0  # Steps are only a line in their turn's record.
    unsigned: int = 0  # Steps have lost their thinking.
    oldest_limit: int = 0  # In tokens, if the oldest turn that is shown is shortened,
    newest_limit: int = 0  # and if the newest results are.


class Reference(NamedTuple):
    """An `Attachment` as it is stored. The report lists the facts and passages, in this order."""

    position: int
    day: str
    facts: int
    passages: int
    checksum: int


class Report(TypedDict):
    budget: int
    parts: dict[str, int]
    recent_messages: int
    facts_sent: int
    recalled: list[Passage]
    left_out: dict[str, int]
    facts: NotRequired[list[int]]  # Their ids.
    summary: NotRequired[int]  # Its checksum.
    compacted: NotRequired[bool]
    attached: NotRequired[list[Reference]]
    marks: NotRequired[Marks]  # Missing if the next request is to be laid out afresh.
    erasures: NotRequired[int]  # The scope's count of them. The references hold while it does.
    reported_tokens: NotRequired[int]
    cached_tokens: NotRequired[int]
    node: NotRequired[str]  # The agent's place in a parent graph.


NO_REPORT = Report(budget=0, parts={}, recent_messages=0, facts_sent=0, recalled=[], left_out={})


def references(report: Report) -> Iterator[tuple[Reference, list[int], list[Passage]]]:
    """Each attachment of a request, with the ids of its facts, and its passages."""
    facts, passages = iter(report.get("facts", ())), iter(report["recalled"])
    for reference in map(Reference._make, report.get("attached", ())):
        quoted = [(a, start, end) for a, start, end in islice(passages, reference.passages)]
        yield reference, list(islice(facts, reference.facts)), quoted


@dataclass(frozen=True)
class Attachment:
    """What was added in front of one turn, or to the system message."""

    day: str = ""
    fact_ids: Sequence[int] = ()
    excerpts: Sequence[Excerpt] = ()
    texts: Mapping[str, str] = field(default_factory=dict)  # By the report's name for the part.
    parts: Mapping[str, int] = field(default_factory=dict)  # Their tokens.

    @property
    def tokens(self) -> int:
        return sum(self.parts.values())

    def reference(self, position: int) -> Reference:
        checksum = zlib.crc32("".join(self.texts.values()).encode(errors="replace"))
        return Reference(position, self.day, len(self.fact_ids), len(self.excerpts), checksum)


@dataclass(frozen=True)
class Layout:
    marks: Marks = field(default_factory=Marks)
    attached: Mapping[int, Attachment] = field(default_factory=dict)  # By position.
    summary: Sized = field(default_factory=lambda: Sized([], 0))
    is_squeezed: bool = False  # Something was cut that the next request may have room for.

    def marked(self, **marks: int) -> "Layout":
        return replace(self, marks=self.marks._replace(**marks))

    def attaching(self, position: int, attachment: Attachment) -> "Layout":
        return replace(self, attached={**self.attached, position: attachment})


@dataclass(frozen=True)
class History:
    """The earlier turns and the one in progress, as any layout would show them."""

    past: list[ShownTurn]
    current: ShownTurn
    cutter: Cutter
    repairer: Repairer
    record_limit: int
    summarized: int  # The seq that the summary reaches.
    _shown: dict[Marks, list[tuple[int, Sized]]] = field(default_factory=dict)

    @property
    def newest_step(self) -> Step | None:
        """That of this turn or of the one before."""
        steps = self.current.steps or (self.past[-1].steps if self.past else [])
        return steps[-1] if steps else None

    def recent(self, marks: Marks) -> list[ShownTurn]:
        return [turn for turn in self.past if turn.position >= marks.first]

    def shown(self, marks: Marks) -> list[tuple[int, Sized]]:
        """Each turn by its position. The last is the one in progress."""
        if marks not in self._shown:
            turns = self.recent(marks)
            views = [(turn.position, self._view(turn, marks)) for turn in (*turns, self.current)]
            if turns and marks.oldest_limit:
                views[0] = turns[0].position, self._shortened(turns[0], marks)
            self._shown[marks] = views
        return self._shown[marks]

    def size(self, layout: Layout) -> int:
        """Of all but the prompt and the tools."""
        shown = dict(self.shown(layout.marks))
        attached = (a.tokens for at, a in layout.attached.items() if at in shown or at == PREAMBLE)
        in_turns = total(shown.values()) + self.gap(layout.marks).tokens
        return in_turns + sum(attached) + layout.summary.tokens

    def gap(self, marks: Marks) -> Sized:
        """A pointer to the turns that are neither shown nor in the summary."""
        if not self.cutter.can_read:
            return Sized([], 0)
        first, last = self.summarized + 1, [*self.recent(marks), self.current][0].position - 1
        note = f"[Messages {first}-{last} are left out{self.cutter.pointer(f'{first}-{last}')}.]"
        return self.cutter.sized([HumanMessage(note)] if first <= last else [])

    def _view(self, turn: ShownTurn, marks: Marks) -> Sized:
        if not turn.steps:
            return turn.said
        folded = turn.steps[: max(marks.folded - turn.position, 0)]
        if (
            len(folded) < _FEW_STEPS
            and sum(self._least(step, turn) for step in folded) < _RECORD_TOKENS
        ):
            folded = []
        parts, unfolded = list[Sized](), turn.position + len(folded)
        for part in turn.parts:
            if isinstance(part, Sized):
                parts.append(part)
            elif part.position >= unfolded:
                parts += self._step(part, turn.position, marks)
            elif part is folded[0]:
                if (key := (self.cutter, self.record_limit)) not in folded[-1].records:
                    folded[-1].records[key] = self._record(folded, turn.position)
                parts.append(folded[-1].records[key])
        return Sized([message for part in parts for message in part.messages], total(parts))

    def _least(self, step: Step, turn: ShownTurn) -> int:
        return step.call.tokens + step.stubs(self.cutter, turn.position).tokens

    def _step(self, step: Step, turn: int, marks: Marks) -> tuple[Sized, Sized]:
        is_unsigned = self.current.position <= step.position < marks.unsigned
        call = step.unsigned_call if is_unsigned else step.call
        if step.position < marks.cleared:
            return call, step.stubs(self.cutter, turn)
        if marks.newest_limit and step is self.newest_step:
            return call, self.cutter.fit(step.results.messages, marks.newest_limit, turn)
        return call, step.results

    def _record(self, steps: Sequence[Step], turn: int) -> Sized:
        """How often each tool was called, and the newest calls. It quotes no result."""
        counter, room = self.cutter.counter, self.record_limit
        calls = [call for step in steps for call in step.calls]
        counts = Counter(call["name"] for call in calls).most_common()
        tally = counter.clip(", ".join(f"{name} ({n})" for name, n in counts), max(room // 2, 20))
        pointer = self.cutter.pointer(steps_ref(turn, steps[0].results.messages[0]))
        lines: list[str] = []
        for line in map(call_line, reversed(calls)):
            if (room := room - counter.text(f"{line}\n")) < 0:
                break
            lines.insert(0, line)
        heading = f"[The assistant then made these tool calls, which are left out{pointer}: {tally}"
        listed = "\n".join([". The last were:", *lines]) if lines else ""
        return self.cutter.sized([HumanMessage(f"{heading}{listed}]")])

    def _shortened(self, turn: ShownTurn, marks: Marks) -> Sized:
        """Its attachments become placeholders, and its question and answer are cut if need be."""
        plain = replace(self.repairer, unseen=None)
        said = self.cutter.fit(plain.earlier(turn.said.messages), marks.oldest_limit, turn.position)
        shorter: dict[str | None, BaseMessage] = {m.id: m for m in said.messages if m.id}
        return self.cutter.sized([shorter.get(m.id, m) for m in self._view(turn, marks).messages])
