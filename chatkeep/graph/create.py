"""`create_graph`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.prebuilt import ToolNode

from chatkeep.environment import Environment
from chatkeep.errors import UsageError
from chatkeep.graph.compiled import ChatGraph
from chatkeep.graph.wiring import wire
from chatkeep.memory.api import LOCK_TIMEOUT, Memory
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Chat, Model, open_model
from chatkeep.models.providers import prefix_of
from chatkeep.models.tokens import CounterSpec, TokenCounter, make_counter
from chatkeep.nodes.agent import KEEP_CHECKPOINTS, SUMMARY_WORDS, Agent, RequestFields, Toolbox
from chatkeep.request.prompt import Prompt
from chatkeep.request.shares import default_budget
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
    tools: Sequence[BaseTool | Callable[..., Any]] = (),
    embeddings: Embeddings | None = None,
    summary_instructions: str | None = None,
    summary_words: int = SUMMARY_WORDS,
    recall_budget: int | None = None,
    max_tool_steps: int = 10,
    keep_checkpoints: int = KEEP_CHECKPOINTS,
    lock_timeout: float = LOCK_TIMEOUT,
) -> ChatGraph:
    """A chat agent that remembers each `thread_id`. docs/api.md describes the parameters."""
    prompt = Prompt(system_prompt, has_fields=request_fields is not None)
    memory = Memory(db, checkpointer=checkpointer, embeddings=embeddings, lock_timeout=lock_timeout)
    try:
        main = open_model(model, Gauge(make_counter(token_counter)), base_url, api_key)
        agent = Agent(
            memory=memory,
            gauge=main.gauge,
            budget=default_budget(main.window) if budget is None else budget,
            prompt=prompt,
            model=main,
            memory_model=_memory_model(memory_model, model, main, base_url, api_key),
            tools=_toolbox(main, tools, max_tool_steps) if tools else None,
            request_fields=request_fields,
            message_filter=as_filter(message_filter),
            recall_budget=main.provider.recall_budget if recall_budget is None else recall_budget,
            summary_instructions=summary_instructions,
            summary_words=summary_words,
            keep_checkpoints=keep_checkpoints,
        )
        _check_room(agent)
    except BaseException:
        memory.close()
        raise
    return ChatGraph.compile(wire(agent), agent)


def graph_from(environment: Environment, **options: Any) -> ChatGraph:
    """The graph that the command and Studio use."""
    key = environment.api_key
    return create_graph(
        environment.model,
        base_url=environment.base_url,
        api_key=key.get_secret_value() if key else None,
        db=environment.db_or_default(),
        budget=environment.budget,
        **options,
    )


def as_filter(given: MessageFilter | Runnable[Any, Any] | None) -> MessageFilter | None:
    return given.invoke if isinstance(given, Runnable) else given


def open_memory_model(
    spec: Chat | str, base_url: str | None = None, key: str | None = None
) -> Model:
    model = open_model(spec, Gauge(TokenCounter()), base_url, key)
    if model.window:
        model.gauge.lower(model.window // 2)
    return model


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
    if both_text and prefix_of(str(spec)) == prefix_of(str(main_spec)):
        return open_memory_model(spec, base_url, key)
    return open_memory_model(spec)


def _toolbox(model: Model, tools: Sequence[BaseTool | Callable[..., Any]], steps: int) -> Toolbox:
    node = ToolNode(tools)
    bound = list(node.tools_by_name.values())
    try:
        chat = model.chat.bind_tools(bound)  # type: ignore[attr-defined]
    except (AttributeError, NotImplementedError):
        raise UsageError(f"{type(model.chat).__name__} cannot call tools.") from None
    schemas = json.dumps([convert_to_openai_tool(tool) for tool in bound], ensure_ascii=False)
    return Toolbox(node, chat, schemas, steps)


def _check_room(agent: Agent) -> None:
    frame = agent.prompt.frame(agent.prompt.blanks(), HumanMessage(""))
    fixed = agent.gauge.counter.messages([*frame.before, *frame.after]) + agent.tool_tokens
    if fixed >= agent.budget:
        raise UsageError(
            f"The system prompt and tools take about {fixed:,} tokens, which leaves nothing of "
            f"the budget of {agent.budget:,}. Raise the budget."
        )
