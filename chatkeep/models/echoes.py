"""Fields that compatible servers add to a reply, and want back during a tool loop.

They wait in `additional_kwargs`. Each is JSON text in a list, since adding a stream's chunks up
joins lists, but would run together the strings inside objects.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage

ECHO = "echo"

_STREAMED_PARTS = ("text", "summary", "data")


def keep(wire: Mapping[str, Any], message: BaseMessage) -> None:
    """`wire` is the server's message, or one delta of it."""
    kept: dict[str, Any] = {}
    for name in ("reasoning", "reasoning_content"):
        if (reasoning := wire.get(name)) and isinstance(reasoning, str):
            message.additional_kwargs["reasoning_content"] = reasoning
            kept = {name: True}
    if details := wire.get("reasoning_details"):  # From OpenRouter.
        kept["details"] = list(map(json.dumps, details))
    if extra := wire.get("extra_content"):  # From Gemini, as are those of the calls.
        kept["extra"] = [json.dumps(extra)]
    calls = [
        call for call in wire.get("tool_calls") or () if (call.get("function") or {}).get("name")
    ]
    if calls:
        kept["calls"] = [json.dumps(call.get("extra_content")) for call in calls]
    if kept:
        message.additional_kwargs[ECHO] = kept


def restore(message: BaseMessage, wire: dict[str, Any]) -> None:
    kept = message.additional_kwargs.get(ECHO, {})
    for name in kept.keys() & {"reasoning", "reasoning_content"}:
        wire[name] = message.additional_kwargs.get("reasoning_content", "")
    if "details" in kept:
        wire["reasoning_details"] = _joined(map(json.loads, kept["details"]))
    if "extra" in kept:
        wire["extra_content"] = json.loads(kept["extra"][-1])
    for call, extra in zip(wire.get("tool_calls", ()), kept.get("calls", ()), strict=False):
        if content := json.loads(extra):
            call["extra_content"] = content


def _joined(fragments: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A stream gives one detail's text in many pieces, and its signature last."""
    details: list[dict[str, Any]] = []
    for part in fragments:
        last = details[-1] if details else {}
        same = all(last.get(key) == part.get(key) for key in ("type", "index"))
        if same and part.get("type") != "reasoning.encrypted" and not last.get("signature"):
            texts = {k: (last.get(k) or "") + part[k] for k in _STREAMED_PARTS if part.get(k)}
            last |= {key: value for key, value in part.items() if value} | texts
        else:
            details.append(part)
    return details
