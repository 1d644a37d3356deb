"""The window's turns as the model would get them, with their sizes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from operator import attrgetter
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from chatkeep.messages import attachments
from chatkeep.models.tokens import MESSAGE_TOKENS, TokenCounter, attachment_tokens
from chatkeep.request.clock import Clock
from chatkeep.request.repair import Repairer, split_turns
from chatkeep.storage.records import Window

MessageFilter: TypeAlias = Callable[[list[BaseMessage]], list[BaseMessage]]

_SHORTEST_RESULT = 40  # Tokens. Cutting below this would leave only the notice of the cut.


@dataclass(slots=True)
class PastTurn:
    stored: list[BaseMessage]
    shown: list[BaseMessage]
    tokens: int
    first: int  # The seqs of its first and last messages.
    last: int
    has_results: bool = field(init=False)

    def __post_init__(self) -> None:
        self.has_results = any(message.type == "tool" for message in self.stored)


@dataclass(frozen=True)
class Presenter:
    counter: TokenCounter
    repairer: Repairer
    clock: Clock
    shows_time: bool = False
    message_filter: MessageFilter | None = None

    def past(
        self, window: Window, result_limit: int, known: Sequence[PastTurn] = ()
    ) -> list[PastTurn]:
        """`known` are the window's first turns, if they have been measured already."""
        turns, visible = list(known), None
        messages = window.messages[sum(len(turn.stored) for turn in turns) :]
        last_time = window.times.get(turns[-1].last) if turns else None
        if self.message_filter:
            visible = {message.id: message for message in self.message_filter(list(messages))}
        for stored in split_turns(messages):
            allowed = (
                stored if visible is None else [visible[m.id] for m in stored if m.id in visible]
            )
            if not (turns or window.before):  # Those that open the thread stand beside the prompt.
                allowed = list(dropwhile(lambda message: message.type == "system", allowed))
            shown = self.repairer.earlier(allowed)
            shown = self.cut_results(shown, result_limit)
            first, last = (window.positions.get(str(stored[end].id), 0) for end in (0, -1))
            shown = self.after_gap(shown, last_time, window.times.get(first))
            last_time = window.times.get(last)
            turns.append(PastTurn(stored, shown, self.counter.messages(shown), first, last))
        return turns

    def manner(self, result_limit: int) -> object:
        """Equal for calls of `past` that show a turn alike. A filter may change its mind."""
        repairer, zone = self.repairer, self.clock.zone
        same = self.counter, repairer, zone, self.shows_time, result_limit
        return object() if self.message_filter else same

    def after_gap(
        self, turn: list[BaseMessage], earlier: str | None, time: str | None
    ) -> list[BaseMessage]:
        note = (
            self.clock.gap(earlier, time) if self.shows_time and earlier and time and turn else None
        )
        return [HumanMessage(note), *turn] if note else turn

    def current(self, messages: Sequence[BaseMessage], room: int) -> list[BaseMessage]:
        """The turn in progress. Only its tool results are ever cut, the largest first."""
        shown = self.repairer.current(messages)
        sizes = sorted(self.counter.message(m) for m in shown if m.type == "tool")
        room -= self.counter.messages(shown) - sum(sizes)
        for done, size in enumerate(sizes):
            share = room // (len(sizes) - done)
            if size > share:
                return self.cut_results(shown, max(share, _SHORTEST_RESULT))
            room -= size
        return shown

    def cut_results(self, messages: list[BaseMessage], limit: int) -> list[BaseMessage]:
        return [self._cut(m, limit) if isinstance(m, ToolMessage) else m for m in messages]

    def _cut(self, result: ToolMessage, limit: int) -> ToolMessage:
        """Only its text is cut, so an image that a tool returns still reaches the model."""
        if self.counter.message(result) - attachment_tokens(result) <= limit:
            return result
        text = result.text or str(result.content)
        notice = f"\n[… cut from {len(text):,} characters …]\n"
        room = limit - self.counter.message(result.model_copy(update={"content": notice})) - 2
        start = self.counter.clip(text, room * 3 // 4)
        end = self.counter.clip(text[len(start) :], room // 4, keep_end=True)
        content: Any = start + notice + end
        if media := attachments(result):
            content = [{"type": "text", "text": content}, *media]
        return result.model_copy(update={"content": content})

    def newest_that_fit(self, turns: Sequence[PastTurn], room: int) -> list[PastTurn]:
        """Oldest first. A turn whose images do not fit is tried again with placeholders."""
        taken = []
        for turn in reversed(turns):
            if turn.tokens > room and any(map(attachments, turn.shown)):
                shown = replace(self.repairer, unseen=None).earlier(turn.shown)
                tokens = self.counter.messages(shown) + MESSAGE_TOKENS
                turn = PastTurn(turn.stored, shown, tokens, turn.first, turn.last)
            if turn.tokens > room:
                break
            room -= turn.tokens
            taken.append(turn)
        return taken[::-1]


def total(turns: Iterable[PastTurn]) -> int:
    return sum(map(attrgetter("tokens"), turns))


def overflow(turns: Sequence[PastTurn], limit: int) -> list[PastTurn]:
    """The oldest turns, as many as must go for the rest to be within the limit."""
    excess = total(turns) - limit
    for count, turn in enumerate(turns):
        if excess <= 0:
            return list(turns[:count])
        excess -= turn.tokens
    return list(turns)
