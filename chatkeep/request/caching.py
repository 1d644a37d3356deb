"""Telling each vendor what to cache."""

import hashlib
from typing import Any

from langchain_core.messages import BaseMessage

from chatkeep.messages import blocks_of
from chatkeep.models.providers import Provider
from chatkeep.models.wrappers import Chat, with_each_model
from chatkeep.request.builder import Request
from chatkeep.request.prompt import Frame

EPHEMERAL = {"type": "ephemeral"}

_SMALLEST_CACHED = 1024  # Tokens.
_MARKERS = {"cache_control", "cachePoint"}


def wants_markers(request: Request, frame: Frame) -> bool:
    """Not if the caller has set its own, or if there is nothing worth caching yet."""
    blocks = (block for message in request.messages for block in blocks_of(message))
    if any(marker in frame.tools for marker in _MARKERS) or any(_MARKERS & set(b) for b in blocks):
        return False
    return request.tokens >= _SMALLEST_CACHED or any(m.type == "ai" for m in request.messages)


def with_markers(request: Request, provider: Provider, frame: Frame) -> list[BaseMessage]:
    """Mark the system message, the end of the request before, and the newest stable message."""
    messages = request.messages
    is_ours = frame.chain_tokens is None and not frame.system_is_foreign
    if not (is_ours and provider.cache_marker == "cache_control" and wants_markers(request, frame)):
        return messages
    reply = max((index for index, m in enumerate(messages) if m.type == "ai"), default=0)
    # A template's wording of the input is not sent again in the next turn.
    is_passing = (frame.question or frame.after) and messages[-1].type == "human"
    ends = {reply} - {0} if is_passing else {reply - 1, len(messages) - 1}
    if messages[0].type == "system":
        ends.add(0)
    return [_marked(m) if index in ends and m.content else m for index, m in enumerate(messages)]


def with_marked_prompt(messages: list[BaseMessage], provider: Provider) -> list[BaseMessage]:
    """For calls that share only their system message."""
    is_marked = provider.cache_marker == "cache_control"
    return [_marked(messages[0]), *messages[1:]] if is_marked else messages


def _marked(message: BaseMessage) -> BaseMessage:
    *blocks, last = blocks_of(message)
    return message.model_copy(update={"content": [*blocks, last | {"cache_control": EPHEMERAL}]})


def call_options(request: Request, provider: Provider, frame: Frame) -> dict[str, Any]:
    """Bedrock's package knows where each of its models takes a cache point."""
    wanted = provider.cache_marker == "cachePoint" and wants_markers(request, frame)
    return {"cache_control": EPHEMERAL} if wanted else {}


def with_cache_key(chat: Chat, provider: Provider, thread_id: str) -> Chat:
    """OpenAI sends requests that share a key to the same cache. A thread's id may be private."""
    if not provider.takes_cache_key:
        return chat
    return with_default(
        chat, "prompt_cache_key", hashlib.sha256(thread_id.encode()).hexdigest()[:32]
    )


def with_default(chat: Chat, name: str, value: object) -> Chat:
    """Set on the model itself, so that a call's own value wins and no other model is given it."""

    def changed(model: Any) -> Any:
        return model.model_copy(update={"model_kwargs": {name: value, **model.model_kwargs}})

    return with_each_model(chat, changed)
