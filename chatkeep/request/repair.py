"""Stored turns as messages that the provider accepts. The history itself is not changed.

The turn in progress is sent as it is. An earlier one may come from another vendor's model, so it
keeps only what this provider knows.
"""

import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from chatkeep.messages import (
    IMAGE_BLOCKS,
    attachments,
    blocks_of,
    is_broken_off,
    readable,
    role_of,
    speaker,
    starts_turn,
)
from chatkeep.models.echoes import ECHO
from chatkeep.models.providers import GENERIC, Provider
from chatkeep.models.replies import is_suspended
from chatkeep.request.assembly import NO_REPLY, signed

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # All that OpenAI allows.
_BROKE_OFF = "(This turn was broken off here. The tool calls above were carried out.)"
_THINKING = {"thinking", "redacted_thinking", "reasoning", "reasoning_content"}


def split_turns(messages: Sequence[BaseMessage]) -> list[list[BaseMessage]]:
    turns: list[list[BaseMessage]] = []
    previous = ""
    for message in messages:
        role = role_of(message)
        if not turns or starts_turn(role, previous):
            turns.append([])
        turns[-1].append(message)
        previous = role
    return turns


def tool_calls(message: BaseMessage) -> list[ToolCall]:
    """The calls, with no arguments for those whose arguments could not be parsed."""
    if not isinstance(message, AIMessage):
        return []
    return message.tool_calls + [
        ToolCall(name=call["name"] or "unknown", args={}, id=call["id"])
        for call in message.invalid_tool_calls
    ]


def without_thinking(reply: BaseMessage) -> BaseMessage:
    if isinstance(reply.content, str):
        return reply
    blocks = [block for block in blocks_of(reply) if block.get("type") not in _THINKING]
    return reply.model_copy(update={"content": blocks or ""})


@dataclass(frozen=True)
class Repairer:
    provider: Provider = GENERIC
    with_tools: bool = False
    # The messages whose attachments become placeholders. None means all of them.
    unseen: Container[str | None] | None = ()
    keeps_signatures: bool = True

    def earlier(self, turn: Sequence[BaseMessage]) -> list[BaseMessage]:
        repaired = list(self._repair(turn, current=False))
        if not (repaired and isinstance(repaired[-1], ToolMessage)):
            return repaired
        return [*repaired, AIMessage(_BROKE_OFF if is_broken_off(turn[-1]) else NO_REPLY)]

    def current(self, turn: Sequence[BaseMessage]) -> list[BaseMessage]:
        return list(self._repair(turn, current=True))

    def _repair(self, turn: Sequence[BaseMessage], current: bool) -> Iterator[BaseMessage]:
        for position, message in enumerate(turn):
            role = role_of(message)
            if isinstance(message, AIMessage):
                yield from self._reply(message, turn[position + 1 :], current)
            elif role == "tool":
                continue  # It follows its call, or else it is an orphan.
            elif role == "user":
                yield from self._input(message, current)
            elif not (text := readable(message.content).strip()):
                continue
            elif role in ("system", "developer"):
                yield message if current and message.type == "system" else SystemMessage(text)
            else:  # A function's result, or a role of the old app's own.
                label = "" if role == "assistant" else f"{speaker(vars(message))}: "
                yield AIMessage(label + text)

    def _is_seen(self, message: BaseMessage) -> bool:
        return self.unseen is not None and message.id not in self.unseen

    def _input(self, message: BaseMessage, current: bool) -> Iterator[BaseMessage]:
        content = message.content
        if not isinstance(content, str):
            content = self._content(message, current)
        if content if isinstance(content, list) else content.strip():
            if message.name and not self.provider.takes_names:
                message, content = _unnamed(message), signed(message.name, content)
            yield _rebuilt(HumanMessage, message, content, keep_fields=current)

    def _content(self, message: BaseMessage, current: bool) -> Any:
        blocks, media = blocks_of(message), attachments(message)
        kept = [block for block in media if self._takes(block, message, current)]
        if current and len(kept) == len(media):
            mended = list(map(_with_url_object, blocks))
            return message.content if mended == blocks else mended
        if not kept:
            return readable(message.content)
        plain = (
            _with_url_object({key: value for key, value in block.items() if key != "cache_control"})
            if any(block is attachment for attachment in kept)
            else {"type": "text", "text": readable([block])}
            for block in blocks
        )
        return [block for block in plain if block.get("text") != ""]

    def _takes(self, block: dict[str, Any], message: BaseMessage, current: bool) -> bool:
        blind = block["type"] in IMAGE_BLOCKS and not self.provider.sees_images
        known = block["type"] in self.provider.attachments and any(
            value for key, value in block.items() if key not in ("type", "mime_type")
        )
        return self._is_seen(message) and not blind and (current or known)

    def _reply(
        self, message: AIMessage, following: Sequence[BaseMessage], current: bool
    ) -> list[BaseMessage]:
        if not (message.tool_calls or message.invalid_tool_calls):
            return self._answer(message, current)
        pairs = _paired(tool_calls(message), following)
        results = [self._result(result, current) for _, result in pairs]
        whole = len(pairs) == len(message.tool_calls) and not message.invalid_tool_calls
        if current and whole and self.keeps_signatures:
            return [message, *results]
        content = _plain_content(message)
        if not (pairs or current or following):
            # Structured output is a call that nothing answers, and no provider takes that back.
            answers = map(as_text, message.tool_calls)
            content = "\n".join(filter(None, (message.text, *answers)))
        if not (pairs or message.text.strip() or str(content).strip()):
            return []
        calls, extra = [call for call, _ in pairs], self._reasoning(message)
        return [
            AIMessage(content, id=message.id, tool_calls=calls, additional_kwargs=extra),
            *results,
        ]

    def _answer(self, message: AIMessage, current: bool) -> list[BaseMessage]:
        content = _plain_content(message)
        # A reply that the provider has paused may be all calls of its own tools.
        if (
            isinstance(content, str)
            and not content.strip()
            and not (current and is_suspended(message))
        ):
            return []
        if self.provider.wants_all_reasoning and (extra := self._reasoning(message)):
            return [AIMessage(content, id=message.id, additional_kwargs=extra)]
        return [_rebuilt(AIMessage, message, message.content if current else content, current)]

    def _reasoning(self, message: AIMessage) -> dict[str, Any]:
        """Kimi wants back that of every tool call, and DeepSeek that of every reply."""
        reasoning = message.additional_kwargs.get("reasoning_content")
        echoed = "reasoning_content" in message.additional_kwargs.get(ECHO, ())
        wanted = self.provider.wants_all_reasoning or (
            echoed and self.provider.name == GENERIC.name
        )
        if not (self.with_tools and wanted and isinstance(reasoning, str)):
            return {}
        return {"reasoning_content": reasoning, ECHO: {"reasoning_content": True}}

    def _result(self, result: ToolMessage, current: bool) -> BaseMessage:
        content: Any = result.content
        if current and not isinstance(content, str):
            content = self._content(result, current)
        elif not current:
            content = readable(content) or (str(content) if content else "(empty)")
        return result.model_copy(update={"content": content, "artifact": None})


