"""Asking the memory model what some messages change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from chatkeep.facts import questions
from chatkeep.facts.checks import Change
from chatkeep.facts.questions import Keys, Said
from chatkeep.models.model import Model, UnusableAnswerError
from chatkeep.models.structured import json_object
from chatkeep.models.tokens import MESSAGE_TOKENS, TokenCounter
from chatkeep.request.caching import with_marked_prompt
from chatkeep.request.quoting import inert, speaker_label
from chatkeep.search.terms import terms
from chatkeep.storage.records import Fact

_HEADINGS = 25  # Tokens.
_LEAST_ROOM = 50
_LEFT_OUT = "\n[…]\n"


@dataclass(frozen=True)
class Reader:
    model: Model
    thread_id: str
    budget: int
    keys: Keys
    config: RunnableConfig

    at_once = 100  # Messages in one request.

    @property
    def counter(self) -> TokenCounter:
        return self.model.gauge.of(self.thread_id).counter

    @cached_property
    def limit(self) -> int:
        return self.model.gauge.of(self.thread_id).within(self.budget)

    @cached_property
    def prompt(self) -> SystemMessage:
        first, *others = questions.sections(self.keys)
        while others and self.counter.text("\n\n".join([first, *others])) > self.limit * 3 // 5:
            others.pop()
        return SystemMessage("\n\n".join([first, *others]))

    @cached_property
    def room(self) -> int:
        """What the prompt leaves."""
        taken = self.counter.message(self.prompt) + 2 * MESSAGE_TOKENS + _HEADINGS
        return max(self.limit - taken, _LEAST_ROOM)

    def lines(self, said: Said, earlier: list[Said]) -> str:
        starts_day = not earlier or earlier[-1].day != said.day
        return questions.message_lines(said, speaker_label(said.source), starts_day)

    def proposals(self, batch: list[Said], known: list[Fact]) -> Mapping[str, Any]:
        """The model's answer, as yet unchecked."""
        room = self.room
        while True:  # Parts are counted apart, and joining them can add a little.
            request = [self.prompt, HumanMessage(self._question(batch, known, room))]
            excess = self.counter.messages(request) - self.limit
            if excess <= 0 or room <= _LEAST_ROOM:
                break
            room -= max(excess, _HEADINGS)
        request = with_marked_prompt(request, self.model.provider)
        answer = self.ask_for_json(request, questions.CHANGES, cap=2000)
        if answer and not answer.keys() & {"add", "end", "forget"}:
            raise UnusableAnswerError("The answer is JSON of another shape.")
        return answer

    def _question(self, batch: list[Said], known: list[Fact], room: int) -> str:
        for_facts = min(self._size(map(questions.fact_line, known)), room // 4)
        lines = [self.lines(said, batch[:position]) for position, said in enumerate(batch)]
        lines = [self.shortened(line, room - for_facts) for line in lines]
        room -= self._size(lines)
        shown = self._first_that_fit(_by_relevance(known, batch), room)
        room -= self._size(map(questions.fact_line, shown))
        before = self.counter.clip(batch[0].text_before, room)
        return questions.about([fact for fact in known if fact in shown], before, lines)

    def confirms(self, change: Change) -> bool:
        """For an instruction, or a request to forget."""
        said, question = change.said, questions.is_standing(change.value)
        if change.kind == "forget":
            question = questions.asks_to_forget(change.quote)
        room = self.limit - self.counter.text(questions.CONFIRM + question) - _HEADINGS
        text = f"user: {inert(self.shortened(said.text, room))}\n\nQuestion: {question}"
        request = [SystemMessage(questions.CONFIRM), HumanMessage(text)]
        answer = self.ask_for_json(request, questions.YES_OR_NO, cap=500).get("answer")
        return str(answer).lower() in ("yes", "true")

    def ask_for_json(
        self, request: Sequence[BaseMessage], schema: Mapping[str, Any], cap: int
    ) -> dict[str, Any]:
        answer = self.model.complete(request, self.config, self.thread_id, cap=cap, schema=schema)
        try:
            return json_object(answer)
        except ValueError as error:
            raise UnusableAnswerError(str(error)) from None

    def shortened(self, text: str, room: int) -> str:
        """What people say of themselves stands around a pasted document, not in its middle."""
        room = max(room, _LEAST_ROOM)
        if self.counter.text(text) <= room:
            return text
        half = (room - self.counter.text(_LEFT_OUT)) // 2 - 1
        start, end = (self.counter.clip(text, half, keep_end=keep) for keep in (False, True))
        return start + _LEFT_OUT + end

    def _size(self, lines: Iterable[str]) -> int:
        return sum(self.counter.text(f"{line}\n") for line in lines)

    def _first_that_fit(self, facts: list[Fact], room: int) -> set[Fact]:
        taken = set()
        for fact in facts:
            if (room := room - self._size([questions.fact_line(fact)])) < 0:
                break
            taken.add(fact)
        return taken


def _by_relevance(known: list[Fact], batch: list[Said]) -> list[Fact]:
    """First those that share most words with the messages, and then the newest."""
    words = {term for said in batch for term in terms(said.text)}
    shared = {fact: words.intersection(terms(f"{fact.key} {fact.value}")) for fact in known}
    return sorted(known, key=lambda fact: len(shared[fact]))[::-1]
