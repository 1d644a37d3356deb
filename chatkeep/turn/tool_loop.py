"""The last request of a turn in progress. The turn's next request only adds to it."""

import hashlib
import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from langchain_core.messages import AIMessage, BaseMessage, messages_from_dict

from chatkeep.request.builder import Request, extended
from chatkeep.request.repair import tool_calls
from chatkeep.request.window import Presenter
from chatkeep.storage.records import encode


@dataclass(frozen=True)
class ToolLoop:
    request: Request
    covered: int  # How many of the turn's messages it holds,
    digest: str  # and what those were.

    @classmethod
    def of(cls, request: Request, current: list[BaseMessage]) -> Self:
        return cls(request, len(current), _digest(current))

    def continued(self, current: list[BaseMessage], presenter: Presenter) -> "ToolLoop | None":
        """None if the turn has changed in some other way than by more tool steps."""
        added = current[self.covered :]
        if _digest(current[: self.covered]) != self.digest or steps_start(added):
            return None
        if added and added[0].type != "ai":
            return None
        request, done = self.request, sum(m.type == "ai" for m in current[: self.covered])
        starts = [index for index, message in enumerate(added) if message.type == "ai"]
        for step, (start, end) in enumerate(pairwise([*starts, len(added)])):
            request = extended(request, added[start:end], presenter, done + step)
        return self.of(request, current)

    def dumps(self) -> str:
        """A paused turn may be resumed by another process, after the summary has moved on."""
        messages = list(map(encode, self.request.messages))
        return json.dumps([messages, self.request.report, self.covered, self.digest])

    @classmethod
    def loads(cls, text: str) -> Self:
        encoded, report, covered, digest = json.loads(text)
        records = ({"type": data["type"], "data": data} for data in map(json.loads, encoded))
        return cls(Request(messages_from_dict(list(records)), report), covered, digest)


def steps_start(current: list[BaseMessage]) -> int:
    """Where the turn's input ends, and its tool calls and their results begin."""
    start = len(current)
    while start and _is_step(current[start - 1]):
        start -= 1
    return start


def _is_step(message: BaseMessage) -> bool:
    return message.type == "tool" or (isinstance(message, AIMessage) and bool(tool_calls(message)))


def _digest(messages: list[BaseMessage]) -> str:
    parts = [(m.type, m.content, vars(m).get("tool_calls")) for m in messages]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
