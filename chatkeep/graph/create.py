"""`create_graph`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import tzinfo
from typing import Any, Literal

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode

from chatkeep.environment import Environment
from chatkeep.errors import UsageError
from chatkeep.graph.compiled import ChatGraph
from chatkeep.memory.api import LOCK_TIMEOUT, Memory
from chatkeep.memory.settings import SUMMARY_WORDS, FactKeys, Settings, check_whole_number
from chatkeep.models.model import Model
from chatkeep.models.providers import prefix_of
from chatkeep.models.specs import open_memory_model, open_model
from chatkeep.models.tokens import CounterSpec
from chatkeep.models.wrappers import Chat, bound_arguments, with_tools
from chatkeep.nodes.run import GraphSettings, RequestFields
from chatkeep.request.prompt import Prompt, tool_schemas
from chatkeep.request.window import MessageFilter
from chatkeep.storage.database import Location

DEFAULT_PROMPT = "You are a helpful assistant. Reply in the user's language."


def create_graph(
    model: Chat | str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    db: Location | None = None,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    system_prompt: str | ChatPromptTemplate = DEFAULT_PROMPT,
    budget: int | None = None,
    memory_model: Chat | str | None = None,
    token_counter: CounterSpec | None = None,
    request_fields: RequestFields | None = None,
    message_filter: MessageFilter | Runnable[Any, Any] | None = None,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] = (),
    embeddings: Embeddings | Literal["local"] | None = None,
    summary_instructions: str | None = None,
    summary_words: int = SUMMARY_WORDS,
    recall_budget: int | None = None,
    max_tool_steps: int = 10,
    keep_checkpoints: int = 10,
    facts: FactKeys = True,
    timezone: str | tzinfo | None = None,
    background: bool | None = None,
    upkeep_callbacks: Sequence[BaseCallbackHandler] = (),
    lock_timeout: float = LOCK_TIMEOUT,
) -> ChatGraph:
    """A chat agent that remembers each `thread_id`. docs/api.md describes the parameters."""
    check_whole_number("keep_checkpoints", keep_checkpoints, 1)
    prompt = Prompt(system_prompt)
    memory = Memory(
        db,
        checkpointer=checkpointer,
        budget=budget,
        recall_budget=recall_budget,
        token_counter=token_counter,
        message_filter=message_filter,
        embeddings=embeddings,
        summary_instructions=summary_instructions,
        summary_words=summary_words,
        facts=facts,
        timezone=timezone,
        background=background,
        upkeep_callbacks=upkeep_callbacks,
        lock_timeout=lock_timeout,
    )
    try:
        main = open_model(model, memory.settings.gauge, base_url, api_key)
        memory.settings = replace(
            memory.settings_for(main),
            memory_model=_memory_model(memory_model, model, main, base_url, api_key),
        )
        memory.budgeted = True
        node = ToolNode(own) if (own := [t for t in tools if not isinstance(t, dict)]) else None
        of_the_provider = [tool for tool in tools if isinstance(tool, dict)]
        bound = [*(node.tools_by_name.values() if node else ()), *of_the_provider]
        chat = with_tools(main.chat, bound) if bound else main.chat
        settings = GraphSettings(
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


def _memory_model(
    spec: Chat | str | None,
    main_spec: Chat | str,
    main: Model,
    base_url: str | None,
    key: str | None,
) -> Model:
    if spec is None or spec is main_spec:
        return replace(main)
    # The endpoint and its key are shared only with a model of the same provider.
    both_text = isinstance(spec, str) and isinstance(main_spec, str)
    prefix = prefix_of(str(spec))
    if both_text and prefix == prefix_of(str(main_spec)) and (prefix or base_url):
        return open_memory_model(spec, base_url, key)
    return open_memory_model(spec)


def _check_room(graph: GraphSettings, memory: Settings) -> None:
    frame = graph.prompt.frame(graph.prompt.blanks(), HumanMessage(""), {})
    counter = memory.gauge.counter
    fixed = counter.messages([*frame.before, *frame.after]) + counter.text(graph.tool_schemas)
    if fixed >= memory.budget:
        raise UsageError(
            f"The system prompt and tools take about {fixed:,} tokens, which leaves nothing of "
            f"the budget of {memory.budget:,}. Raise the budget."
        )
