"""Made-up text, an instant model, and reporting."""

import asyncio
import random
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

_COMMON = "the and to of a I it is in that you for we on with was my this have".split()
_SYLLABLES = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]


class Prose:
    """Sentences whose words follow Zipf's law, as real ones do, so that recall has work to do."""

    def __init__(self, seed: int) -> None:
        coiner = random.Random(0)
        coined = (
            "".join(coiner.choices(_SYLLABLES, k=coiner.randint(2, 3))) for _ in range(20_000)
        )
        self._words = [*_COMMON, *dict.fromkeys(coined)]
        self._weights = list(accumulate(1 / (rank + 2) for rank in range(len(self._words))))
        self._random = random.Random(seed)

    def __call__(self, characters: int = 130) -> str:
        words = self._random.choices(self._words, cum_weights=self._weights, k=characters // 3)
        return " ".join(words)[:characters].rpartition(" ")[0] + "."


class InstantModel(BaseChatModel):
    prose: Any = Field(default_factory=lambda: Prose(1))
    seconds: float = 0
    calls: int = 0
    characters: int = 0

    @property
    def _llm_type(self) -> str:
        return "instant"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if self.seconds:
            time.sleep(self.seconds)
        return self._answer(messages)

    async def _agenerate(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> ChatResult:
        await asyncio.sleep(self.seconds)
        return self._answer(messages)

    def _answer(self, messages: list[BaseMessage]) -> ChatResult:
        self.calls += 1
        self.characters += sum(len(message.content) for message in messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.prose()))])


class Replay(InstantModel):
    """It answers with real text, and adds up what a provider with a prompt cache would bill.

    A prefix of whole messages that repeats the previous request's costs a tenth. A summary is 150
    words of its own input. Tokens are characters divided by four.
    """

    reply: str = ""
    question: str = ""
    billed: float = 0
    previous: list[Any] = Field(default_factory=list)

    def _answer(self, messages: list[BaseMessage]) -> ChatResult:
        texts = [message.text for message in messages]
        is_reply = bool(self.question) and texts[-1].endswith(self.question)
        same = takewhile(lambda pair: pair[0] == pair[1], zip(texts, self.previous, strict=False))
        cached = sum(len(text) for text, _ in same) * is_reply
        self.calls += 1
        self.characters += (size := sum(map(len, texts)))
        self.billed += (size - 0.9 * cached) / 4
        if is_reply:
            self.previous = texts
        answer = self.reply if is_reply else " ".join(texts[-1].split()[-150:])
        if "lasting facts" in texts[0]:
            answer = '{"facts": []}'
        return ChatResult(generations=[ChatGeneration(message=AIMessage(answer))])


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def conclude(targets: dict[str, bool]) -> None:
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    sys.exit(not all(targets.values()))
