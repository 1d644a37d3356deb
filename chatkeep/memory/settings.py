"""How memory is turned into requests, and how it is kept up."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable

from chatkeep.errors import UsageError
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Model
from chatkeep.models.priority import ReplyPriority, priority_at
from chatkeep.models.providers import DEFAULT_RECALL, GENERIC, Provider
from chatkeep.request.shares import DEFAULT_BUDGET, Shares
from chatkeep.request.window import MessageFilter
from chatkeep.storage.records import Stored

SUMMARY_WORDS = 150

FactKeys = bool | Mapping[str, str] | Iterable[str]


@dataclass(frozen=True)
class Settings:
    gauge: Gauge
    budget: int = DEFAULT_BUDGET
    memory_model: Model | None = None
    message_filter: MessageFilter | None = None
    recall_budget: int = DEFAULT_RECALL
    summary_instructions: str | None = None
    summary_words: int = SUMMARY_WORDS
    facts: bool | dict[str, str] = True
    timezone: tzinfo | None = None
    provider: Provider = GENERIC  # That of the model which replies, if it is known.
    # By thread and message, not by model: one broken image must not hide everybody else's.
    refused_attachments: deque[tuple[str, str | None]] = field(
        default_factory=lambda: deque(maxlen=1000)
    )

    def __post_init__(self) -> None:
        for name, least in {"budget": 1, "recall_budget": 0, "summary_words": 1}.items():
            check_whole_number(name, getattr(self, name), least)

    def shares(self, thread_id: str) -> Shares:
        return Shares(self.gauge.of(thread_id).within(self.budget), self.recall_budget)

    @property
    def reply_priority(self) -> ReplyPriority | None:
        """Set if the memory model's server takes one request at a time."""
        provider = self.memory_model.provider if self.memory_model else None
        return priority_at(provider.name) if provider and provider.one_at_a_time else None

    def replying(self) -> AbstractContextManager[None]:
        """Keep upkeep off the server while a reply from an unknown model is being written."""
        return self.reply_priority.replying() if self.reply_priority else nullcontext()

    def visible(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return self.message_filter(messages) if self.message_filter else messages

    def visible_rows(self, rows: list[Stored]) -> list[Stored]:
        """The stored messages that `message_filter` lets a model see."""
        if not self.message_filter:
            return rows
        uids = {message.id for message in self.visible([row.message() for row in rows])}
        return [row for row in rows if row.uid in uids]


def check_whole_number(name: str, value: object, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}.")


def as_fact_keys(given: FactKeys) -> bool | dict[str, str]:
    if isinstance(given, bool):
        return given
    keys = (
        dict(given)
        if isinstance(given, Mapping)
        else dict.fromkeys(given if isinstance(given, list | tuple | set) else [None], "")
    )
    if not all(isinstance(text, str) for pair in keys.items() for text in pair):
        raise UsageError(
            f'facts must be False, or keys as in {{"size": "shoe size"}}, not {given!r:.60}.'
        )
    return cast(dict[str, str], keys) or False


def as_filter(given: MessageFilter | Runnable[Any, Any] | None) -> MessageFilter | None:
    return given.invoke if isinstance(given, Runnable) else given
