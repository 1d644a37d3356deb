"""Between `create_agent`'s model requests and chatkeep's."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AnyMessage, BaseMessage, SystemMessage
from pydantic import PydanticUserError, TypeAdapter

from chatkeep.memory.settings import Settings
from chatkeep.models.specs import open_model
from chatkeep.models.wrappers import Chat
from chatkeep.request import caching
from chatkeep.request.prompt import Frame, tool_schemas
from chatkeep.turn.requests import Prepared
from chatkeep.turn.turn import Turn

_MOST_MODELS = 16


class AgentModels:
    """The settings for each model that the agent has used. Middleware can swap it on any call."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known: list[tuple[Chat, Settings]] = []
        # To read the window for the latest model, and leave upkeep to the one that really replies.
        self.latest = settings

    def settings(self, chat: Chat) -> Settings:
        found = next((settings for known, settings in self._known if known is chat), None)
        if found is None:
            found = self._settings.for_model(open_model(chat, self._settings.gauge))
            self._known = [(chat, found), *self._known[: _MOST_MODELS - 1]]
            self.latest = replace(found, memory_model=self._settings.memory_model)
        return found


def frame_of(request: ModelRequest[Any]) -> Frame:
    tools, schema = tool_schemas(request.tools), getattr(request.response_format, "schema", None)
    if schema is not None:
        tools += json.dumps(schema) if isinstance(schema, dict) else _json_schema(schema)
    before: list[BaseMessage] = [request.system_message] if request.system_message else []
    return Frame(before, tools=tools, system_is_foreign=True)


@lru_cache(maxsize=64)
def _json_schema(kind: Any) -> str:
    try:
        return json.dumps(TypeAdapter(kind).json_schema())
    except PydanticUserError:  # LangChain takes some types that pydantic does not.
        return str(getattr(kind, "__annotations__", kind))


def without_idle_tools(request: ModelRequest[Any], ours: Sequence[object]) -> ModelRequest[Any]:
    """An agent that has no tools of its own stays without them."""
    is_idle = all(any(tool is our for our in ours) for tool in request.tools)
    return request.override(tools=[]) if is_idle else request


def with_request(request: ModelRequest[Any], turn: Turn) -> ModelRequest[Any]:
    """Caching is asked for in a way that later middleware can overrule, as to set a `ttl`."""
    prepared, provider = cast(Prepared, turn.request), turn.settings.provider
    messages, frame = prepared.messages, cast(Frame, prepared.frame)
    model = caching.with_cache_key(request.model, provider, turn.thread_id)
    if provider.cache_marker == "cache_control" and caching.wants_markers(prepared, frame):
        model = caching.with_default(model, "cache_control", caching.EPHEMERAL)
    system = messages[0] if isinstance(messages[0], SystemMessage) else None
    return request.override(
        model=cast(Any, model),
        model_settings=caching.call_options(prepared, provider, frame) | request.model_settings,
        system_message=system,
        messages=cast(list[AnyMessage], messages[1:] if system else list(messages)),
    )