def _paired(
    calls: list[ToolCall], following: Sequence[BaseMessage]
) -> list[tuple[ToolCall, ToolMessage]]:
    """The calls that were answered. Of imported ones that share an id, each gets one result."""
    results = list(takewhile(lambda message: isinstance(message, ToolMessage), following))
    pairs: dict[str, tuple[ToolCall, ToolMessage]] = {}
    for call in calls:
        result: Any = next((r for r in results if vars(r)["tool_call_id"] == call["id"]), None)
        if result and call["id"]:
            results.remove(result)
            number = call["id"] if call["id"] not in pairs else f"{call['id']}_{len(pairs)}"
            named = ToolCall(name=call["name"], args=call["args"], id=number, type="tool_call")
            pairs[number] = named, result.model_copy(update={"tool_call_id": number})
    return list(pairs.values())


def _plain_content(message: AIMessage) -> Any:
    """A reply's text. The Responses API needs to know which parts were only commentary."""
    if isinstance(message.content, str):
        return message.content
    texts = [block for block in blocks_of(message) if block.get("type") == "text"]
    phases = [block.get("phase") or block.get("extras", {}).get("phase") for block in texts]
    if any(phases):
        return [
            {"type": "text", "text": block["text"], "phase": phase}
            for block, phase in zip(texts, phases, strict=True)
        ]
    # Citations split a sentence into blocks, so nothing goes between them.
    return message.text if texts and not attachments(message) else readable(message.content)


def _unnamed(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"name": None})


def as_text(call: ToolCall) -> str:
    return f"{call['name']}: {json.dumps(call['args'], ensure_ascii=False, default=str)}"


def _with_url_object(block: dict[str, Any]) -> dict[str, Any]:
    is_bare = block.get("type") == "image_url" and isinstance(block.get("image_url"), str)
    return {**block, "image_url": {"url": block["image_url"]}} if is_bare else block


def _rebuilt(
    kind: type[HumanMessage | AIMessage], message: BaseMessage, content: Any, keep_fields: bool
) -> BaseMessage:
    name = message.name
    if name and not _NAME.fullmatch(name):
        name, content = None, signed(name, content)
    if type(message) is kind and (keep_fields or not message.additional_kwargs):
        if content is message.content and name == message.name:
            return message
        if keep_fields:
            return message.model_copy(update={"content": content, "name": name})
    return kind(content, name=name, id=message.id)
