"""Which thread a config names, and that thread as the old `BaseChatMessageHistory`."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, get_buffer_string

from chatkeep.errors import UsageError
from chatkeep.graph.calls import user_of
from chatkeep.memory import appending
from chatkeep.memory.api import Memory
from chatkeep.memory.forgetting import Eraser
from chatkeep.messages import checked_id, to_messages
from chatkeep.steps import in_thread
from chatkeep.storage import archive, origins, threads
from chatkeep.storage.records import Thread

Factory = Callable[..., Any]

_ESCAPES = str.maketrans({"%": "%25", "&": "%26", "=": "%3D"})


@dataclass
class History:
    """A live view of one thread."""

    memory: Memory
    keys: Mapping[str, Any]
    user_id: str | None
    old_store: Factory | None
    loop: asyncio.AbstractEventLoop | None = None  # The caller's, if it is async.

    def __str__(self) -> str:
        return get_buffer_string(self.messages)

    @classmethod
    def named_by(
        cls, names: Sequence[str], given: Mapping[str, Any], memory: Memory, old: Factory | None
    ) -> "History":
        if missing := [name for name in names if given.get(name) is None]:
            example = {"configurable": dict.fromkeys(names, "...")}
            raise UsageError(f"Missing keys {missing}. Pass the config {example}.")
        return cls(
            memory, {name: given[name] for name in names}, user_of(given.get("user_id")), old
        )

    @property
    def thread_id(self) -> str:
        """One key's value as it is. Several are written like a query string, so none collide."""
        values = {name: checked_id(value, name) for name, value in sorted(self.keys.items())}
        if len(values) == 1:
            return next(iter(values.values()))
        return "&".join(f"{name}={value.translate(_ESCAPES)}" for name, value in values.items())

    def bring_over(self, thread: Thread) -> None:
        """Read the old store, on first use only. The caller holds the thread."""
        db = self.memory.db
        if self.old_store is None or thread.id or any(origins.of(db, "thread", thread.name)):
            return
        if thread.user_id is not None and origins.of(db, "user", thread.user_id).forgotten:
            return
        if len(self.keys) > 1:
            old = self.old_store(**self.keys)
        else:
            takes_id = inspect.signature(self.old_store).parameters
            old = self.old_store(*self.keys.values()) if takes_id else self.old_store()
        if self.loop and hasattr(old, "aget_messages"):  # Some stores have no other way in.
            items = asyncio.run_coroutine_threadsafe(old.aget_messages(), self.loop).result()
        else:
            items = old.messages
        messages = [message for item in items for message in to_messages(item)]
        with db.transaction():
            if not origins.of(db, "thread", thread.name).forgotten:  # While we were reading.
                appending.append(db, thread, messages)
                origins.mark(db, "thread", thread.name, "imported")

    def _thread(self) -> Thread:
        thread = threads.for_user(self.memory.db, self.thread_id, self.user_id)
        if thread.id or self.old_store is None:
            return thread
        with self.memory.holding(self.thread_id, self.user_id) as thread:
            self.bring_over(thread)
        return thread

    @property
    def messages(self) -> list[BaseMessage]:
        return [
            row.as_given() for row in archive.read(self.memory.db, archive.live(self._thread()))
        ]

    @messages.setter
    def messages(self, messages: Sequence[BaseMessage]) -> None:
        raise UsageError("To send less, pass budget=. To replace, call clear() and add_messages().")

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._thread()
        self.memory.append(self.thread_id, list(messages), self.user_id)

    def add_message(self, message: BaseMessage) -> None:
        self.add_messages([message])

    def add_user_message(self, message: HumanMessage | str) -> None:
        self.add_message(HumanMessage(message) if isinstance(message, str) else message)

    def add_ai_message(self, message: AIMessage | str) -> None:
        self.add_message(AIMessage(message) if isinstance(message, str) else message)

    def clear(self) -> None:
        """Erase the thread. Unlike `forget`, this does not rewrite the file, which can be slow."""
        Eraser(self.memory.db, self.memory.saver).erase(self.thread_id, self.user_id, None)

    def on_this_loop(self) -> "History":
        return replace(self, loop=asyncio.get_running_loop())

    async def aget_messages(self) -> list[BaseMessage]:
        history = self.on_this_loop()
        return await in_thread(lambda: history.messages)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await in_thread(self.on_this_loop().add_messages, messages)

    async def aclear(self) -> None:
        await in_thread(self.clear)
