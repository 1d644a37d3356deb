"""A turn that nothing can pause runs straight through, without a saver.

`commit` writes its checkpoint all the same. With a saver, LangGraph would end every run by starting
a thread to put one more, which a stored turn has no use for.
"""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langgraph.channels import BaseChannel, BinaryOperatorAggregate
from langgraph.graph import add_messages
from langgraph.pregel import Pregel

from chatkeep.graph.session import Session
from chatkeep.models.wrappers import models_in

_PLAIN_MODES = {"values", "updates", "messages", "custom"}
_NEED_A_SAVER = ("interrupt_before", "interrupt_after", "durability", "print_mode")


def runs_straight(
    graph: Pregel[Any, Any, Any, Any], session: Session, options: Mapping[str, Any]
) -> bool:
    settings, modes = session.settings, options.get("stream_mode") or graph.stream_mode
    may_pause = (
        settings.tools
        or settings.request_fields
        or graph.interrupt_before_nodes
        or graph.interrupt_after_nodes
        or any(map(options.get, _NEED_A_SAVER))
        or not all(isinstance(model, BaseChatModel) for model in models_in(settings.chat))
    )
    is_plain = _PLAIN_MODES.issuperset([modes] if isinstance(modes, str) else modes)
    is_served = any(key.startswith("__") for key in session.call.config["configurable"])
    return session.continues_thread and is_plain and not (may_pause or is_served)


def starting_channels(session: Session) -> dict[str, BaseChannel[Any, Any, Any]]:
    """They start with what the saver would have given. A channel calls its type for that value."""
    base = session.draft.base
    values = base.checkpoint["channel_values"] if base else {"messages": []}
    reducers = {"messages": add_messages, "summary": lambda old, new: new}
    return {
        name: BinaryOperatorAggregate(cast(type, partial(copy, values[name])), reducer)
        for name, reducer in reducers.items()
        if name in values
    }
