"""Laying out a request: the last one with more added if that will do, or else a compaction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse

from langchain_core.messages import HumanMessage

from chatkeep.request import quoting
from chatkeep.request.attachments import Attacher
from chatkeep.request.compaction import Compaction, essentials, has_room_to_spare
from chatkeep.request.cuts import Sized
from chatkeep.request.layout import PREAMBLE, Attachment, History, Layout, Marks
from chatkeep.request.shares import Shares
from chatkeep.request.window import total
from chatkeep.search.excerpt import Excerpt
from chatkeep.search.query import edges
from chatkeep.search.terms import terms
from chatkeep.storage.records import Thread

_NONE = Attachment()
_SHORTENED_TURN = 200  # Tokens.
_ON_THE_SUBJECT = 0.2  # The share of a passage's terms that the last turns have.
_ONE_EXCERPT = 100  # Tokens. The turn before last gives way to excerpts only if it leaves fewer.


@dataclass(frozen=True)
class Planner:
    history: History
    attacher: Attacher
    thread: Thread
    shares: Shares
    room: int  # What the prompt and the tools leave.
    summary: str
    today: str
    shows_time: bool
    is_first: bool  # It is the turn's first request, so nothing is attached to the turn yet.

    @cached_property
    def _carried(self) -> tuple[Mapping[int, Attachment], bool]:
        return self.attacher.carried()

    @property
    def _allowance(self) -> int:
        return min(self.shares.recall, self.attacher.recalled.allowance)

    @property
    def _summary_share(self) -> int:
        """Less than usual if a prompt or tools take most of the budget."""
        return min(self.shares.summary, self.room // 3)

    def extended(self, marks: Marks) -> Layout | None:
        """None if something that was sent has changed, or the request would be too big."""
        attached, unchanged = self._carried
        layout = Layout(marks, attached, self._summary(self._summary_share))
        if not unchanged or attached.keys() - {PREAMBLE, *dict(self.history.shown(marks))}:
            return None
        if self.shows_time != bool(attached.get(PREAMBLE, _NONE).day):
            return None
        if self.is_first:
            if has_room_to_spare(self.history, layout, self.room):
                return None
            layout = layout.attaching(self.history.current.position, self._addition(layout))
        return layout if self.history.size(layout) <= self.room else None

    def _addition(self, layout: Layout) -> Attachment:
        attached, attacher = layout.attached.values(), self.attacher
        known = {number for attachment in attached for number in attachment.fact_ids}
        facts = attacher.further_facts(known, max(known, default=0), self.shares.facts // 2)
        excerpts = self._excerpts(layout, self._allowance)
        told = [attachment.day for attachment in attached if attachment.day][-1:]
        is_new_day = told != [self.today] and (self.shows_time or bool(told or excerpts))
        return attacher.attachment(self.today if is_new_day else "", facts, excerpts)

    def compacted(self, unsigned: int) -> Layout:
        history, here = self.history, self.history.current.position
        layout = self._with_notes(Layout(essentials(history, self.room, unsigned, self._allowance)))
        spare, carried = self.room - history.size(layout), self._carried[0]
        for turn in history.past[-1:]:  # A follow-up question needs what the last one was given.
            layout = self._quoting(layout, turn.position, self._still_needed(turn.position))
        if not self.is_first:
            kept = carried.get(here, _NONE)
            return self._fitted(
                self._quoting(layout, here, kept.excerpts if kept.tokens <= spare else ())
            )
        roomy = self._fitted(layout)
        roomy = self._quoting(roomy, here, self._excerpts(roomy, self._allowance))
        if not roomy.attached[here].excerpts or history.size(roomy) <= self.room:
            return roomy
        # The turn before last is shortened if it is long, or it would leave recall no room.
        beside_two_turns = spare - min(total(history.past[-2:-1]), _SHORTENED_TURN)
        return self._making_room(
            layout, beside_two_turns if beside_two_turns > _ONE_EXCERPT else spare
        )

    def _still_needed(self, previous: int) -> list[Excerpt]:
        """The previous turn's excerpts, and other threads' that are still on the subject."""
        carried, turns = self._carried[0], (*self.history.past[-2:], self.history.current)
        kept = list(carried.get(previous, _NONE).excerpts)
        older = (carried[at] for at in sorted(carried, reverse=True) if at < previous)
        others = [e for attachment in older for e in attachment.excerpts if e.elsewhere]
        said = (edges(message.text) for turn in turns for message in turn.said.messages)
        subject = {term for text in said for term in terms(text)} if others else set()
        room = self.shares.recall - carried.get(previous, _NONE).tokens
        for excerpt in others:
            own = set(terms(excerpt.text))
            if len(own & subject) >= len(own) * _ON_THE_SUBJECT:
                room -= self.attacher.size(quoting.excerpt_line(excerpt))
                kept += [excerpt] * (room >= 0)
        return quoting.in_order(kept)

    def _making_room(self, layout: Layout, most: int) -> Layout:
        """Room that excerpts leave goes to more turns, which in turn make some of them needless."""
        allowance, here = min(self._allowance, most), self.history.current.position
        draft = self._fitted(layout, allowance)
        excerpts = self._excerpts(draft, allowance)
        draft = self._fitted(
            self._quoting(replace(layout, attached=draft.attached), here, excerpts)
        )
        return self._quoting(draft, here, [*filterfalse(self._is_shown(draft), excerpts)])

    def _fitted(self, layout: Layout, reserved: int = 0) -> Layout:
        is_passing = self._allowance > 0 or not self.attacher.recalled.last_report
        limit = self.room - reserved
        return Compaction(self.history, layout, limit, self.is_first and is_passing).run()

    def _excerpts(self, layout: Layout, allowance: int) -> list[Excerpt]:
        if not self.attacher.recalled.excerpts:
            return []
        sent = [
            excerpt for attachment in layout.attached.values() for excerpt in attachment.excerpts
        ]
        return self.attacher.excerpts(allowance, self._is_shown(layout), sent)

    def _quoting(self, layout: Layout, position: int, excerpts: Sequence[Excerpt]) -> Layout:
        """Excerpts are dated, so the request must say, once, what day it is."""
        others = [other for at, other in layout.attached.items() if at != position]
        is_due = bool(excerpts) or any(other.excerpts for other in others)
        is_due &= position == self.history.current.position and not any(o.day for o in others)
        facts, day = layout.attached.get(position, _NONE).fact_ids, self.today if is_due else ""
        return layout.attaching(position, self.attacher.attachment(day, facts, excerpts))

    def _with_notes(self, layout: Layout) -> Layout:
        """The date, the facts and the summary, each within its share of what is left."""
        attacher, shares, here = self.attacher, self.shares, self.history.current.position
        spare = self.room - self.history.size(layout)
        turns = *self.history.past[-1:], self.history.current
        could_be_whole = sum(turn.said.tokens for turn in turns) < self.room
        is_cut = layout.marks.oldest_limit or layout.marks.first > turns[0].position
        is_squeezed = spare < 0 or bool(layout.marks.newest_limit or (is_cut and could_be_whole))
        day = (
            self.today
            if self.shows_time and attacher.attachment(self.today).tokens <= spare
            else ""
        )
        for_facts = min(spare - attacher.attachment(day).tokens, shares.facts)
        preamble = attacher.attachment(day, attacher.standing_facts(for_facts))
        room = for_facts - preamble.parts.get("facts", 0)
        further = attacher.attachment("", attacher.further_facts(set(preamble.fact_ids), 0, room))
        spare -= preamble.tokens + further.tokens
        summary = self._summary(min(spare, self._summary_share))
        is_squeezed |= for_facts < shares.facts and bool(attacher.recalled.facts)
        is_squeezed |= spare < self._summary_share and summary != self._summary(self._summary_share)
        return Layout(layout.marks, {PREAMBLE: preamble, here: further}, summary, is_squeezed)

    def _summary(self, room: int) -> Sized:
        size, summary = self.attacher.size, self.summary
        if summary and size(f"{quoting.SUMMARY_HEADING}\n{summary}") > room:
            room -= size(quoting.SUMMARY_HEADING)
            summary = self.attacher.counter.clip(summary, room, keep_end=True)
        text = summary and f"{quoting.SUMMARY_HEADING}\n{summary}"
        return Sized([HumanMessage(text)] if text else [], size(text))

    def _is_shown(self, layout: Layout) -> Callable[[Excerpt], bool]:
        """Whether the turns that this layout shows have an excerpt's text."""
        marks, thread = layout.marks, self.thread
        turns = self.history.recent(marks)
        shown = range(thread.address(turns[0].first), thread.span[1]) if turns else range(0)
        is_cut = marks.cleared or marks.folded or marks.oldest_limit or marks.newest_limit
        texts = [m.text for _, turn in self.history.shown(marks) for m in turn.messages if is_cut]

        def is_shown(excerpt: Excerpt) -> bool:
            return excerpt.source.address in shown and (
                not is_cut or any(excerpt.text in text for text in texts)
            )

        return is_shown
