"""Turns as the model would get them whole, with their sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile
from typing import TypeAlias

from langchain_core.messages import BaseMessage, HumanMessage, ToolCall

from chatkeep.models.tokens import TokenCounter
from chatkeep.request.clock import Clock
from chatkeep.request.cuts import Cutter, Sized
from chatkeep.request.repair import Repairer, split_turns, tool_calls, without_thinking
from chatkeep.storage.records import Window

MessageFilter: TypeAlias = Callable[[list[BaseMessage]], list[BaseMessage]]


@dataclass
class Step:
    """A reply that calls tools, and their results. Its shorter forms are made when first needed."""

    position: int  # Its turn's, plus the number of steps before it.
    call: Sized
    results: Sized
    counter: TokenCounter
    records: dict[object, Sized] = field(default_factory=dict)  # Of the steps up to this one.
    _stubs: dict[Cutter, Sized] = field(default_factory=dict)

    @cached_property
    def calls(self) -> list[ToolCall]:
        return tool_calls(self.call.messages[0])

    @cached_property
    def unsigned_call(self) -> Sized:
        messages = list(map(without_thinking, self.call.messages))
        return Sized(messages, self.counter.messages(messages))

    def stubs(self, cutter: Cutter, turn: int) -> Sized:
        if cutter not in self._stubs:
            self._stubs[cutter] = cutter.sized(
                [cutter.stub(m, turn) for m in self.results.messages]
            )
        return self._stubs[cutter]


@dataclass(slots=True)
class ShownTurn:
    stored: list[BaseMessage]
    parts: list[Sized | Step]
    # One more than the seq that it follows. Unlike its own seqs, that is known before it is stored.
    position: int
    first: int = 0  # The seqs of its first and last messages.
    last: int = 0
    steps: list[Step] = field(init=False)
    said: Sized = field(init=False)  # All but the steps.
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.steps = [part for part in self.parts if isinstance(part, Step)]
        said = [part for part in self.parts if isinstance(part, Sized)]
        self.said = Sized([m for part in said for m in part.messages], total(said))
        self.tokens = self.said.tokens + sum(s.call.tokens + s.results.tokens for s in self.steps)

    def weight(self, budget: int) -> int:
        """What it counts for in the window. A big turn is shortened, so it pushes out less."""
        if self.tokens <= budget // 4:
            return self.tokens
        in_steps = min(self.tokens - self.said.tokens, budget // 4)
        return min(self.said.tokens + in_steps, budget * 3 // 4)


@dataclass(frozen=True)
class Presenter:
    counter: TokenCounter
    repairer: Repairer
    clock: Clock
    shows_time: bool = False
    message_filter: MessageFilter | None = None

    def past(self, window: Window, known: Sequence[ShownTurn] = ()) -> list[ShownTurn]:
        """`known` are the window's first turns, if they have been measured already."""
        turns, visible = list(known), None
        messages = window.messages[sum(len(turn.stored) for turn in turns) :]
        if self.message_filter:
            visible = {message.id: message for message in self.message_filter(list(messages))}
        for stored in split_turns(messages):
            before = turns[-1].last if turns else window.before
            allowed = (
                stored if visible is None else [visible[m.id] for m in stored if m.id in visible]
            )
            if not before:  # Those that open the thread stand beside the prompt.
                allowed = list(dropwhile(lambda message: message.type == "system", allowed))
            first, last = (window.positions.get(str(stored[end].id), 0) for end in (0, -1))
            shown = self.repairer.earlier(allowed)
            shown = self.after_gap(shown, window.times.get(before), window.times.get(first))
            turns.append(ShownTurn(stored, self._parts(shown, before + 1), before + 1, first, last))
        return turns

    def current(
        self, given: list[BaseMessage], worded: list[BaseMessage], after: int, time: str | None
    ) -> ShownTurn:
        """The turn in progress. It follows the seq `after`, which was stored at that `time`."""
        shown = self.after_gap(self.repairer.current(worded), time, self.clock.now.isoformat())
        return ShownTurn(given, self._parts(shown, after + 1), after + 1)

    def continued(self, turn: ShownTurn, added: list[BaseMessage]) -> ShownTurn:
        """With more steps, so that a long tool loop measures each of them once."""
        parts = self._parts(self.repairer.current(added), turn.position + len(turn.steps))
        return replace(turn, stored=[*turn.stored, *added], parts=[*turn.parts, *parts])

    def _parts(self, shown: list[BaseMessage], position: int) -> list[Sized | Step]:
        groups: list[list[BaseMessage]] = []
        for message in shown:
            if message.type != "tool" or not groups:
                groups.append([])
            groups[-1].append(message)
        parts: list[Sized | Step] = []
        for first, *results in groups:
            part = Sized([first], self.counter.message(first))
            if results and tool_calls(first):
                answers = Sized(results, self.counter.messages(results))
                parts.append(Step(position, part, answers, self.counter))
                position += 1
            else:
                parts.append(part)
        return parts

    @property
    def manner(self) -> object:
        """Equal for calls of `past` that show a turn alike. A filter may change its mind."""
        same = self.counter, self.repairer, self.clock.zone, self.shows_time
        return object() if self.message_filter else same

    def after_gap(
        self, turn: list[BaseMessage], earlier: str | None, time: str | None
    ) -> list[BaseMessage]:
        note = (
            self.clock.gap(earlier, time) if self.shows_time and earlier and time and turn else None
        )
        return [HumanMessage(note), *turn] if note else turn


def total(parts: Iterable[Sized | ShownTurn]) -> int:
    return sum(part.tokens for part in parts)


def overflow(turns: Sequence[ShownTurn], limit: int, budget: int) -> int:
    """How many of the oldest turns must go for the weight of the rest to be within the limit."""
    for count in range(len(turns), 0, -1):
        limit -= turns[count - 1].weight(budget)
        if limit < 0:
            return count
    return 0
