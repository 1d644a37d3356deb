"""The memory settings, declared once for `create_graph`, `Memory` and `with_history`."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Any, Literal, Self, TypedDict, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.errors import UsageError, check_whole_number, needs_extra, refuse_unknown
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Model
from chatkeep.models.priority import ReplyPriority, priority_at
from chatkeep.models.providers import DEFAULT_RECALL, GENERIC, Provider
from chatkeep.models.specs import open_memory_model
from chatkeep.models.tokens import CounterSpec, TokenCounter, make_counter
from chatkeep.models.wrappers import Chat
from chatkeep.request.clock import as_zone
from chatkeep.request.shares import DEFAULT_BUDGET, Shares, default_budget
from chatkeep.request.window import MessageFilter
from chatkeep.storage.database import Location
from chatkeep.storage.records import Stored

FactKeys = bool | Mapping[str, str] | Iterable[str]

# A chain that is given only these still gets the whole history, as it did from the old wrapper.
_WITHOUT_BUDGET = {"message_filter", "background", "upkeep_callbacks", "lock_timeout", "read_tool"}


class Options(TypedDict, total=False):
    """The keywords, as docs/api.md describes them. None stands for the default."""

    budget: int | None
    memory_model: Chat | str | None
    token_counter: CounterSpec | None
    message_filter: MessageFilter | Runnable[Any, Any] | None
    embeddings: Embeddings | Literal["local"] | None
    recall_budget: int | None
    summary_instructions: str | None
    summary_words: int | None
    facts: FactKeys | None
    timezone: str | tzinfo | None
    background: bool | None
    upkeep_callbacks: Sequence[BaseCallbackHandler] | None
    lock_timeout: float | None
    read_tool: bool | None


class OptionsWithDatabase(Options, total=False):
    db: Location | None
    checkpointer: BaseCheckpointSaver[Any] | None


@dataclass(frozen=True)
class Settings:
    budget: int = DEFAULT_BUDGET
    memory_model: Model | None = None
    gauge: Gauge = field(default_factory=lambda: Gauge(TokenCounter()))
    message_filter: MessageFilter | None = None
    embeddings: Embeddings | None = None
    recall_budget: int = DEFAULT_RECALL
    summary_instructions: str | None = None
    summary_words: int = 150
    facts: bool | dict[str, str] = True
    timezone: tzinfo | None = None
    background: bool = True
    upkeep_callbacks: Sequence[BaseCallbackHandler] = ()
    lock_timeout: float = 120
    read_tool: bool = True
    given: frozenset[str] = frozenset()  # Those of the above that are not defaults.
    # What a front end knows.
    model: Model | None = None  # The one that replies.
    has_tools: bool = False
    always_dated: bool = False
    whole_history: bool = False  # There is no budget, and so no window.
    # By thread and message, not by model: one broken image must not hide everybody else's.
    refused_attachments: deque[tuple[str, str | None]] = field(
        default_factory=lambda: deque(maxlen=1000)
    )

    def changed(self, options: Mapping[str, Any]) -> Self:
        """The options have been through `resolved`."""
        return replace(self, **options, given=self.given.union(options))

    def for_model(self, model: Model) -> Self:
        """With what was left open taken from the model that replies."""
        budget = self.budget if "budget" in self.given else default_budget(model.window)
        recall = (self if "recall_budget" in self.given else model.provider).recall_budget
        keeper = self.memory_model or replace(model)
        return replace(self, model=model, budget=budget, recall_budget=recall, memory_model=keeper)

    def for_chain(self) -> Self:
        return replace(self, whole_history=self.given <= _WITHOUT_BUDGET and not self.model)

    @property
    def provider(self) -> Provider:
        return self.model.provider if self.model else GENERIC

    def shares(self, thread_id: str) -> Shares:
        total = self.gauge.of(thread_id).within(self.budget)
        return Shares(total, self.recall_budget)

    @property
    def reply_priority(self) -> ReplyPriority | None:
        """Set if the memory model's server takes one request at a time."""
        provider = self.memory_model.provider if self.memory_model else None
        return priority_at(provider.name) if provider and provider.one_at_a_time else None

    def replying(self) -> AbstractContextManager[None]:
        """Keep upkeep off a server that may be writing the reply."""
        if self.provider.one_at_a_time:
            return priority_at(self.provider.name).replying()
        priority = self.reply_priority if self.provider.name == GENERIC.name else None
        return priority.replying() if priority else nullcontext()

    def visible(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return self.message_filter(messages) if self.message_filter else messages

    def visible_rows(self, rows: list[Stored]) -> list[Stored]:
        """The stored messages that `message_filter` lets a model see."""
        if not self.message_filter:
            return rows
        uids = {message.id for message in self.visible([row.message() for row in rows])}
        return [row for row in rows if row.uid in uids]


def resolved(
    options: Mapping[str, Any], base_url: str | None = None, api_key: str | None = None
) -> dict[str, Any]:
    """`Options`, checked, as fields of `Settings`. The address and key are the memory model's."""
    refuse_unknown(options, Options.__annotations__)
    given = {name: value for name, value in options.items() if value is not None}
    for name, least in {"budget": 1, "recall_budget": 0, "summary_words": 1}.items():
        check_whole_number(name, given.get(name, least), least)
    if "token_counter" in given:
        given["gauge"] = Gauge(make_counter(given.pop("token_counter")))
    readers: dict[str, Callable[[Any], Any]] = {
        "message_filter": lambda rule: rule.invoke if isinstance(rule, Runnable) else rule,
        "memory_model": lambda spec: open_memory_model(spec, base_url, api_key),
        "embeddings": _as_embeddings,
        "facts": _as_fact_keys,
        "timezone": as_zone,
    }
    return given | {name: read(given[name]) for name, read in readers.items() if name in given}


def _as_embeddings(given: Embeddings | str) -> Embeddings:
    if not isinstance(given, str):
        return given
    if given != "local":
        raise UsageError(f'embeddings must be "local" or an Embeddings, not {given!r:.60}.')
    with needs_extra("local"):
        from chatkeep.models.embedder import LocalEmbeddings
    return LocalEmbeddings()


def _as_fact_keys(given: FactKeys) -> bool | dict[str, str]:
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
