"""Some servers leave a model's reasoning at the start of its text, between <think> tags."""

from typing import TypeVar

from langchain_core.messages import BaseMessage

FROM_TAGS = "reasoning_from_tags"  # Such reasoning is kept, but no server is sent it back.

_OPEN, _CLOSE = "<think>", "</think>"

M = TypeVar("M", bound=BaseMessage)


class ThinkTags:
    """Separates reasoning from text as the pieces of a stream arrive."""

    def __init__(self) -> None:
        self._held = ""
        self._state = "start"

    def feed(self, piece: str, last: bool) -> tuple[str, str]:
        """Return the reasoning and the text that are certain so far."""
        if self._state == "text":
            return "", piece
        self._held += piece
        reasoning = ""
        if self._state == "start":
            start = self._held.lstrip()
            if start.startswith(_OPEN):
                self._state, self._held = "thinking", start.removeprefix(_OPEN)
            elif last or not _OPEN.startswith(start):
                self._state = "text"
        if self._state == "thinking":
            reasoning, closed, self._held = self._held.partition(_CLOSE)
            if closed:
                self._state = "after"
            elif not last:  # The end could be half a closing tag.
                reasoning, self._held = reasoning[: -len(_CLOSE)], reasoning[-len(_CLOSE) :]
        if self._state == "after":
            self._held = self._held.lstrip()
            self._state = "text" if self._held else "after"
        return reasoning, self._held if self._state == "text" else ""

    def apply(self, message: M, last: bool) -> M:
        if not isinstance(message.content, str):
            return message
        reasoning, text = self.feed(message.content, last)
        if text == message.content and not reasoning:
            return message
        extra = dict(message.additional_kwargs)
        if reasoning:
            extra["reasoning_content"] = extra.get("reasoning_content", "") + reasoning
            extra[FROM_TAGS] = True
        return message.model_copy(update={"content": text, "additional_kwargs": extra})


def without_think_tags(message: M) -> M:
    return ThinkTags().apply(message, last=True)
