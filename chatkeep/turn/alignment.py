"""Aligning a client's copy of a conversation with the thread, when it has no ids.

It goes by the user's messages, in order, since clients alter replies. A reply only settles doubts.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from chatkeep.messages import readable, role_of
from chatkeep.request.repair import split_turns
from chatkeep.storage import archive
from chatkeep.turn.base import Base

# What `PIIMiddleware` leaves in a text: a label, a hash or a mask.
_REDACTION = re.compile(r"\[[A-Z_]+\]|<\w+_hash:\w+>|\*(?:\W?\*){2,}(?:[.:-]\w+)?")
_TAIL = 3  # A copy that ends in this many of the thread's last exchanges reaches its head.
_STARTS = 8  # How many places are tried for a copy whose first question was asked many times.


class Exchange(NamedTuple):
    question: str
    reply: str | None  # The final one.
    first: int = 0  # The seqs of a stored one.
    last: int = 0
    versions: Sequence[str] = ()  # What the question was before it was edited in place.

    def asks(self, question: str) -> bool:
        return question in self.versions or is_redacted_form(self.question, question)

    def answers_like(self, other: "Exchange") -> bool:
        """A streamed reply includes the words before a tool call, and may have been cut short."""
        own, theirs = self.reply or "", other.reply or ""
        return bool(own and theirs) and (own in theirs or theirs in own)


class Alignment(NamedTuple):
    alike: int  # How many exchanges have a like reply,
    matched: int  # of those that have the same question.
    reached: int  # How many of the thread's exchanges it gets past,
    covered: int  # and how many of the copy's.


class Aligned(NamedTuple):
    rest: list[list[BaseMessage]]  # The copy's turns that follow those which the thread has,
    last: int  # and the seq at which those end.


def spoken(message: BaseMessage) -> str:
    return " ".join(readable(message.content).split())


def exchange_in(turn: Sequence[BaseMessage]) -> Exchange:
    question = next((spoken(message) for message in turn if role_of(message) == "user"), "")
    is_answered = role_of(turn[-1]) not in ("user", "system")
    return Exchange(question, spoken(turn[-1]) if is_answered else None)


def is_redacted_form(stored: str, said: str) -> bool:
    """Whether the texts are the same, but for what was redacted in the stored one."""
    start, *others = _REDACTION.split(stored) if stored != said else [stored]
    if not others:
        return stored == said
    position = len(start)
    for piece in others:
        if (position := said.find(piece, position)) < 0:
            return False
        position += len(piece)
    return said.startswith(start) and said.endswith(others[-1])


def align(
    base: Base, turns: list[list[BaseMessage]], has_gaps: bool, may_be_excerpt: bool
) -> Aligned | None:
    """None if the turns are no copy. `has_gaps` says that the thread has forgotten some.

    People do say "Thanks" twice. So one exchange alone is a copy only if it opens the thread or,
    where the copy `may_be_excerpt`, is one of its last two.
    """
    copy = list(map(exchange_in, turns))
    recent = _exchanges(base.window.messages, base.window.positions)[-_TAIL:]
    count = min(len(copy), _TAIL)
    if count <= len(recent) and (count > 1 or may_be_excerpt):
        pairs = zip(recent[-count:], copy[-count:], strict=True)
        if all(own.asks(said.question) and own.answers_like(said) for own, said in pairs):
            return Aligned([], recent[-1].last)
    stored, discarded = _read(base)
    best = _best_alignment(copy, stored, lambda said: has_gaps or said.question in discarded)
    is_near_head = may_be_excerpt and best.reached >= len(stored) - 1
    if not (best.matched > 1 or best.reached == 1 or (best.matched and is_near_head)):
        return None
    rest, end = turns[best.covered :], stored[best.reached - 1]
    if end.reply is None and end.last == base.branch.head:  # The copy may have the reply to it.
        replies = [m for m in turns[best.covered - 1] if role_of(m) not in ("user", "system")]
        rest = [replies, *rest] if replies else rest
    return Aligned(rest, end.last)


def _best_alignment(
    copy: list[Exchange], stored: list[Exchange], is_gap: Callable[[Exchange], bool]
) -> Alignment:
    """`is_gap` says which of the copy's exchanges the thread may have had and lost."""
    places = defaultdict(list)
    for place, exchange in enumerate(stored):
        places[exchange.question].append(place)

    def follow(first: int, place: int) -> Alignment:
        matched = alike = covered = 0
        for index, said in enumerate(copy[first:], first):
            due = stored[place] if place < len(stored) else None
            if due and due.asks(said.question):
                repeats = (
                    e for e in copy[index + 1 : index + _STARTS] if e.question == said.question
                )
                is_other = not due.answers_like(said) and any(map(due.answers_like, repeats))
                if is_other and is_gap(said):
                    continue
            else:
                later = (p for p in places[said.question] if p > place)
                if ahead := next((p for p in later if stored[p].answers_like(said)), None):
                    place = ahead  # The client never saw those in between.
                elif is_gap(said):
                    continue
                elif not (due and due.reply and due.reply == said.reply):
                    break
            matched, alike = matched + 1, alike + stored[place].answers_like(said)
            place, covered = place + 1, index + 1
        return Alignment(alike, matched, place, covered)

    altered = [p for p, e in enumerate(stored) if e.versions or _REDACTION.search(e.question)]

    found = [Alignment(0, 0, 0, 0)]
    for first, said in enumerate(copy):
        starts = [*places[said.question], *(p for p in altered if stored[p].asks(said.question))]
        # A copy is most likely the whole thread, or as much of its end as it is long.
        likely = sorted(starts, key=lambda place: abs(len(stored) - len(copy) + first - place))
        found += [follow(first, place) for place in {*sorted(starts)[:1], *likely[:_STARTS]}]
        if len(found) > _STARTS or not is_gap(said):
            break
    return max(found)


def _exchanges(messages: list[BaseMessage], seqs: dict[str, int]) -> list[Exchange]:
    return [
        exchange_in(turn)._replace(first=seqs[str(turn[0].id)], last=seqs[str(turn[-1].id)])
        for turn in split_turns(messages)
    ]


def _read(base: Base) -> tuple[list[Exchange], set[str]]:
    """The branch's exchanges, and the questions that are on other branches."""
    held, others = [], defaultdict[str, list[str]](list)
    for row in archive.every_branch(base.db, base.thread):
        if base.branch.holds(row.address, row.live):
            held.append(row)
        elif row.role == "user":
            others[row.uid].append(" ".join(row.text.split()))
    messages = [row.message(id=str(row.seq)) for row in held]
    questions = {row.seq: others.get(row.uid, ()) for row in held if row.role == "user"}
    exchanges = [
        e._replace(versions=[v for n in range(e.first, e.last + 1) for v in questions.get(n, ())])
        for e in _exchanges(messages, {str(row.seq): row.seq for row in held})
    ]
    return exchanges, {question for versions in others.values() for question in versions}
