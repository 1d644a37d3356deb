"""Everything about a graph that stays the same from turn to turn."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from chatkeep.errors import UsageError
from chatkeep.memory.api import Memory
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Chat, Model
from chatkeep.models.providers import DEFAULT_RECALL
from chatkeep.request.prompt import Prompt
from chatkeep.request.shares import Shares
from chatkeep.request.window import MessageFilter, Presenter
from chatkeep.storage.records import Stored

KEEP_CHECKPOINTS = 10
SUMMARY_WORDS = 150

RequestFields = (
    type[BaseModel] | Runnable[Any, Any] | Callable[[str], Mapping[str, Any] | BaseModel]
)


@dataclass(frozen=True)
class Toolbox:
    node: ToolNode
    chat: Chat  # The model, with the tools bound.
    schemas: str  # As they count in a request.
    max_steps: int


@dataclass(frozen=True)
class Agent:
    memory: Memory
    gauge: Gauge
    budget: int
    prompt: Prompt
    model: Model | None = None  # None when the user's own chain responds.
    memory_model: Model | None = None
    tools: Toolbox | None = None
    request_fields: RequestFields | None = None
    message_filter: MessageFilter | None = None
    recall_budget: int = DEFAULT_RECALL
    summary_instructions: str | None = None
    summary_words: int = SUMMARY_WORDS
    keep_checkpoints: int = KEEP_CHECKPOINTS
    # By thread and message, not by model: one broken image must not hide everybody else's.
    refused_attachments: deque[tuple[str, str | None]] = field(
        default_factory=lambda: deque(maxlen=1000)
    )

    def __post_init__(self) -> None:
        lowest = {"budget": 1, "recall_budget": 0, "summary_words": 1, "keep_checkpoints": 1}
        for name, least in lowest.items():
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}.")

    @property
    def chores_wait(self) -> bool:
        """A server that takes one request at a time could put a summary ahead of the reply."""
        provider = self.memory_model.provider if self.memory_model else None
        shared = self.model is not None and self.model.provider is provider
        return shared and provider is not None and provider.one_at_a_time

    @property
    def shares(self) -> Shares:
        return Shares(self.gauge.within(self.budget), self.recall_budget)

    def presenter(self, thread_id: str) -> Presenter:
        blind = self.model is not None and self.model.profile.get("image_inputs") is False
        unseen = (
            None if blind else {m for t, m in self.refused_attachments.copy() if t == thread_id}
        )
        return Presenter(self.gauge.counter, bool(self.tools), self.message_filter, unseen)

    @property
    def tool_tokens(self) -> int:
        return self.gauge.counter.text(self.tools.schemas) if self.tools else 0

    def visible(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return self.message_filter(messages) if self.message_filter else messages

    def allowed(self, rows: list[Stored]) -> list[Stored]:
        """The stored messages that `message_filter` lets a model see."""
        if not self.message_filter:
            return rows
        uids = {message.id for message in self.visible([row.message() for row in rows])}
        return [row for row in rows if row.uid in uids]
