"""Draws the prompt's fields from this turn's input."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from chatkeep.errors import UsageError
from chatkeep.messages import readable
from chatkeep.nodes.state import State, Update
from chatkeep.nodes.structured import json_object
from chatkeep.nodes.turn import Turn
from chatkeep.steps import Steps, call

logger = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "Describe the user's message. Do not answer it. Reply with one JSON object that follows this "
    "schema, with values in the user's language:\n"
)


def interpret(state: State, turn: Turn, config: RunnableConfig) -> Steps[Update]:
    source = turn.agent.request_fields
    text = readable(turn.said(state).content)
    if isinstance(source, type):
        fields = yield from _by_model(source, text, turn, config)
    else:
        assert source is not None
        chain = source if isinstance(source, Runnable) else RunnableLambda(source)
        fields = yield from call(chain, text, config | {"tags": [TAG_NOSTREAM]})
    if not isinstance(fields, Mapping | BaseModel):
        raise UsageError(
            f"request_fields must give a dict or a pydantic model, not {fields!r:.60}."
        )
    return {"fields": to_jsonable_python(dict(fields), fallback=str)}


def _by_model(schema: type[BaseModel], text: str, turn: Turn, config: RunnableConfig) -> Steps[Any]:
    model = turn.agent.model
    assert model is not None
    described = schema.model_json_schema()
    instructions = SystemMessage(_INSTRUCTIONS + json.dumps(described, ensure_ascii=False))
    try:
        answer = yield from model.chore(
            [instructions, HumanMessage(text)], config, cap=1000, schema=described
        )
        return schema.model_validate(json_object(answer))
    except Exception as error:  # A reply without the fields is better than none.
        logger.warning("Using the defaults of request_fields: %s", type(error).__name__)
        return {
            name: "" if field.is_required() else field.get_default(call_default_factory=True)
            for name, field in schema.model_fields.items()
        }
