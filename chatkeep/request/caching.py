"""Marking the start of a request for vendors that cache only what is marked."""

from langchain_core.messages import BaseMessage

from chatkeep.messages import blocks_of
from chatkeep.models.providers import Provider

_SMALLEST_CACHED = 1024  # Tokens.
_MARKERS = {"cache_control", "cachePoint"}


def with_markers(
    request: list[BaseMessage], provider: Provider, tools: str, prompt_tokens: int
) -> list[BaseMessage]:
    """Mark the system message and the last earlier reply, unless the caller has set markers."""
    if not provider.cache_marker or any(marker in tools for marker in _MARKERS):
        return request
    if any(_MARKERS & block.keys() for message in request for block in blocks_of(message)):
        return request
    said = max(index for index, message in enumerate(request) if message.type == "human")
    ends = {said - 1} if said and request[said - 1].type == "ai" else set()
    if request[0].type == "system" and (ends or prompt_tokens >= _SMALLEST_CACHED):
        ends.add(0)
    return [_marked(m, provider) if index in ends else m for index, m in enumerate(request)]


def _marked(message: BaseMessage, provider: Provider) -> BaseMessage:
    *blocks, last = blocks_of(message)
    if provider.cache_marker == "cachePoint":
        blocks += [last, {"cachePoint": {"type": "default"}}]
    else:
        blocks += [last | {"cache_control": {"type": "ephemeral"}}]
    return message.model_copy(update={"content": blocks})
