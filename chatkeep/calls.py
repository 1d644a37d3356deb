"""Making sense of how the graph was called."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import CONFIG_KEYS
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command

from chatkeep.errors import UsageError
from chatkeep.messages import MAX_TEXT_LENGTH, blocks_of, checked_id, readable, to_messages, user_of
from chatkeep.request.prompt import as_text

_EXAMPLE = 'graph.invoke("hi", thread_id="t1")'
EMPTY_INPUT = f"The input is empty. Call {_EXAMPLE}."
_IDS = ("thread_id", "session_id", "user_id", "timezone", "replacing")
_COORDINATES = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


class Call(NamedTuple):
    thread_id: str
    user_id: str | None
    config: RunnableConfig  # The caller's, with the ids in `configurable`.
    parent_task: str = ""  # The namespace of the parent graph's task, if this is its subgraph.


def read_call(
    bound: RunnableConfig | None,
    config: RunnableConfig | None,
    options: dict[str, Any],
    may_nest: bool = False,
) -> Call:
    """Take the ids out of `options`. A keyword beats the config, which beats `with_config`."""
    keywords = {name: options.pop(name) for name in _IDS if name in options}
    whole = ensure_config(config)
    given = whole["configurable"]
    # As with any LangGraph graph, a call that names its thread is no part of the graph around it.
    names_thread = _first((keywords,), "thread_id", "session_id") is not None
    parent_task = given.get("checkpoint_ns", "") if may_nest and not names_thread else ""
    if not (parent_task and "checkpoint_map" in given):
        parent_task, given = "", without_savers(whole)["configurable"]
        if given.get("checkpoint_ns"):
            given = {k: v for k, v in given.items() if k[:2] != "__" and k not in _COORDINATES}
    layers = (keywords, given, (bound or {}).get("configurable", {}))
    thread_id = _first(layers, "thread_id", "session_id")
    if thread_id is None:
        raise UsageError(
            f"A thread id is missing or None. Call {_EXAMPLE}, or pass "
            '{"configurable": {"thread_id": "t1"}} as the config.'
        )
    thread_id, user_id = checked_id(thread_id), user_of(_first(layers, "user_id"))
    ids = {"thread_id": thread_id} | ({} if user_id is None else {"user_id": user_id})
    for name in ("timezone", "replacing"):
        if (value := _first(layers, name)) is not None:
            ids[name] = value
    standard = {key: value for key, value in (config or {}).items() if key in CONFIG_KEYS}
    config = cast(RunnableConfig, standard | {"configurable": given | ids})
    return Call(thread_id, user_id, config, parent_task)


def saver_in(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    """The saver that a running graph passes on to its nodes."""
    values = config.get("configurable", {}).values()
    return next((value for value in values if isinstance(value, BaseCheckpointSaver)), None)


def without_savers(config: RunnableConfig) -> RunnableConfig:
    """The dev server and parent graphs pass their own saver along, which would replace ours."""
    entries = config.get("configurable", {}).items()
    kept = {key: value for key, value in entries if not isinstance(value, BaseCheckpointSaver)}
    return {**config, "configurable": kept}


def configured(config: RunnableConfig, entries: Mapping[str, Any]) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], **entries}}


def _first(layers: tuple[Mapping[str, Any], ...], *names: str) -> Any:
    values = (layer.get(name) for layer in layers for name in names)
    return next((value for value in values if value is not None), None)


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
                f'Call {_EXAMPLE} or graph.invoke({{"messages": [...]}}, thread_id="t1").'
            )
        value = value["messages"]
    if value is None or value == []:
        return []
    messages = to_messages(value)
    blocks = (block for message in messages for block in blocks_of(message))
    if not any(block.get("type") != "text" or readable([block]).strip() for block in blocks):
        raise UsageError(EMPTY_INPUT)
    return messages
