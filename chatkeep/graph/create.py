"""`create_graph`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from chatkeep.environment import Environment
from chatkeep.errors import UsageError, check_whole_number
from chatkeep.graph.compiled import ChatGraph
from chatkeep.memory.api import Memory
from chatkeep.memory.settings import OptionsWithDatabase, Settings
from chatkeep.memory.tools import read_memory
from chatkeep.models.providers import prefix_of
from chatkeep.models.specs import open_model
from chatkeep.models.wrappers import Chat, bound_arguments, with_tools
from chatkeep.nodes.run import GraphSettings, RequestFields
from chatkeep.request.prompt import Prompt, tool_schemas

DEFAULT_PROMPT = (
    "You are a helpful assistant. Reply in the user's language, unless they ask for another."
)


def create_graph(
    model: Chat | str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    system_prompt: str | ChatPromptTemplate = DEFAULT_PROMPT,
    request_fields: RequestFields | None = None,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] = (),
    max_tool_steps: int | None = None,
    keep_checkpoints: int = 10,
    **options: Unpack[OptionsWithDatabase],
) -> ChatGraph:
    """A chat agent that remembers each `thread_id`. docs/api.md describes the parameters."""
    check_whole_number("keep_checkpoints", keep_checkpoints, 1)
    prompt, keeper = Prompt(system_prompt), options.get("memory_model")
    if keeper is model:
        del options["memory_model"]
    endpoint = (base_url, api_key) if _has_same_provider(keeper, model, base_url) else (None, None)
    memory = Memory(base_url=endpoint[0], api_key=endpoint[1], **options)
    try:
        main = open_model(model, memory.settings.gauge, base_url, api_key)
        memory.settings = memory.settings.for_model(main)
        own = [tool for tool in tools if not isinstance(tool, dict)]
        # Of two tools with one name, the later counts.
        node = ToolNode([*[read_memory] * memory.settings.read_tool, *own]) if own else None
        of_the_provider = [tool for tool in tools if isinstance(tool, dict)]
        bound = [*(node.tools_by_name.values() if node else ()), *of_the_provider]
        chat = with_tools(main.chat, bound) if bound else main.chat
        settings = GraphSettings(
            memory=replace(memory.settings, has_tools=node is not None, always_dated=True),
            model=main,
            chat=chat,
            prompt=prompt,
            tools=node,
            tool_schemas=tool_schemas(bound_arguments(chat).get("tools") or bound),
            max_tool_steps=max_tool_steps,
            request_fields=request_fields,
            keep_checkpoints=keep_checkpoints,
        )
        _check_room(settings, memory.settings)
    except BaseException:
        memory.close()
        raise
    return ChatGraph.compile(memory, settings)


def graph_from(environment: Environment, **options: Any) -> ChatGraph:
    """The graph that the command and Studio use."""
    key = environment.api_key
    return create_graph(
        environment.model,
        base_url=environment.base_url,
        api_key=key.get_secret_value() if key else None,
        **environment.memory_options,
        **options,
    )


def _has_same_provider(one: object, other: object, base_url: str | None) -> bool:
    """Only then does the memory model share the endpoint and its key."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return False
    return prefix_of(one) == prefix_of(other) and bool(prefix_of(one) or base_url)


def _check_room(graph: GraphSettings, memory: Settings) -> None:
    frame = graph.prompt.frame(graph.prompt.blanks(), HumanMessage(""), {})
    counter = memory.gauge.counter
    fixed = counter.messages([*frame.before, *frame.after]) + counter.text(graph.tool_schemas)
    if fixed >= memory.budget:
        raise UsageError(
            f"The system prompt and tools take about {fixed:,} tokens, which leaves nothing of "
            f"the budget of {memory.budget:,}. Raise the budget."
        )
