"""What a model has shown about how much it takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from chatkeep.messages import attachments
from chatkeep.models.tokens import MESSAGE_TOKENS, TokenCounter, counted_text, measure

_SMALLEST_WINDOW = 128  # A lower figure is a stand-in's constant, not a window.
_REPLY_ROOM = 0.75  # A stated window has to hold the reply too.
_NOISE = 1.03  # A server that drops whole messages does not stop at one exact count.
_TEMPLATE_TOKENS = 20


class _Reading(NamedTuple):
    narrow: float
    wide: float
    reported: int


@dataclass
class Gauge:
    counter: TokenCounter
    ceiling: float = math.inf
    _largest: _Reading | None = None

    def within(self, budget: int) -> int:
        return int(min(budget, self.ceiling))

    def lower(self, ceiling: float) -> None:
        self.ceiling = min(self.ceiling, ceiling)

    def after_refusal(self, sent: int, window: int | None) -> int:
        """The size to try after a request of `sent` tokens was too long."""
        if window:
            self.lower(window * _REPLY_ROOM)
        return self.within(int(sent * 0.7))

    def truncated(
        self, request: Sequence[BaseMessage], reply: BaseMessage, tools: str = ""
    ) -> bool:
        """Learn from a reply's usage, and say whether the server silently dropped some input."""
        reported = reported_tokens(reply)
        if not reported or any(map(attachments, request)):
            return False
        text = "\n".join([tools, *map(counted_text, request)])
        reading = _Reading(*measure(text), reported)
        if reported >= _SMALLEST_WINDOW and (self._stopped_growing(reading) or cut(text, reported)):
            self.lower(0.9 * max(reported, self._largest.reported if self._largest else 0))
            return True
        if self._largest is None or reported > _NOISE * self._largest.reported:
            self._largest = reading
        framing = _TEMPLATE_TOKENS + (MESSAGE_TOKENS - 1) * len(request)
        self.counter.learn(reading.narrow, reading.wide, reported - framing)
        return False

    def _stopped_growing(self, reading: _Reading) -> bool:
        """Far more was sent than ever before, in every script, yet no more was counted."""
        before = self._largest
        return (
            before is not None
            and 0.5 * before.reported <= reading.reported <= _NOISE * before.reported
            and reading.wide >= 0.9 * before.wide
            and reading.narrow >= 0.9 * before.narrow
            and reading.narrow + reading.wide / 3 > 1.3 * (before.narrow + before.wide / 3) + 50
        )


def cut(text: str, reported: int) -> bool:
    """Whether no tokenizer could have made so few tokens of this text."""
    if reported < _SMALLEST_WINDOW or reported > len(text) / 4:
        return False
    ascii_only = text.encode("ascii", "ignore")
    fewest = min(len(ascii_only.split()), len(ascii_only) / 5) + (len(text) - len(ascii_only)) / 6
    return reported < 0.9 * fewest


def reported_tokens(reply: BaseMessage) -> int | None:
    usage = reply.usage_metadata if isinstance(reply, AIMessage) else None
    return usage["input_tokens"] if usage else None
