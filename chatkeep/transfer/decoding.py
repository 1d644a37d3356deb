"""A stored record as a message. Only message classes are ever built, whatever the record names."""

import json
from typing import Any

from langchain_core.messages import BaseMessage, ChatMessage, messages_from_dict
from pydantic import ValidationError

from chatkeep.errors import UsageError
from chatkeep.messages import storable, to_messages, within_limits
from chatkeep.storage.records import stated_time

_ROLES = {"model": "assistant", "bot": "assistant"}
_KNOWN_ROLES = ("user", "human", "assistant", "ai", "system", "developer", "tool", "function")
_CLASS_TYPES = {f"{name}Message": name.lower() for name in ("Human", "AI", "System", "Tool")}
_TIME_KEYS = ("created_at", "timestamp")
ID_KEYS = ("thread_id", "session_id", "conversation_id")


def decode(text: str) -> BaseMessage:
    """Raises ValueError, with a cause that quotes none of the record."""
    try:
        record = json.loads(text)
        if isinstance(record, str):  # A JSON column that was given JSON text.
            record = json.loads(record)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    try:
        message = _message(record)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"its {problem['loc'][0]} is wrong ({problem['msg']})") from None
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (TypeError, AttributeError):
        raise ValueError("it is not a message") from None
    stated_time(message)
    return within_limits(storable(message))


def _message(record: dict[str, Any]) -> BaseMessage:
    if "message" in record:  # A table's row, dumped whole.
        inner = record["message"]
        return _message(json.loads(inner) if isinstance(inner, str) else inner)
    if "lc" in record:
        name = record["id"][-1]
        return _typed(_CLASS_TYPES.get(name, name), record["kwargs"])
    if "data" in record:
        return _typed(record["type"], record["data"])
    fields = {key: value for key, value in record.items() if key not in (*ID_KEYS, *_TIME_KEYS)}
    message = (
        _typed(fields["type"], fields)
        if "role" not in fields and "type" in fields
        else _by_role(fields)
    )
    if time := next((record[key] for key in _TIME_KEYS if record.get(key)), None):
        message.response_metadata["created_at"] = time
        try:
            message.response_metadata["created_at"] = stated_time(message)
        except UsageError:  # The app's own notation, which is kept but not guessed at.
            message.response_metadata = {"original_time": time}
    return message


def _typed(kind: str, fields: dict[str, Any]) -> BaseMessage:
    return messages_from_dict([{"type": kind, "data": fields}])[0]


def _by_role(fields: dict[str, Any]) -> BaseMessage:
    role = fields["role"].strip().lower()
    role = _ROLES.get(role, role)
    content = fields.get("content") if fields.get("tool_calls") else fields["content"]
    if role not in _KNOWN_ROLES:
        return ChatMessage(content=content or "", role=fields["role"])
    return to_messages({**fields, "role": role, "content": "" if content is None else content})[0]
