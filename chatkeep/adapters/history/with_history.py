"""`with_history`: the drop-in for `RunnableWithMessageHistory`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableLike, coerce_to_runnable
from langgraph.checkpoint.base import BaseCheckpointSaver

from chatkeep.adapters.history.chain_call import ChainCall
from chatkeep.adapters.history.chat_history import ChatHistory
from chatkeep.adapters.history.exchanges import (
    BudgetedExchange,
    Exchange,
    ThreadExchange,
    WindowlessTurn,
)
from chatkeep.adapters.history.runnable import SESSION_ID, ChainWithHistory
from chatkeep.adapters.history.sessions import AppSessions, Factory, StoredSessions
from chatkeep.adapters.history.shapes import Keys
from chatkeep.errors import UsageError
from chatkeep.memory.api import Memory
from chatkeep.memory.settings import FactKeys, as_fact_keys, as_filter, check_whole_number
from chatkeep.models.gauge import Gauge
from chatkeep.models.specs import open_memory_model
from chatkeep.models.tokens import CounterSpec, make_counter
from chatkeep.models.wrappers import Chat
from chatkeep.request.window import MessageFilter
from chatkeep.storage.database import Location
from chatkeep.turn.turn import Turn


def with_history(
    runnable: RunnableLike[Any, Any],
    get_session_history: Factory | None = None,
    *,
    input_messages_key: str | None = None,
    output_messages_key: str | None = None,
    history_messages_key: str | None = None,
    history_factory_config: Sequence[ConfigurableFieldSpec] | None = None,
    name: str | None = None,
    config: RunnableConfig | None = None,
    db: Location | None = None,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    import_from: Factory | None = None,
    background: bool | None = None,
    upkeep_callbacks: Sequence[BaseCallbackHandler] = (),
    budget: int | None = None,
    memory_model: Chat | str | None = None,
    token_counter: CounterSpec | None = None,
    message_filter: MessageFilter | Runnable[Any, Any] | None = None,
    embeddings: Embeddings | None = None,
    recall_budget: int | None = None,
    summary_instructions: str | None = None,
    summary_words: int | None = None,
    facts: FactKeys | None = None,
    lock_timeout: float | None = None,
    **unknown: Any,
) -> ChainWithHistory:
    """Give a chain a history. docs/migration.md describes the parameters."""
    if unknown:  # The old class ignored them too, so apps pass some.
        warnings.warn(f"with_history ignores {', '.join(unknown)}.", stacklevel=2)
    if get_session_history and import_from:
        raise UsageError("Pass the factory once: as get_session_history, or as import_from.")
    if budget is not None:
        check_whole_number("budget", budget, 1)
    specs = list(history_factory_config or [SESSION_ID])
    factory, keys = get_session_history or import_from, [spec.id for spec in specs]
    app = AppSessions(factory, keys) if factory else None
    settings = {
        "budget": budget,
        "memory_model": open_memory_model(memory_model) if memory_model else None,
        "gauge": Gauge(make_counter(token_counter)) if token_counter else None,
        "message_filter": as_filter(message_filter),
        "recall_budget": recall_budget,
        "summary_instructions": summary_instructions,
        "summary_words": summary_words,
        "facts": None if facts is None else as_fact_keys(facts),
    }
    asked = _Asked({k: v for k, v in settings.items() if v is not None}, embeddings, lock_timeout)
    sessions: AppSessions | StoredSessions
    if app and get_session_history and db is None and checkpointer is None:
        if background is not None or upkeep_callbacks:
            raise UsageError("Pass background and upkeep_callbacks to your factory's Memory.")
        sessions = app
    elif asked.budgeted and budget is None:
        raise UsageError(
            "memory_model and the other memory settings need a budget, as in budget=8000."
        )
    else:
        memory = Memory(
            db,
            checkpointer=checkpointer,
            embeddings=embeddings,
            background=background,
            upkeep_callbacks=upkeep_callbacks,
        )
        memory.settings = replace(memory.settings, **asked.settings)
        memory.lock_timeout = memory.lock_timeout if lock_timeout is None else lock_timeout
        sessions = StoredSessions(memory, keys, app)
    chain_keys = Keys(input_messages_key, output_messages_key, history_messages_key)
    chain: Runnable[Any, Any] = coerce_to_runnable(runnable)
    return ChainWithHistory(chain, chain_keys, specs, sessions, asked.exchange, name, config)


@dataclass(frozen=True)
class _Asked:
    """The memory settings that `with_history` was given. They override those of the `Memory`."""

    settings: dict[str, Any]
    embeddings: Embeddings | None
    lock_timeout: float | None

    @property
    def budgeted(self) -> bool:
        return bool(self.settings.keys() - {"message_filter"}) or self.embeddings is not None

    def exchange(self, history: Any, call: ChainCall) -> Exchange:
        if not isinstance(history, ChatHistory):
            if self.settings or self.embeddings is not None:
                raise UsageError(
                    "budget= and the memory settings need a history that chatkeep stores, but the "
                    f"factory returned a {type(history).__name__}. End the factory with: "
                    "return memory.chat_history(session_id, import_from=old_history)"
                )
            return Exchange(history, call)
        memory = history.memory
        if self.embeddings is not None and memory.vectors is None:
            memory.use_embeddings(self.embeddings)
        budgeted = self.budgeted or memory.budgeted
        settings = replace(memory.settings, **self.settings)
        kind = Turn if budgeted else WindowlessTurn
        turn = kind(memory, history.session_id, history.user_id, settings)
        if self.lock_timeout is not None:
            turn.lock_timeout = self.lock_timeout
        return (BudgetedExchange if budgeted else ThreadExchange)(history, call, turn)
