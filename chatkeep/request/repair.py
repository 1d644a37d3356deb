"""Any stored history as messages that every provider accepts. The history itself is not changed."""

import json
import re
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from chatkeep.messages import IMAGE_BLOCKS, attachments, readable, role_of, speaker, starts_turn

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # All that OpenAI allows.
_NO_REPLY = "(no reply)"
_NO_INPUT = "(no message)"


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


def repair(
    turn: Sequence[BaseMessage],
    *,
    current: bool = False,
    with_tools: bool = False,
    unseen: Container[str | None] | None = (),
) -> list[BaseMessage]:
    """One turn, with every tool call answered, and nothing that only some providers know.

    Attachments of the messages named in `unseen` become placeholders; None means all of them.
    """
    repaired: list[BaseMessage] = []
    for position, message in enumerate(turn):
        role = role_of(message)
        if isinstance(message, AIMessage):
            repaired += _reply(message, turn[position + 1 :], current, with_tools)
        elif role == "tool":
            continue  # It follows its call, or else it is an orphan.
        elif role == "user":
            repaired += _input(message, current, unseen is not None and message.id not in unseen)
        elif text := readable(message.content).strip():
            if role in ("system", "developer"):
                repaired.append(SystemMessage(text))
            else:  # A function's result, or a role of the old app's own.
                label = "" if role == "assistant" else f"{speaker(vars(message))}: "
                repaired.append(AIMessage(label + text))
    if not current and repaired and isinstance(repaired[-1], ToolMessage):
        repaired.append(AIMessage(_NO_REPLY))
    return repaired


def _input(message: BaseMessage, current: bool, visible: bool) -> list[BaseMessage]:
    content = message.content
    if not isinstance(content, str):
        kept = [b for b in attachments(message) if visible and (current or _is_image(b))]
        content = list(_blocks(content, kept)) if kept else readable(content)
    if isinstance(content, str) and not content.strip():
        return []
    return [_rebuilt(HumanMessage, message, content)]


def _is_image(block: dict[str, Any]) -> bool:
    sources = ("image_url", "url", "base64", "data", "source")
    return block["type"] in IMAGE_BLOCKS and any(block.get(source) for source in sources)


def _blocks(content: list[Any], kept: list[dict[str, Any]]) -> Iterator[str | dict[str, Any]]:
    for block in content:
        if any(block is attachment for attachment in kept):
            url = block.get("image_url")
            yield {**block, "image_url": {"url": url}} if isinstance(url, str) else block
        elif text := readable([block]):
            yield {"type": "text", "text": text}


def _reply(
    message: AIMessage, following: Sequence[BaseMessage], current: bool, with_tools: bool
) -> list[BaseMessage]:
    if not (message.tool_calls or message.invalid_tool_calls or message.additional_kwargs):
        text = readable(message.content)
        return [_rebuilt(AIMessage, message, text)] if text.strip() else []
    results = _results(following)
    calls = {
        call["id"]: ToolCall(name=call["name"], args=call["args"], id=call["id"], type="tool_call")
        for call in tool_calls(message)
        if call["id"] and call["id"] in results
    }
    # Within a tool loop, a model wants its own signed thinking blocks back as they were.
    content = message.content if current and calls else readable(message.content)
    if message.tool_calls and not (calls or current or following):
        # Structured output is a tool call that nothing answers, and no provider takes that back.
        answers = (
            f"{c['name']}: {json.dumps(c['args'], ensure_ascii=False, default=str)}"
            for c in message.tool_calls
        )
        content = "\n".join(filter(None, (str(content), *answers)))
    if not calls and not str(content).strip():
        return []
    reasoning = message.additional_kwargs.get("reasoning_content") if with_tools else None
    extra = {"reasoning_content": reasoning} if isinstance(reasoning, str) else {}
    if current and calls:
        extra = {k: v for k, v in message.additional_kwargs.items() if k != "tool_calls"}
    reply = AIMessage(content, id=message.id, tool_calls=[*calls.values()], additional_kwargs=extra)
    return [reply, *(results[call_id] for call_id in calls)]


def tool_calls(message: AIMessage) -> list[ToolCall]:
    """The calls, with no arguments for those whose arguments could not be parsed."""
    return message.tool_calls + [
        ToolCall(name=call["name"] or "unknown", args={}, id=call["id"])
        for call in message.invalid_tool_calls
    ]


def _results(following: Sequence[BaseMessage]) -> dict[str, ToolMessage]:
    results: dict[str, ToolMessage] = {}
    for message in following:
        if not isinstance(message, ToolMessage):
            break
        text = readable(message.content) or (
            "" if isinstance(message.content, str) else str(message.content)
        )
        plain = message.model_copy(update={"content": text or "(empty)", "artifact": None})
        results.setdefault(message.tool_call_id, plain)
    return results


def _rebuilt(
    kind: type[HumanMessage | AIMessage], message: BaseMessage, content: Any
) -> BaseMessage:
    name = message.name
    if name and not _NAME.fullmatch(name):
        name, content = None, _signed(name, content)
    if type(message) is kind and content is message.content and not message.additional_kwargs:
        return message
    return kind(content, name=name, id=message.id)


def _signed(name: str | None, content: Any) -> Any:
    return f"{name}: {content}" if name and isinstance(content, str) else content


def assemble(messages: Sequence[BaseMessage], *, answered: bool = False) -> list[BaseMessage]:
    """One system message first, then roles that alternate from a user's message.

    The result ends on what the model should answer or, if `answered`, on a reply.
    """
    system = dict.fromkeys(message.text for message in messages if message.type == "system")
    dialogue: list[BaseMessage] = []
    for kind, run in groupby((m for m in messages if m.type != "system"), lambda m: m.type):
        if kind == "human" and dialogue and dialogue[-1].type == "tool":
            dialogue.append(AIMessage(_NO_REPLY))
        same = list(run)
        dialogue += same if kind == "tool" else [_merged(same)]
    if dialogue and dialogue[0].type != "human":
        dialogue.insert(0, HumanMessage(_NO_INPUT))
    if answered and dialogue and dialogue[-1].type != "ai":
        dialogue.append(AIMessage(_NO_REPLY))
    if not answered and (not dialogue or dialogue[-1].type == "ai"):
        dialogue.append(HumanMessage(_NO_INPUT))
    return [SystemMessage("\n\n".join(system)), *dialogue] if system else dialogue


def _merged(run: list[BaseMessage]) -> BaseMessage:
    """Unlike `merge_message_runs`, this keeps the speakers and copies no more than it must."""
    if len(run) == 1:
        return run[0]
    several = len({message.name for message in run} - {None}) > 1
    parts = [_signed(message.name if several else None, message.content) for message in run]
    if all(isinstance(part, str) for part in parts):
        content: Any = "\n\n".join(parts)
    else:
        as_blocks = ([{"type": "text", "text": p}] if isinstance(p, str) else p for p in parts)
        content = [block for blocks in as_blocks for block in blocks]
    return run[-1].model_copy(
        update={"content": content, "name": None if several else run[-1].name}
    )
