"""`with_history`: the drop-in for `RunnableWithMessageHistory`."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableLike, coerce_to_runnable

from chatkeep.adapters.history.runnable import SESSION_ID, ChainWithHistory
from chatkeep.adapters.history.sessions import AppSessions, Factory, StoredSessions
from chatkeep.adapters.history.shapes import Keys
from chatkeep.errors import UsageError
from chatkeep.memory.api import Memory
from chatkeep.memory.settings import OptionsWithDatabase, resolved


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
    import_from: Factory | None = None,
    **options: Unpack[OptionsWithDatabase],
) -> ChainWithHistory:
    """Give a chain a history. docs/migration.md describes the parameters."""
    if get_session_history and import_from:
        raise UsageError("Pass the factory once: as get_session_history, or as import_from.")
    if get_session_history and options and not options.keys() & OptionsWithDatabase.__annotations__:
        # Only the wrapper has changed. The old class ignored these too, so apps pass some.
        warnings.warn(f"with_history ignores {', '.join(options)}.", stacklevel=2)
        options = {}
    specs = list(history_factory_config or [SESSION_ID])
    factory, keys = get_session_history or import_from, [spec.id for spec in specs]
    app = AppSessions(factory, keys) if factory else None
    db, checkpointer = options.pop("db", None), options.pop("checkpointer", None)
    sessions: AppSessions | StoredSessions
    if app and get_session_history and db is None and checkpointer is None:
        sessions, own_settings = app, resolved(options)
    else:
        memory = Memory(db, checkpointer=checkpointer, **options)  # type: ignore[misc]
        sessions, own_settings = StoredSessions(memory, keys, app), {}
    chain_keys = Keys(input_messages_key, output_messages_key, history_messages_key)
    chain: Runnable[Any, Any] = coerce_to_runnable(runnable)
    return ChainWithHistory(chain, chain_keys, specs, sessions, own_settings, name, config)
