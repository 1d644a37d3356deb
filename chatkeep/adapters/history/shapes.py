"""Where a chain's input and output keep their messages, by the old wrapper's rules."""

from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message
from pydantic import BaseModel
from pydantic_core import to_json

from chatkeep.errors import UsageError
from chatkeep.messages import as_messages


@dataclass(frozen=True)
class Keys:
    input: str | None = None
    output: str | None = None
    history: str | None = None

    def inputs(self, value: Any) -> list[BaseMessage]:
        if (self.input or self.history) and not isinstance(value, Mapping):
            raise UsageError(f"With message keys, the input must be a dict, not {value!r:.60}.")
        if isinstance(value, Mapping):
            value = _entry(value, self.input, "input")
        if isinstance(value, list | tuple) and value and _is_message_list(value[0]):
            if len(value) > 1:
                raise UsageError("Expected one list of messages, not several. Use batch.")
            value = value[0]
        return as_messages(value)

    def fed(self, value: Any, history: list[BaseMessage], inputs: list[BaseMessage]) -> Any:
        """What the chain is called with."""
        if self.history and self.history != self.input:
            return {**value, self.history: history}
        return {**value, self.input: [*history, *inputs]} if self.input else [*history, *inputs]

    def with_question(self, value: Any, question: BaseMessage) -> Any:
        """The input, with a stored question that is to be answered again."""
        said = (
            question.content if self.history and isinstance(question.content, str) else [question]
        )
        return {**(value or {}), self.input: said} if self.input else said

    def outputs(self, value: Any, parsed: bool) -> list[BaseMessage]:
        """The reply to store. `parsed` says that an output parser made the whole value."""
        reply = value
        if isinstance(value, Mapping):
            if not self.output and {"raw", "parsed"} <= value.keys():  # From include_raw=True.
                return [value["raw"]] if value["parsed"] is None else _as_json(value["parsed"])
            if parsed and _key(value, self.output, "output") not in value:
                return _as_json(value)
            reply = _entry(value, self.output, "output")
        if isinstance(reply, str | BaseMessage):
            return [_as_reply(reply)]
        if isinstance(reply, list | tuple):
            kinds = BaseMessage if parsed else (BaseMessage, str)
            if all(isinstance(item, kinds) for item in reply):
                return list(map(_as_reply, reply))
            if not parsed and all(map(_is_written_message, reply)):
                return as_messages(list(reply))
        if parsed and reply is not None:
            return _as_json(value)
        if _is_structured(reply) or (self.output and isinstance(value, Mapping)):
            return _as_json(reply)
        raise UsageError(
            # Apps may match the old class's words.
            f"Expected str, BaseMessage, list[BaseMessage], or tuple[BaseMessage]. "
            f"Got {reply!r:.60}. "
            "Return text, messages or structured output, or a dict with output_messages_key."
        )


def without_echo(outputs: list[BaseMessage], inputs: list[BaseMessage]) -> list[BaseMessage]:
    """An agent returns the whole conversation. Only what follows the input is new."""
    if not inputs or (said := inputs[-1]).type == "ai":
        return outputs
    for index in reversed(range(len(outputs) - 1)):
        echo = outputs[index]
        if echo.type == said.type and (echo.content == said.content or echo.id == (said.id or "")):
            return outputs[index + 1 :]
    return outputs


def _key(value: Mapping[str, Any], key: str | None, default: str) -> str:
    return key or (next(iter(value)) if len(value) == 1 else default)


def _entry(value: Mapping[str, Any], key: str | None, default: str) -> Any:
    if (key := _key(value, key, default)) not in value:
        raise UsageError(
            f"The {default} has no key {key!r}; it has {sorted(map(str, value))}. "
            f"Set {default}_messages_key to the one that holds the messages."
        )
    return value[key]


def _as_reply(item: str | BaseMessage) -> BaseMessage:
    return AIMessage(item) if isinstance(item, str) else message_chunk_to_message(item)


def _as_json(value: Any) -> list[BaseMessage]:
    return [AIMessage(to_json(value, fallback=str, bytes_mode="base64").decode())]


def _is_structured(value: Any) -> bool:
    if isinstance(value, type):
        return False
    return isinstance(value, BaseModel | Mapping | list | tuple) or is_dataclass(value)


def _is_written_message(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "content" in item and ("role" in item or "type" in item)
    return isinstance(item, BaseMessage) or (isinstance(item, tuple) and len(item) == 2)


def _is_message_list(item: Any) -> bool:
    """As opposed to ["human", "hi"], which is how JSON spells a role tuple."""
    return isinstance(item, list) and not (len(item) == 2 and isinstance(item[0], str))
