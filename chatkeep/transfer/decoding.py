"""A stored record as a message. Only message classes are ever built, whatever the record names."""

import json
from typing import Any

from langchain_core.messages import BaseMessage, ChatMessage, messages_from_dict
from pydantic import ValidationError

from chatkeep.messages import as_messages, storable, within_limits
from chatkeep.search.terms import comparable
from chatkeep.transfer.times import TIME_KEYS

ID_KEYS = ("thread_id", "session_id", "conversation_id")

_ROLE_KEYS = ("role", "from", "sender")
_CONTENT_KEYS = ("content", "message", "text", "value")
_ROLES = dict.fromkeys(("model", "bot", "gpt", "chatgpt", "bing", "bard"), "assistant")
_KNOWN_ROLES = ("user", "human", "assistant", "ai", "system", "developer", "tool", "function")
_CLASS_TYPES = {f"{name}Message": name.lower() for name in ("Human", "AI", "System", "Tool")}


def decode(text: str) -> tuple[BaseMessage, Any]:
    """The message, and its time as the record has it.

    Raises ValueError, with a cause that quotes none of the record.
    """
    try:
        record = json.loads(text)
        if isinstance(record, str):  # A JSON column that was given JSON text.
            record = json.loads(record)
        message = storable(within_limits(_message(record)))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"its {problem['loc'][0]} is wrong ({problem['msg']})") from None
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (TypeError, AttributeError):
        raise ValueError("it is not a message") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    places = (record if isinstance(record, dict) else {}, message.additional_kwargs)
    times = (place.get(key) for place in places for key in TIME_KEYS)
    return message, message.response_metadata.pop("created_at", None) or next(
        filter(None, times), None
    )


def is_pair(record: Any) -> bool:
    """Whether it is a role tuple, such as ("user", "hi")."""
    pair = isinstance(record, list) and len(record) == 2 and isinstance(record[0], str)
    return pair and _role(record[0]) in _KNOWN_ROLES


def looks_like_message(record: Any) -> bool:
    if not isinstance(record, dict):
        return is_pair(record)
    has_role = any(key in record for key in _ROLE_KEYS)
    typed = record.get("type") in _CLASS_TYPES.values() or "lc" in record
    return typed or (has_role and any(key in record for key in _CONTENT_KEYS))


def _message(record: Any) -> BaseMessage:
    if is_pair(record):
        return _by_role(record[0], {"content": record[1]})
    fields = {key: value for key, value in record.items() if key not in (*ID_KEYS, *TIME_KEYS)}
    role_key = next((key for key in _ROLE_KEYS if key in record), None)
    inner = record.get("message")
    if inner and (not role_key or isinstance(inner, dict) or str(inner).startswith('{"type": "')):
        # A table's row, dumped whole.
        return _message(json.loads(inner) if isinstance(inner, str) else inner)
    if "lc" in record:
        name = record["id"][-1]
        return _typed(_CLASS_TYPES.get(name, name), record["kwargs"])
    if "data" in record and "type" in record:
        return _typed(record["type"], record["data"])
    if "type" in fields and role_key != "role" and "content" in fields:
        return _typed(fields["type"], fields)
    return _by_role(fields.pop(role_key or "role"), fields)


def _typed(kind: str, fields: dict[str, Any]) -> BaseMessage:
    return messages_from_dict([{"type": kind, "data": fields}])[0]


def _role(written: str) -> str:
    role = comparable(written).strip(" .:")
    return _ROLES.get(role, role)


def _by_role(written: str, fields: dict[str, Any]) -> BaseMessage:
    key = next((key for key in _CONTENT_KEYS if key in fields), "content")
    content = fields.pop(key, None) if fields.get("tool_calls") else fields.pop(key)
    content = "" if content is None else content
    if not _role(written):
        raise KeyError("role")
    if _role(written) not in _KNOWN_ROLES:
        return ChatMessage(content=content, role=written)
    return as_messages({**fields, "role": _role(written), "content": content})[0]
