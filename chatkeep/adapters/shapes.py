"""Where a chain's input and output keep their messages, by the old wrapper's rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from chatkeep.errors import UsageError
from chatkeep.messages import to_messages


@dataclass(frozen=True)
class Keys:
    input: str | None = None
    output: str | None = None
    history: str | None = None

    def inputs(self, value: Any) -> list[BaseMessage]:
        if (self.input or self.history) and not isinstance(value, Mapping):
            raise UsageError(f"With message keys, the input must be a dict, not {value!r:.60}.")
        value = _entry(value, self.input, "input")
        if isinstance(value, list | tuple) and value and _is_message_list(value[0]):
            if len(value) > 1:
                raise UsageError("Expected one list of messages, not several. Use batch.")
            value = value[0]
        return to_messages(value)

    def outputs(self, value: Any) -> list[BaseMessage]:
        value = _entry(value, self.output, "output")
        if isinstance(value, str):
            value = AIMessage(value)
        if not isinstance(value, BaseMessage | list | tuple):
            raise UsageError(
                f"The chain returned a {type(value).__name__}, which cannot be stored as a reply. "
                "Return text or messages, or a dict with output_messages_key naming them."
            )
        items = [value] if isinstance(value, BaseMessage) else value
        return to_messages([AIMessage(item) if isinstance(item, str) else item for item in items])

    def fed(self, value: Any, history: list[BaseMessage], inputs: list[BaseMessage]) -> Any:
        """What the chain is called with."""
        if self.history:
            return {**value, self.history: history}
        return {**value, self.input: [*history, *inputs]} if self.input else [*history, *inputs]


def _entry(value: Any, key: str | None, default: str) -> Any:
    if not isinstance(value, Mapping):
        return value
    key = key or (next(iter(value)) if len(value) == 1 else default)
    if key not in value:
        raise UsageError(
            f"The {default} has no key {key!r}; it has {sorted(map(str, value))}. "
            f"Set {default}_messages_key to the one that holds the messages."
        )
    return value[key]


def _is_message_list(item: Any) -> bool:
    """As opposed to ["human", "hi"], which is how JSON spells a role tuple."""
    return isinstance(item, list) and not (len(item) == 2 and isinstance(item[0], str))
