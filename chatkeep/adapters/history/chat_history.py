"""A chatkeep thread with the methods of LangChain's `BaseChatMessageHistory`."""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, get_buffer_string
from langchain_core.runnables import ensure_config

from chatkeep.adapters.history.old_store import OldStore
from chatkeep.concurrency import in_own_thread, in_thread
from chatkeep.errors import UsageError
from chatkeep.forget.selection import delete_thread
from chatkeep.memory.api import Memory
from chatkeep.messages import checked_id, checked_user, to_messages
from chatkeep.storage import archive, threads
from chatkeep.storage.records import Thread
from chatkeep.turn import appending
from chatkeep.turn.current_turn import TURN_KEY
from chatkeep.turn.turn import Turn


class ChatHistory:
    """A live view: each call reads or writes the database."""

    def __init__(self, memory: Memory, session_id: str, user_id: str | None, old: Any) -> None:
        self.memory = memory
        self.session_id, self.user_id = checked_id(session_id, "session_id"), checked_user(user_id)
        self.old_store = OldStore(memory.db, old)
        # That class is deprecated, so it is never imported here. An app that uses it has loaded it.
        if module := sys.modules.get("langchain_core.chat_history"):
            module.BaseChatMessageHistory.register(ChatHistory)

    def __str__(self) -> str:
        return get_buffer_string(self.messages)

    @property
    def messages(self) -> list[BaseMessage]:
        return self._read(self._thread())

    @messages.setter
    def messages(self, messages: Sequence[BaseMessage]) -> None:
        raise UsageError("To send less, pass budget=. To replace, call clear() and add_messages().")

    async def aget_messages(self) -> list[BaseMessage]:
        return await in_thread(self._read, await self._athread())

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        if turn := self._turn_around_us():
            appending.append(self.memory.db, turn.thread, to_messages(list(messages)))
            turn.read(self._stored())
        else:
            self._thread()
            self.memory.append(self.session_id, list(messages), self.user_id)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        if self._turn_around_us():
            await in_thread(self.add_messages, messages)
        else:
            await self._athread()
            await self.memory.aappend(self.session_id, list(messages), self.user_id)

    def add_message(self, message: BaseMessage) -> None:
        self.add_messages([message])

    def add_user_message(self, message: HumanMessage | str) -> None:
        self.add_message(HumanMessage(message) if isinstance(message, str) else message)

    def add_ai_message(self, message: AIMessage | str) -> None:
        self.add_message(AIMessage(message) if isinstance(message, str) else message)

    def clear(self) -> None:
        """Erase the thread. Unlike `forget`, it leaves rewriting the file to the background."""
        delete_thread(self.memory.db, self.memory.saver, self.session_id, self.user_id)
        if turn := self._turn_around_us():
            turn.read(self._stored())

    async def aclear(self) -> None:
        await in_thread(self.clear)

    def _turn_around_us(self) -> Turn | None:
        """A chain may write to its own history. Its turn holds the lock, so it must not wait."""
        around = ensure_config()["configurable"]
        turn: Turn | None = around.get(TURN_KEY) if "message_history" in around else None
        ours = turn and turn.thread_id == self.session_id and turn.memory.db.same_as(self.memory.db)
        return turn if turn and ours and turn.is_open else None

    def _read(self, thread: Thread) -> list[BaseMessage]:
        return [row.as_given() for row in archive.read(self.memory.db, archive.live(thread))]

    def _stored(self) -> Thread:
        return threads.for_user(self.memory.db, self.session_id, self.user_id)

    def _thread(self) -> Thread:
        """The thread, with the old store's messages if this is its first use."""
        if not self.old_store.is_due(thread := self._stored()):
            return thread
        with self.memory.lock(self.session_id, self.user_id) as thread:
            return self.old_store.bring_over(thread)

    async def _athread(self) -> Thread:
        thread = await in_thread(self._stored)
        if not await in_thread(self.old_store.is_due, thread):
            return thread
        async with self.memory.alock(self.session_id, self.user_id) as thread:
            loop = asyncio.get_running_loop()
            return await in_own_thread(self.old_store.bring_over, thread, loop)
