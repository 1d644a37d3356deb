"""Making room, in a turn or between turns. What is cheapest to get back goes first.

A compaction costs the provider's cache, so it frees much more than is needed at the moment.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from chatkeep.request.layout import PREAMBLE, History, Layout, Marks

# Shares of the room that the prompt, the notes and the essentials leave.
_CROWDED = 3 / 4  # A request that is fuller than this would soon need another compaction.
_ROOMY = 1 / 2
_RECENT_RESULTS = 1 / 10
_MANY_STEPS = 1 / 8  # Once their stubs take this much, three quarters of them go,
_FEW_TOKENS = 1200  # but on a small budget they may take these.
_WORTH_SHORTENING = 1 / 8
_GIST = 150  # Tokens. Of the turn before last, even so few are worth keeping.


def essentials(history: History, room: int, unsigned: int, recall: int) -> Marks:
    """Only the task, the newest results, the previous question and answer, and the records.

    Those that cannot all be whole are cut, so as to leave a quarter of the room to the rest. If it
    is the previous turn that is cut, more is left for `recall`, which may find the missing part.
    """
    previous, newest = history.past[-1] if history.past else None, history.newest_step
    end = newest.position if newest else history.current.position
    marks = Marks((previous or history.current).position, end, end, unsigned)
    said, results = previous.said.tokens if previous else 0, newest.results.tokens if newest else 0
    room -= history.size(Layout(marks)) - said - results
    if said + results <= room:
        return marks
    if history.current.steps:
        for_said = said if said <= room // 2 else min(said, max(room // 4, room * 3 // 4 - results))
        for_results = results if results <= room - for_said else room * 3 // 4 - for_said
    else:
        for_results = min(results, room // 4, room - said if said <= room else room)
        free = room - for_results
        for_said = said if said <= free else min(max(free - recall, free // 3), free * 3 // 4)
    marks = marks._replace(
        oldest_limit=max(for_said, 1) * (for_said < said),
        newest_limit=max(for_results, 1) * (for_results < results),
    )
    return marks if not said or for_said >= min(said, 30) else _without_past(history, marks)


def _without_past(history: History, marks: Marks) -> Marks:
    return marks._replace(first=history.current.position, oldest_limit=0)


def has_room_to_spare(history: History, layout: Layout, limit: int) -> bool:
    """Whether the turns that were left out for some passing need could well come back."""
    if not history.past or history.past[0].position >= layout.marks.first:
        return False
    return history.size(layout.marked(first=0, oldest_limit=0)) <= limit * _CROWDED


@dataclass(frozen=True)
class Compaction:
    history: History
    smallest: Layout  # The essentials, with the notes and the attachments that may stay.
    limit: int
    # Turns make no more room than is needed, as for excerpts, which the next compaction removes.
    is_sparing: bool

    def run(self) -> Layout:
        marks = self.smallest.marks
        layout = self.smallest.marked(first=0, cleared=0, folded=0, oldest_limit=0)
        if self._fullness(layout) > _ROOMY:
            layout = self._clear_results(layout)
        if self._fullness(layout) > _CROWDED:
            layout = self._without_old_excerpts(layout)
        enter, leave = (1, 1) if self.is_sparing else (_CROWDED, _ROOMY)
        if self._fullness(layout) > enter:
            layout = self._drop_turns(layout, leave)
        if not self.history.recent(layout.marks)[:-1]:
            layout = self._fold_steps(layout)
        fits = self._fullness(layout) <= 1
        return layout if fits else replace(self._without_old_excerpts(layout), marks=marks)

    @cached_property
    def _floor(self) -> int:
        return self.history.size(self._without_old_excerpts(self.smallest))

    @cached_property
    def _room(self) -> int:
        return max(self.limit - self._floor, 1)

    def _fullness(self, layout: Layout) -> float:
        size = self.history.size(layout)
        return (size - self._floor) / self._room if size <= self.limit else float("inf")

    def _clear_results(self, layout: Layout) -> Layout:
        room, cleared = self._room * _RECENT_RESULTS, self.smallest.marks.cleared
        turns = *self.history.past, self.history.current
        for step in reversed([s for turn in turns for s in turn.steps if s.position < cleared]):
            if (room := room - step.results.tokens) < 0:
                return layout.marked(cleared=step.position + 1)
        return layout

    def _without_old_excerpts(self, layout: Layout) -> Layout:
        kept = PREAMBLE, self.history.current.position
        return replace(layout, attached={at: a for at, a in layout.attached.items() if at in kept})

    def _drop_turns(self, layout: Layout, fullness: float) -> Layout:
        """Their steps go first. A big turn is shortened, if enough of it would be left."""
        past, end = (
            self.history.past,
            min(self.smallest.marks.folded, self.history.current.position),
        )
        steps = [step.position for turn in past for step in turn.steps if step.position < end]
        layout = self._advanced(layout, "folded", [*steps, end] if steps else [], fullness)
        starts = [turn.position for turn in past if turn.position <= self.smallest.marks.first]
        layout = self._advanced(layout, "first", [*starts, self.smallest.marks.first], fullness)
        if layout.marks.first == self.smallest.marks.first and self.smallest.marks.oldest_limit:
            return layout.marked(oldest_limit=self.smallest.marks.oldest_limit)
        spare = int((fullness - min(self._fullness(layout), 1)) * self._room)
        older = [position for position in starts if position < layout.marks.first]
        is_near = older[-1:] == [turn.position for turn in past[-2:-1]]
        if older and spare > min(self.limit * _WORTH_SHORTENING, _GIST if is_near else spare):
            shortened = layout.marked(first=older[-1], oldest_limit=spare * 7 // 8)
            return shortened if self._fullness(shortened) <= fullness else layout
        return layout

    def _fold_steps(self, layout: Layout) -> Layout:
        end, steps = self.smallest.marks.folded, self.history.current.steps
        starts = [step.position for step in steps if step.position <= end]
        least = self._fullness(layout.marked(folded=end)) if starts else 1
        many = min(max(_MANY_STEPS, _FEW_TOKENS / self._room), _ROOMY)
        if starts and self._fullness(layout) > min(least + many, _CROWDED):
            target = least + many / 4 + self._whole_results(layout)
            return self._advanced(layout, "folded", starts, target)
        return layout

    def _whole_results(self, layout: Layout) -> float:
        older = (s for s in self.history.current.steps[:-1] if s.position >= layout.marks.cleared)
        return sum(step.results.tokens for step in older) / self._room

    def _advanced(
        self, layout: Layout, mark: str, positions: Sequence[int], fullness: float
    ) -> Layout:
        """With the mark at the first of these positions that is far enough, or else the last."""

        def is_enough(position: int) -> bool:
            return self._fullness(layout.marked(**{mark: position})) <= fullness

        index = bisect_left(positions[:-1], True, key=is_enough)
        return layout.marked(**{mark: positions[index]}) if positions else layout
