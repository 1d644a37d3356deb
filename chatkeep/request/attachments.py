"""Choosing the facts and excerpts that go with a turn, and wording those that were sent before."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from chatkeep.models.tokens import TokenCounter
from chatkeep.request import quoting
from chatkeep.request.clock import weekday
from chatkeep.request.layout import Attachment, Passage, Report, references
from chatkeep.search.excerpt import Excerpt
from chatkeep.storage.records import Fact

_LONGEST_TOKEN = 8  # In characters, on average over any passage.


@dataclass(frozen=True)
class Carried:
    """What may still be quoted of a request's passages."""

    excerpts: Mapping[Passage, Excerpt] = field(default_factory=dict)
    standing: object = None  # While this is equal, so are the excerpts,
    worded: dict[object, Attachment] = field(default_factory=dict)  # and so is their wording.


@dataclass(frozen=True)
class Recalled:
    facts: Mapping[int, Fact] = field(default_factory=dict)  # By id, the oldest first.
    excerpts: list[Excerpt] = field(default_factory=list)  # The best first.
    query: Mapping[str, float] = field(default_factory=dict)
    allowance: int = 0  # The most tokens that the excerpts may take.
    last_report: Report | None = None  # Of the request before this one.
    carried: Carried = field(default_factory=Carried)
    readings: Mapping[str | None, str] = field(default_factory=dict)  # `read_memory`'s, by id.


@dataclass(frozen=True)
class Attacher:
    recalled: Recalled
    counter: TokenCounter
    with_refs: bool

    def size(self, text: str) -> int:
        return self.counter.text(f"{text}\n\n") if text else 0

    def attachment(
        self, day: str, fact_ids: Iterable[int] = (), excerpts: Sequence[Excerpt] = ()
    ) -> Attachment:
        ids = [number for number in fact_ids if number in self.recalled.facts]
        texts = {
            "prompt": f"Today is {weekday(day)} {day}." if day else "",
            "facts": quoting.fact_list([self.recalled.facts[number] for number in ids]),
            "recalled": quoting.quotation(excerpts, self.with_refs) if excerpts else "",
        }
        texts = {part: text for part, text in texts.items() if text}
        return Attachment(day, ids, excerpts, texts, {p: self.size(t) for p, t in texts.items()})

    def carried(self) -> tuple[dict[int, Attachment], bool]:
        """The last request's attachments by position, and whether all still read as they did."""
        found, unchanged, report = {}, True, self.recalled.last_report
        carried, known = self.recalled.carried, self.recalled.facts
        for reference, facts, passages in references(report) if report else ():
            key = reference, self.counter, self.with_refs, *map(known.get, facts), *facts
            if key not in carried.worded:
                excerpts = [carried.excerpts[p] for p in passages if p in carried.excerpts]
                carried.worded[key] = self.attachment(reference.day, facts, excerpts)
            found[reference.position] = new = carried.worded[key]
            unchanged &= new.reference(reference.position) == reference
        return found, unchanged

    def standing_facts(self, room: int) -> list[int]:
        """If not all fit: the instructions, and the longest-standing in half of the rest."""
        facts = self.recalled.facts
        if self.size(quoting.fact_list([*facts.values()])) <= room:
            return list(facts)
        # The newest instruction wins where two conflict, so it is the last to be left out.
        orders = [n for n in reversed(list(facts)) if quoting.is_instruction(facts[n])]
        kept = self._first_that_fit(orders, room)[::-1]
        room -= self.size(quoting.fact_list([facts[number] for number in kept]))
        return kept + self._first_that_fit((n for n in facts if n not in orders), room // 2)

    def further_facts(self, sent: Container[int], newer_than: int, room: int) -> list[int]:
        """Instructions, those that bear on the input, and then the newest."""
        facts, query = self.recalled.facts, self.recalled.query

        def relevance(fact: Fact) -> float:
            if quoting.is_instruction(fact):
                return math.inf
            text = f"{fact.key} {fact.value} {fact.quote}".casefold()
            # A stem can end in a letter that the word lacks, as "citi" does.
            return sum(w for term, w in query.items() if (term.rstrip("i") or term) in text)

        scores = {n: relevance(facts[n]) for n in reversed(list(facts)) if n not in sent}
        wanted = [number for number, score in scores.items() if score or number > newer_than]
        return self._first_that_fit(sorted(wanted, key=lambda number: -scores[number]), room)

    def _first_that_fit(self, ids: Iterable[int], room: int) -> list[int]:
        taken, kinds = [], set()
        for number in ids:
            fact = self.recalled.facts[number]
            if (kind := quoting.is_instruction(fact)) in kinds:
                room -= self.counter.text(f"{quoting.fact_line(fact)}\n")
            else:  # It brings its heading.
                room -= self.size(quoting.fact_list([fact]))
                kinds.add(kind)
            if room < 0:
                break
            taken.append(number)
        return taken

    def excerpts(
        self, room: int, is_shown: Callable[[Excerpt], bool], sent: Sequence[Excerpt] = ()
    ) -> list[Excerpt]:
        """The best that fit. One that has been `sent` takes its room, and is not sent again."""
        chosen: list[Excerpt] = []
        waiting = [excerpt for excerpt in self.recalled.excerpts if not is_shown(excerpt)]
        for _ in range(2):  # Lines count for more apart than together, which leaves some room.
            taken = self.size(quoting.quotation(quoting.in_order(chosen), self.with_refs))
            waiting = self._fill(chosen, waiting, room - taken)
        return quoting.in_order(missing(chosen, sent))

    def _fill(self, chosen: list[Excerpt], offered: list[Excerpt], room: int) -> list[Excerpt]:
        """Add those that fit, and return the others."""
        sittings, texts = set(map(quoting.sitting, chosen)), {excerpt.text for excerpt in chosen}
        addresses, left = {excerpt.source.address for excerpt in chosen}, list[Excerpt]()
        for excerpt in offered:
            if chosen and excerpt.end - excerpt.start > room * _LONGEST_TOKEN:
                left.append(excerpt)
                continue
            if excerpt.text in texts:
                continue
            sitting, address = quoting.sitting(excerpt), excerpt.source.address
            heading = f"{quoting.GAP}\n" * addresses.isdisjoint(range(address - 1, address + 2))
            heading = heading if sitting in sittings else f"{quoting.heading(excerpt, 1)}\n"
            size = self._line_size(heading, excerpt)
            # On a very small budget, part of the best beats nothing.
            if size > room and not chosen:
                excerpt = _narrowed(excerpt, self.recalled.query, room / size)
                size = self._line_size(heading, excerpt)
            if size > room:
                left.append(excerpt)
            elif excerpt.text.strip():
                room -= size
                chosen.append(excerpt)
                sittings.add(sitting)
                addresses.add(address)
                texts.add(excerpt.text)
        return left

    def _line_size(self, heading: str, excerpt: Excerpt) -> int:
        line = quoting.excerpt_line(excerpt, with_ref=self.with_refs)
        return self.counter.text(f"{heading}{line}\n")


def missing(found: Sequence[Excerpt], sent: Sequence[Excerpt]) -> list[Excerpt]:
    spans: dict[int, list[range]] = {}
    for excerpt in sent:
        spans.setdefault(excerpt.source.address, []).append(range(excerpt.start, excerpt.end))
    return [
        e
        for e in found
        if not any(e.start in s and e.end - 1 in s for s in spans.get(e.source.address, ()))
    ]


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
