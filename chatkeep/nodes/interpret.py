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

from chatkeep.concurrency import in_own_thread
from chatkeep.errors import UsageError
from chatkeep.messages import last_input, readable
from chatkeep.models.structured import json_object
from chatkeep.nodes.run import Run, run_of
from chatkeep.nodes.state import State, Update

logger = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "Describe the user's message. Do not answer it. Reply with one JSON object that follows this "
    "schema, with values in the user's language:\n"
)


def interpret(state: State, config: RunnableConfig) -> Update:
    run = run_of(config)
    text = readable(last_input(run.conversation(state)).content)
    if isinstance(source := run.settings.request_fields, type):
        return _checked(_by_model(source, text, run, config))
    return _checked(_chain(source).invoke(text, config | {"tags": [TAG_NOSTREAM]}))


async def ainterpret(state: State, config: RunnableConfig) -> Update:
    if isinstance(source := run_of(config).settings.request_fields, type):
        return await in_own_thread(interpret, state, config)
    text = readable(last_input(run_of(config).conversation(state)).content)
    return _checked(await _chain(source).ainvoke(text, config | {"tags": [TAG_NOSTREAM]}))


def _chain(source: Any) -> Runnable[str, Any]:
    return source if isinstance(source, Runnable) else RunnableLambda(source)


def _checked(fields: Any) -> Update:
    if not isinstance(fields, Mapping | BaseModel):
        raise UsageError(
            f"request_fields must give a dict or a pydantic model, not {fields!r:.60}."
        )
    return {"fields": to_jsonable_python(dict(fields), fallback=str)}


def _by_model(schema: type[BaseModel], text: str, run: Run, config: RunnableConfig) -> Any:
    described = schema.model_json_schema()
    instructions = SystemMessage(_INSTRUCTIONS + json.dumps(described, ensure_ascii=False))
    try:
        with run.turn.settings.replying():
            answer = run.settings.model.complete(
                [instructions, HumanMessage(text)],
                config,
                run.turn.thread_id,
                cap=1000,
                schema=described,
            )
        return schema.model_validate(json_object(answer))
    except Exception as error:  # A reply without the fields is better than none.
        logger.warning("Using the defaults of request_fields: %s", type(error).__name__)
        return {
            name: "" if field.is_required() else field.get_default(call_default_factory=True)
            for name, field in schema.model_fields.items()
        }
