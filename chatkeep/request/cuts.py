"""Shortening what does not fit, so that it still says what it was and how to read all of it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ToolCall

from chatkeep.messages import attachments, readable
from chatkeep.models.tokens import TokenCounter, attachment_tokens
from chatkeep.request.quoting import inert

_STUB_TOKENS = 60
_ARGUMENT_CHARACTERS = 100


class Sized(NamedTuple):
    messages: list[BaseMessage]
    tokens: int


def message_ref(position: int, message: BaseMessage) -> str:
    """Its turn's position, and a digest that cannot be guessed without the text."""
    digest = hashlib.sha256(readable(message.content).encode(errors="replace")).hexdigest()
    return f"m{position}-{digest[:6]}"


def steps_ref(position: int, first_result: BaseMessage) -> str:
    return f"s{message_ref(position, first_result)[1:]}"


def call_line(call: ToolCall) -> str:
    arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
    ellipsis = "…" * (len(arguments) > _ARGUMENT_CHARACTERS)
    return inert(f"- {call['name']} {arguments[:_ARGUMENT_CHARACTERS]}{ellipsis}")


@dataclass(frozen=True)
class Cutter:
    counter: TokenCounter
    can_read: bool  # The model has `read_memory`.

    def sized(self, messages: list[BaseMessage]) -> Sized:
        return Sized(messages, self.counter.messages(messages))

    def pointer(self, ref: str) -> str:
        return f'; read_memory("{ref}") has all' if self.can_read else ""

    def stub(self, result: BaseMessage, position: int) -> BaseMessage:
        """A result that is no longer than a stub stays as it is."""
        if attachments(result):
            result = result.model_copy(update={"content": readable(result.content)})
        return self.cut(result, _STUB_TOKENS, position)

    def fit(self, messages: Sequence[BaseMessage], room: int, position: int) -> Sized:
        """Cut the largest first, and all of those to the same size."""
        sizes = sorted(map(self.counter.message, messages))
        for done, size in enumerate(sizes):
            share = room // (len(sizes) - done)
            if size > share:
                return self.sized([self.cut(message, share, position) for message in messages])
            room -= size
        return Sized(list(messages), sum(sizes))

    def cut(self, message: BaseMessage, limit: int, position: int) -> BaseMessage:
        """Only its text is cut, so an image that a tool returns still reaches the model."""
        size, media = (
            self.counter.message(message) - attachment_tokens(message),
            attachments(message),
        )
        if size <= limit:
            return message
        text, ref = (
            readable(message.content) or str(message.content),
            message_ref(position, message),
        )
        notice = f"\n[… cut from {len(text):,} characters{self.pointer(ref)} …]\n"
        room = limit - self.counter.message(message.model_copy(update={"content": notice})) - 2
        if room < 0:
            notice = f"[cut: {ref}]" if self.can_read else "[cut]"
        start = self.counter.clip(text, room * 3 // 4)
        end = self.counter.clip(text[len(start) :], room // 4, keep_end=True)
        content: Any = start + notice + end
        if len(content) >= len(text):
            return message
        if media:
            content = [{"type": "text", "text": content}, *media]
        return message.model_copy(update={"content": content})
