"""How much a model takes.

Only a limit that the provider states is shared. What token counts suggest stays with the thread
that they came from, lapses after a while, and never fails a turn.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from chatkeep.concurrency import reset_after_fork
from chatkeep.messages import attachments
from chatkeep.models.estimate import fewest_tokens
from chatkeep.models.tokens import MESSAGE_TOKENS, TokenCounter, counted_text

SMALLEST_WINDOW = 128  # A lower figure is a stand-in's constant, not a window.

_REPLY_ROOM = 0.75  # A stated window has to hold the reply too.
_LAPSE_SECONDS = 3600  # The server may be given a larger window at any time.
_THREADS = 10_000
_TEMPLATE_TOKENS = 20
_FEWEST_PER_MESSAGE = 2


class _Limit(NamedTuple):
    tokens: float = math.inf
    lapses: float = math.inf

    @property
    def now(self) -> float:
        return self.tokens if monotonic() < self.lapses else math.inf


class _Reading(NamedTuple):
    digests: list[int]  # Of the request's messages.
    reported: int


class Gauge:
    """One model's stated window, and a gauge for each thread that has lately used it."""

    def __init__(self, counter: TokenCounter) -> None:
        self.counter = counter
        self._configured, self._stated = math.inf, _Limit()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._mutex = threading.Lock()
        self._threads: OrderedDict[str, ThreadGauge] = OrderedDict()

    @property
    def window(self) -> float:
        return min(self._configured, self._stated.now)

    def set_window(self, tokens: int) -> None:
        """For a window that is part of the model's own settings."""
        self._configured = tokens

    def note_window(self, tokens: int) -> None:
        """For a window that the server has stated."""
        if tokens >= SMALLEST_WINDOW:
            self._stated = _Limit(tokens, monotonic() + _LAPSE_SECONDS)

    def of(self, thread_id: str) -> "ThreadGauge":
        with self._mutex:
            gauge = self._threads.setdefault(thread_id, ThreadGauge(self))
            self._threads.move_to_end(thread_id)
            if len(self._threads) > _THREADS:
                self._threads.popitem(last=False)
        return gauge


class ThreadGauge:
    def __init__(self, shared: Gauge) -> None:
        self.shared, self.counter = shared, shared.counter
        self._limit = _Limit()
        self._earlier: _Reading | None = None

    @property
    def ceiling(self) -> float:
        return min(self.shared.window * _REPLY_ROOM, self._limit.now)

    def within(self, budget: int) -> int:
        return int(min(budget, self.ceiling))

    def lower(self, tokens: float) -> None:
        self._limit = _Limit(min(tokens, self._limit.now), monotonic() + _LAPSE_SECONDS)

    def after_refusal(self, sent: int, window: int | None) -> int:
        """The size to try after a request of `sent` tokens was too long."""
        if window:
            self.shared.note_window(window)
        return self.within(int(sent * 0.7))

    def calibrate(
        self, request: Sequence[BaseMessage], reply: BaseMessage, tools: str = ""
    ) -> None:
        """Follow the provider's count, unless it must include more than the request's text."""
        if reported := _comparable_count(request, reply):
            text = "\n".join([tools, *map(counted_text, request)])
            reported -= _TEMPLATE_TOKENS + (MESSAGE_TOKENS - 1) * len(request)
            if reported <= len(text.encode(errors="replace")):
                self.counter = self.counter.calibrated(text, reported)

    def was_truncated(self, request: Sequence[BaseMessage], reply: BaseMessage) -> bool:
        """Whether the count is one that no tokenizer could give, had the server read everything."""
        reported = _comparable_count(request, reply)
        if reported < SMALLEST_WINDOW:
            return False
        digests = [hash(counted_text(message)) for message in request]
        earlier = self._earlier
        if earlier and digests[: len(earlier.digests)] != earlier.digests:
            earlier = None
        if not earlier or reported > 1.03 * earlier.reported:
            self._earlier = _Reading(digests, reported)
        if self.counter.messages(request) < 1.2 * reported:
            return False
        if earlier and reported > 0.8 * earlier.reported:
            # It is an earlier request with more added, so the count should have grown by that.
            added = _fewest(request[len(earlier.digests) :])
            if added > max(reported - earlier.reported, 0) + 2 * _TEMPLATE_TOKENS:
                return True
        return _fewest(request) > reported


def _fewest(messages: Sequence[BaseMessage]) -> float:
    return sum(_FEWEST_PER_MESSAGE + fewest_tokens(message.text) for message in messages)


def _comparable_count(request: Sequence[BaseMessage], reply: BaseMessage) -> int:
    """0 if the provider also counted attachments, or what its own tools fetched."""
    if not (reported := reported_tokens(reply)):
        return 0
    kinds = (str(block.get("type")) for block in reply.content if isinstance(block, dict))
    fetched = any("search" in kind or "server_tool" in kind for kind in kinds)
    return 0 if fetched or any(map(attachments, request)) else reported


def reported_tokens(reply: BaseMessage) -> int:
    usage = reply.usage_metadata if isinstance(reply, AIMessage) else None
    return usage["input_tokens"] if usage else 0
