"""Reaching the chat models inside `bind`, `with_retry` and `with_fallbacks`."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from langchain_core.language_models import LanguageModelInput
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from chatkeep.errors import UsageError

Chat: TypeAlias = Runnable[LanguageModelInput, Any]


def models_in(chat: Chat) -> Iterator[Chat]:
    if isinstance(chat, RunnableBindingBase):
        yield from models_in(chat.bound)
    elif isinstance(chat, RunnableWithFallbacks):
        for alternative in chat.runnables:
            yield from models_in(alternative)
    else:
        yield chat


def bound_arguments(chat: Chat) -> dict[str, Any]:
    if isinstance(chat, RunnableWithFallbacks):
        return bound_arguments(chat.runnable)
    return (
        {**bound_arguments(chat.bound), **chat.kwargs}
        if isinstance(chat, RunnableBindingBase)
        else {}
    )


def with_each_model(chat: Chat, change: Callable[[Chat], Chat]) -> Chat:
    """A copy with the same wrappers around changed models."""
    if isinstance(chat, RunnableBindingBase):
        return chat.model_copy(update={"bound": with_each_model(chat.bound, change)})
    if isinstance(chat, RunnableWithFallbacks):
        first, *others = (with_each_model(alternative, change) for alternative in chat.runnables)
        return chat.model_copy(update={"runnable": first, "fallbacks": others})
    return change(chat)


def without_arguments(chat: Chat, names: re.Pattern[str]) -> Chat:
    if isinstance(chat, RunnableBindingBase):
        kept = {name: value for name, value in chat.kwargs.items() if not names.search(name)}
        inner = without_arguments(chat.bound, names)
        return chat.model_copy(update={"bound": inner, "kwargs": kept})
    if isinstance(chat, RunnableWithFallbacks):
        first, *others = (without_arguments(alternative, names) for alternative in chat.runnables)
        return chat.model_copy(update={"runnable": first, "fallbacks": others})
    return chat


def with_tools(chat: Chat, tools: Sequence[Any], already: Sequence[Any] = ()) -> Chat:
    """Add tools to those `already` bound. `bind_tools` would drop them, and other arguments."""
    if isinstance(chat, RunnableBindingBase):
        arguments = dict(chat.kwargs)
        inner = with_tools(chat.bound, tools, [*already, *(arguments.pop("tools", None) or ())])
        return chat.model_copy(update={"bound": inner, "kwargs": arguments})
    if isinstance(chat, RunnableWithFallbacks):
        first, *others = (with_tools(alternative, tools, already) for alternative in chat.runnables)
        return chat.model_copy(update={"runnable": first, "fallbacks": others})
    try:
        bound: Chat = chat.bind_tools(tools)  # type: ignore[attr-defined]
    except (AttributeError, NotImplementedError):
        raise UsageError(f"{type(chat).__name__} cannot call tools.") from None
    added = bound_arguments(bound).get("tools", [])
    return bound.bind(tools=[*(t for t in already if t not in added), *added]) if already else bound
