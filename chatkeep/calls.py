"""Whose turn it is, from the config and keywords of a graph or an agent."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import CONFIG_KEYS
from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.errors import UsageError
from chatkeep.messages import checked_id, user_of

EXAMPLE = 'graph.invoke("hi", thread_id="t1")'
_IDS = ("thread_id", "session_id", "user_id", "timezone", "replacing")
_COORDINATES = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


class Call(NamedTuple):
    thread_id: str
    user_id: str | None
    config: RunnableConfig  # The caller's, with the ids in `configurable`.
    parent_task: str = ""  # The namespace of the parent graph's task, if this is its subgraph.
    timezone: Any = None
    replacing: str | None = None

    @property
    def checkpoint_id(self) -> str | None:
        return self.config["configurable"].get("checkpoint_id")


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
            f"A thread id is missing or None. Call {EXAMPLE}, or pass "
            '{"configurable": {"thread_id": "t1"}} as the config.'
        )
    thread_id, user_id = checked_id(thread_id), user_of(_first(layers, "user_id"))
    ids = {"thread_id": thread_id} | ({} if user_id is None else {"user_id": user_id})
    standard = {key: value for key, value in (config or {}).items() if key in CONFIG_KEYS}
    config = cast(RunnableConfig, standard | {"configurable": given | ids})
    timezone, replacing = _first(layers, "timezone"), _first(layers, "replacing")
    return Call(thread_id, user_id, config, parent_task, timezone, replacing)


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
