"""Finding the history that a call's config names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from chatkeep.adapters.history.chat_history import ChatHistory
from chatkeep.errors import UsageError
from chatkeep.memory.api import Memory
from chatkeep.messages import checked_id, user_of

Factory = Callable[..., Any]

_ESCAPES = str.maketrans({"%": "%25", "&": "%26", "=": "%3D"})


@dataclass(frozen=True)
class AppSessions:
    """The app's own factory decides, and is called as the old wrapper called it."""

    factory: Factory
    keys: Sequence[str]

    def history(self, configurable: Mapping[str, Any]) -> Any:
        parameters = list(inspect.signature(self.factory).parameters)
        if not parameters and len(self.keys) == 1:
            return self.factory()
        values = _values(self.keys, configurable)
        if len(values) == 1:
            return self.factory(*values.values())
        if set(parameters) != set(values):
            raise UsageError(
                f"Expected keys {sorted(values)} do not match parameter names "
                f"{sorted(parameters)} of get_session_history."
            )
        return self.factory(**values)


@dataclass(frozen=True)
class StoredSessions:
    """`with_history(db=...)`: the keys name a thread. An old factory still runs its checks."""

    memory: Memory
    keys: Sequence[str]
    old: AppSessions | None

    def history(self, configurable: Mapping[str, Any]) -> ChatHistory:
        given = {"session_id": configurable.get("thread_id"), **configurable}
        thread_id = _thread_id(_values(self.keys, given))
        old = self.old.history(given) if self.old else None
        if isinstance(old, ChatHistory):
            return old
        if self.old and old is None:
            raise UsageError("The import_from factory returned None instead of a history.")
        return self.memory.chat_history(thread_id, user_of(given.get("user_id")), old)

    def factory(self, *values: Any, **named: Any) -> ChatHistory:
        return self.history(dict(zip(self.keys, values, strict=False)) | named)


def _values(keys: Sequence[str], configurable: Mapping[str, Any]) -> dict[str, Any]:
    """A session id of None would put strangers in one history. Other keys may well be None."""
    absent = [key for key in keys if key not in configurable]
    if missing := absent or [
        key for key in keys if key == "session_id" and configurable[key] is None
    ]:
        example = {"configurable": dict.fromkeys(keys, "...")}
        raise UsageError(
            f"Missing keys {sorted(missing)} in config['configurable']. Pass the config {example}."
        )
    return {key: configurable[key] for key in keys}


def _thread_id(keys: Mapping[str, Any]) -> str:
    """One key's value as it is. Several are written like a query string, so that none collide."""
    values = {name: checked_id(value, name) for name, value in sorted(keys.items())}
    if len(values) == 1:
        return next(iter(values.values()))
    return "&".join(f"{name}={value.translate(_ESCAPES)}" for name, value in values.items())
