"""The forms that the graph's input may take."""

from collections.abc import Mapping, Set
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from chatkeep.calls import EXAMPLE
from chatkeep.errors import UsageError
from chatkeep.messages import MAX_TEXT_LENGTH, blocks_of, readable, to_messages
from chatkeep.request.prompt import as_text

EMPTY_INPUT = f"The input is empty. Call {EXAMPLE}."


def context_in(value: Any, variables: Set[str]) -> dict[str, str]:
    """What the input gives for the prompt's variables."""
    given = value.items() if isinstance(value, Mapping) and "messages" in value else ()
    context = {name: as_text(item) for name, item in given if name in variables}
    if (size := sum(map(len, context.values()))) > MAX_TEXT_LENGTH:
        raise UsageError(f"The context has {size:,} characters; the limit is {MAX_TEXT_LENGTH:,}.")
    return context


def new_messages(value: Any, variables: Set[str]) -> list[BaseMessage] | None:
    """The input's messages, or None if it continues a run instead. It may have none."""
    if value is None or isinstance(value, Command):
        return None
    if isinstance(value, Mapping) and "content" not in value:
        if set(value) - variables != {"messages"}:
            read = " and ".join(map(repr, ["messages", *sorted(variables)]))
            raise UsageError(
                f"The input has the keys {sorted(map(str, value))}, but only {read} can be read. "
                "Another key needs a variable of its name in a system_prompt template. "
                f'Call {EXAMPLE} or graph.invoke({{"messages": [...]}}, thread_id="t1").'
            )
        value = value["messages"]
    if value is None or value == []:
        return []
    messages = to_messages(value)
    blocks = (block for message in messages for block in blocks_of(message))
    if not any(block.get("type") != "text" or readable([block]).strip() for block in blocks):
        raise UsageError(EMPTY_INPUT)
    return messages
