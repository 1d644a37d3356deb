"""Made-up text, an instant model, and reporting."""

import asyncio
import json
import random
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

FACTS = {"home": "Ouagadougou", "pet": "Zanzibar", "allergy": "cashews"}
STATED = ("I live in Ouagadougou.", "My parrot is called Zanzibar.", "I am allergic to cashews.")

_COMMON = "the and to of a I it is in that you for we on with was my this have".split()
_SYLLABLES = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]


def additions(facts: Iterable[tuple[str, str]]) -> str:
    """A memory model's answer that adds these keys and values."""
    return json.dumps({"add": [{"key": k, "value": value, "quote": value} for k, value in facts]})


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
        answer = "{}" if "lasting facts" in messages[0].text else self.prose()
        return ChatResult(generations=[ChatGeneration(message=AIMessage(answer))])


class Bill:
    """What a provider with a prompt cache would charge, in tokens of four characters.

    By the loose rule, the messages that a request shares with the start of the one before cost a
    tenth. By the strict rule, a request is written whole at 1.25, and is read at a tenth only by a
    later one that begins with all of it.
    """

    def __init__(self) -> None:
        self.loose = self.strict = 0.0
        self._previous: list[int] = []
        self._written: set[int] = set()

    def add(self, messages: Sequence[BaseMessage]) -> None:
        texts = [f"{m.text}{vars(m).get('tool_calls') or ''}" for m in messages]
        sizes = [0, *accumulate(len(text) / 4 for text in texts)]
        keys = list(accumulate(texts, lambda key, text: hash((key, text)), initial=0))
        shared = sum(a == b for a, b in zip(keys[1:], self._previous[1:], strict=False))
        read = max(
            (s for s, key in zip(sizes, keys, strict=True) if key in self._written), default=0
        )
        self.loose += sizes[-1] - 0.9 * sizes[shared]
        self.strict += 0.1 * read + 1.25 * (sizes[-1] - read)
        self._previous = keys
        self._written.add(keys[-1])


class Replay(InstantModel):
    """It answers with real text, and keeps one bill for replies and one for upkeep.

    A summary is 150 words of its own input. The facts are those of `FACTS` that it is shown.
    """

    reply: str = ""
    question: str = ""
    replies: Any = Field(default_factory=Bill)
    upkeep: Any = Field(default_factory=Bill)

    def billed(self, rule: str) -> float:
        return float(getattr(self.replies, rule) + getattr(self.upkeep, rule))

    def _answer(self, messages: list[BaseMessage]) -> ChatResult:
        last = messages[-1].text
        is_reply = bool(self.question) and last.endswith(self.question)
        answer = self.reply if is_reply else " ".join(last.split()[-150:])
        if "lasting facts" in messages[0].text:
            new = last.rpartition("New messages:")[2]
            is_reply, answer = False, additions((k, v) for k, v in FACTS.items() if v in new)
        self.calls += 1
        self.characters += sum(len(message.text) for message in messages)
        (self.replies if is_reply else self.upkeep).add(messages)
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
