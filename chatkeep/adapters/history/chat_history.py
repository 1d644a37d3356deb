"""A chatkeep thread with the methods of LangChain's `BaseChatMessageHistory`."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, get_buffer_string
from langchain_core.runnables import ensure_config

from chatkeep.adapters.history import old_store
from chatkeep.concurrency import in_thread
from chatkeep.errors import UsageError
from chatkeep.forget.selection import delete_thread
from chatkeep.messages import checked_id, checked_user
from chatkeep.turn import adoption
from chatkeep.turn.base import Resources
from chatkeep.turn.current_turn import TURN_KEY
from chatkeep.turn.inputs import Source, dated
from chatkeep.turn.turn import Before, Turn


class ChatHistory:
    """A live view: each call reads or writes the database."""

    def __init__(self, memory: Resources, session_id: str, user_id: str | None, old: Any) -> None:
        self.memory, self._old = memory, old_store.checked(old)
        self.session_id, self.user_id = checked_id(session_id, "session_id"), checked_user(user_id)
        # That class is deprecated, so it is never imported here. An app that uses it has loaded it.
        if module := sys.modules.get("langchain_core.chat_history"):
            module.BaseChatMessageHistory.register(ChatHistory)

    def __str__(self) -> str:
        return get_buffer_string(self.messages)

    @property
    def messages(self) -> list[BaseMessage]:
        if self._awaits_import(turn := self._turn().read()):
            turn.locked(lambda: None, self.bringing_over())
        return turn.base.transcript()

    @messages.setter
    def messages(self, messages: Sequence[BaseMessage]) -> None:
        raise UsageError("To send less, pass budget=. To replace, call clear() and add_messages().")

    async def aget_messages(self) -> list[BaseMessage]:
        if await in_thread(self._awaits_import, turn := await in_thread(self._turn().read)):
            await turn.alocked(lambda: None, self.bringing_over(asyncio.get_running_loop()))
        return await in_thread(turn.base.transcript)

    def add_messages(self, messages: Any) -> None:
        if turn := self._turn_around_us():
            turn.append(dated(messages))
        else:
            turn = self._turn()
            turn.locked(partial(turn.append, dated(messages)), self.bringing_over())

    async def aadd_messages(self, messages: Any) -> None:
        if self._turn_around_us():
            await in_thread(self.add_messages, messages)
        else:
            turn, before = self._turn(), self.bringing_over(asyncio.get_running_loop())
            await turn.alocked(partial(turn.append, dated(messages)), before)

    def add_message(self, message: BaseMessage) -> None:
        self.add_messages([message])

    def add_user_message(self, message: HumanMessage | str) -> None:
        self.add_message(HumanMessage(message) if isinstance(message, str) else message)

    def add_ai_message(self, message: AIMessage | str) -> None:
        self.add_message(AIMessage(message) if isinstance(message, str) else message)

    def clear(self) -> None:
        """Erase the thread, and the file's bytes soon. Its messages may be added again."""
        memory = self.memory
        delete_thread(memory.db, memory.saver, self.session_id, self.user_id, bars_ids=False)
        if turn := self._turn_around_us():
            turn.read()

    async def aclear(self) -> None:
        await in_thread(self.clear)

    def question_of(self, message_id: str) -> BaseMessage:
        """The user's message in that message's turn."""
        turn = self._turn(replacing=message_id).read()
        turn.accept([], Source.VERBATIM)
        return turn.base.last_row().as_given()

    def bringing_over(self, loop: asyncio.AbstractEventLoop | None = None) -> Before:
        """Fills the thread from `import_from` on its first use. Async callers pass their `loop`."""
        read = None if self._old is None else partial(old_store.read, self._old, loop)
        return partial(adoption.from_old_store, self.memory.db, read)

    def _awaits_import(self, turn: Turn) -> bool:
        return self._old is not None and adoption.is_unused(self.memory.db, turn.base.thread)

    def _turn(self, replacing: str | None = None) -> Turn:
        settings = replace(self.memory.settings, whole_history=True)
        return Turn(self.memory, self.session_id, self.user_id, settings, replacing=replacing)

    def _turn_around_us(self) -> Turn | None:
        """A chain may write to its own history. Its turn holds the lock, so it must not wait."""
        around = ensure_config()["configurable"]
        turn: Turn | None = around.get(TURN_KEY) if "message_history" in around else None
        ours = turn and turn.thread_id == self.session_id and turn.memory.db.same_as(self.memory.db)
        return turn if turn and ours and turn.is_open else None
