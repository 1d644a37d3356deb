"""The user's prompt as the messages that stand before and after the conversation."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.prompts.chat import HumanMessagePromptTemplate
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from chatkeep.errors import UsageError
from chatkeep.messages import blocks_of, readable, well_formed

READ_MEMORY = "Read what was cut or left out of this conversation, by the reference in its place."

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
    # Other middleware may replace an agent's system message, so nothing of ours goes into it.
    system_is_foreign: bool = False
    # What the input gave for the template's variables, by whether it stands before the chat.
    context_before: str = ""
    context_after: str = ""

    @property
    def can_read(self) -> bool:
        """Whether `read_memory` is among the tools. An app may have its own of that name."""
        return READ_MEMORY in self.tools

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
    """A tool whose loading is deferred stays out of the model's context until it is found."""
    schemas = [
        convert_to_openai_tool(tool) if isinstance(tool, BaseTool) or callable(tool) else tool
        for tool in tools
        if not _is_deferred(tool)
    ]
    return json.dumps(schemas, ensure_ascii=False, default=str) if tools else ""


def _is_deferred(tool: Any) -> bool:
    options = tool if isinstance(tool, dict) else getattr(tool, "extras", None)
    return isinstance(options, dict) and bool(options.get("defer_loading"))


class Prompt:
    def __init__(self, prompt: str | ChatPromptTemplate) -> None:
        self._text = prompt if isinstance(prompt, str) else None
        self.variables: set[str] = set()  # Those that an input may fill.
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
        self.variables = {*self.blanks(), *self._partials} - {"messages"}

    def blanks(self) -> dict[str, str]:
        """Stand-ins for the fields, for when nothing may be called to fill them."""
        if self._text is not None:
            return {}
        asked = [name for name in self._question.input_variables if name not in _INPUT_NAMES]
        if asked == self._question.input_variables:
            asked = asked[:-1]
        names = [*self._before.input_variables, *self._after.input_variables, *asked]
        return {name: f"{{{name}}}" for name in names if name not in self._partials}

    def frame(
        self, fields: Mapping[str, Any], said: BaseMessage, context: Mapping[str, str]
    ) -> Frame:
        if self._text is not None:
            lines = "".join(f"\n- {name}: {value}" for name, value in fields.items())
            text = self._text + (lines and f"\n\nAbout the current request:{lines}")
            return Frame([SystemMessage(text)] if text.strip() else [])
        values = {k: v() if callable(v) else v for k, v in self._partials.items()}
        values |= {**fields, **context}
        # The one variable that is left over in a closing user message is the input.
        spare = [name for name in self._question.input_variables if name not in values]
        spare.sort(key=lambda name: name not in _INPUT_NAMES)
        needed = [*self._before.input_variables, *self._after.input_variables, *spare[1:]]
        values |= dict.fromkeys(spare[:1], readable(said.content))
        if missing := sorted(set(needed) - set(values)):
            raise UsageError(
                f"Nothing fills {', '.join(missing)} in system_prompt. Give it beside the "
                f'messages, as in {{"messages": ..., "{missing[0]}": ...}}, use request_fields= or '
                "prompt.partial(...), or double the braces."
            )
        before, after, question = (
            part.format_messages(**values) for part in (self._before, self._after, self._question)
        )
        frame = Frame(before, after, question[0]) if spare else Frame(before, after + question)
        early = self._before.input_variables
        late = [*self._after.input_variables, *self._question.input_variables]
        return replace(
            frame,
            context_before="".join(text for name, text in context.items() if name in early),
            context_after="".join(text for name, text in context.items() if name in late),
        )


def as_text(context: Any) -> str:
    """Text, a document, or a list of either."""
    if isinstance(context, list | tuple):
        return "\n\n".join(map(as_text, context))
    text = context.page_content if isinstance(context, Document) else context
    return "" if text is None else str(well_formed(str(text)))
