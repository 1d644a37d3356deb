"""Stored things as the page gets them."""

import json
import re
from typing import Any

from langchain_core.messages import BaseMessage

from chatkeep import ChatkeepError, Memory
from chatkeep.web.markup import as_html

Json = dict[str, Any]

_ROLES = {"human": "user", "ai": "assistant"}
_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")
_SNIPPET = 240


def message(said: BaseMessage) -> Json:
    role = _role(said)
    others = [dict(block) for block in said.content_blocks if block["type"] != "text"]
    images = [url for url in map(_inline_image, others) if url]
    calls = vars(said).get("tool_calls", ())
    return {
        "id": said.id,
        "role": role,
        "name": said.name,
        "time": said.response_metadata.get("created_at"),
        "text": said.text,
        "html": as_html(said.text) if role == "assistant" else None,
        "images": images,
        "attachments": [b["type"] for b in others if _is_attachment(b) and not _inline_image(b)],
        "calls": [f"{c['name']}({json.dumps(c['args'], ensure_ascii=False)})" for c in calls],
    }


def in_thread(memory: Memory, thread_id: str, said: BaseMessage) -> Json:
    is_step = said.type == "tool" or vars(said).get("tool_calls")
    branches = [] if is_step else memory.branches(thread_id, str(said.id))
    return message(said) | {"branches": [m.id for m in branches] if len(branches) > 1 else []}


def sent(said: BaseMessage) -> Json:
    return {"role": _role(said), "text": said.text}


def brief(said: BaseMessage, query: str = "") -> Json:
    """With the part of its text that is around the first of the query's words."""
    text = " ".join(said.text.split())
    places = (text.lower().find(word) for word in query.lower().split())
    start = max(min((place for place in places if place >= 0), default=0) - _SNIPPET // 4, 0)
    snippet = "…" * (start > 0) + text[start : start + _SNIPPET]
    return {
        "id": said.id,
        "role": _role(said),
        "time": said.response_metadata.get("created_at"),
        "text": snippet + "…" * (len(text) > start + _SNIPPET),
    }


def failure(error: Exception) -> Json:
    """With its classes, by which the page words it in another language."""
    text = str(error) if isinstance(error, ChatkeepError) else f"{type(error).__name__}: {error}"
    return {"error": text, "kinds": [kind.__name__ for kind in type(error).__mro__]}


def _role(said: BaseMessage) -> str:
    return str(_ROLES.get(said.type) or vars(said).get("role", said.type))


def _is_attachment(block: Json) -> bool:
    return block["type"] in ("image", "audio", "video", "file", "text-plain")


def _inline_image(block: Json) -> str | None:
    """Only one that is stored in the message. An address elsewhere is never loaded."""
    url = block.get("url") or f"data:{block.get('mime_type')};base64,{block.get('base64')}"
    return str(url) if block["type"] == "image" and _INLINE_IMAGE.match(url) else None
