"""The user's prompt as the messages that stand before and after the conversation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.prompts.chat import HumanMessagePromptTemplate
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from chatkeep.errors import UsageError
from chatkeep.messages import blocks_of, readable

_INPUT_NAMES = ("input", "question", "query")


@dataclass(frozen=True)
class Frame:
    """What the caller puts around the conversation."""

    before: list[BaseMessage] = field(default_factory=list)
    after: list[BaseMessage] = field(default_factory=list)
    # The template's own wording of the input, which then stands for the input's text.
    question: BaseMessage | None = None
    tools: str = ""  # Their schemas, as they count in a request.
    # For a chain with a prompt of its own: its size. The request is then only the chain's history.
    chain_tokens: int | None = None

    def with_tools(self, schemas: str) -> "Frame":
        return replace(self, tools=schemas)

    def worded(self, current: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The current turn, with the template's text in or after the user's last message."""
        turn = list(current)
        last = max((i for i, message in enumerate(turn) if message.type == "human"), default=-1)
        if self.question is not None and last >= 0:
            others = [block for block in blocks_of(turn[last]) if block.get("type") != "text"]
            content = [*blocks_of(self.question), *others] if others else self.question.content
            turn[last] = turn[last].model_copy(update={"content": content})
        return [*turn[: last + 1], *self.after, *turn[last + 1 :]]


def tool_schemas(tools: Sequence[Any]) -> str:
    schemas = [
        convert_to_openai_tool(t) if isinstance(t, BaseTool) or callable(t) else t for t in tools
    ]
    return json.dumps(schemas, ensure_ascii=False, default=str) if schemas else ""


class Prompt:
    def __init__(self, prompt: str | ChatPromptTemplate, has_fields: bool) -> None:
        self._text = prompt if isinstance(prompt, str) else None
        if isinstance(prompt, str):
            return
        if not isinstance(prompt, ChatPromptTemplate):
            raise UsageError(
                f"system_prompt must be text or a ChatPromptTemplate, not {prompt!r:.60}."
            )
        places = [i for i, m in enumerate(prompt.messages) if isinstance(m, MessagesPlaceholder)]
        if not places:
            raise UsageError('system_prompt needs a MessagesPlaceholder("messages") for the chat.')
        self._partials = dict(prompt.partial_variables)
        self._before = ChatPromptTemplate(prompt.messages[: places[0]])
        after = [m for m in prompt.messages[places[0] :] if not isinstance(m, MessagesPlaceholder)]
        humans = [m for m in after if isinstance(m, HumanMessagePromptTemplate)]
        self._question = ChatPromptTemplate(humans[-1:])
        self._after = ChatPromptTemplate([m for m in after if not humans or m is not humans[-1]])
        if not has_fields:
            self.frame({}, HumanMessage(""))  # Fail now rather than on the first turn.

    def blanks(self) -> dict[str, str]:
        """Stand-ins for the fields, for when nothing may be called to fill them."""
        if self._text is not None:
            return {}
        asked = [name for name in self._question.input_variables if name not in _INPUT_NAMES]
        if asked == self._question.input_variables:
            asked = asked[:-1]
        names = [*self._before.input_variables, *self._after.input_variables, *asked]
        return {name: f"{{{name}}}" for name in names if name not in self._partials}

    def frame(self, fields: Mapping[str, Any], said: BaseMessage) -> Frame:
        if self._text is not None:
            lines = "".join(f"\n- {name}: {value}" for name, value in fields.items())
            text = self._text + (lines and f"\n\nAbout the current request:{lines}")
            return Frame([SystemMessage(text)] if text.strip() else [])
        values = {k: v() if callable(v) else v for k, v in self._partials.items()} | dict(fields)
        # The one variable that is left over in a closing user message is the input.
        spare = [name for name in self._question.input_variables if name not in values]
        needed = [*self._before.input_variables, *self._after.input_variables, *spare[1:]]
        values |= dict.fromkeys(spare[:1], readable(said.content))
        if missing := sorted(set(needed) - set(values)):
            raise UsageError(
                f"Nothing fills {', '.join(missing)} in system_prompt. Use request_fields= or "
                "prompt.partial(...), or double the braces."
            )
        before, after, question = (
            part.format_messages(**values) for part in (self._before, self._after, self._question)
        )
        return Frame(before, after, question[0]) if spare else Frame(before, after + question)
