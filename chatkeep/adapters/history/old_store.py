"""`import_from`: an app's old history object or list, which is read once and never written."""

import asyncio
from typing import Any

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError
from chatkeep.messages import to_messages

_IN_PROCESS = {"InMemoryChatMessageHistory", "StreamlitChatMessageHistory"}


def checked(history: Any) -> Any:
    if _lives_in_this_process(history):
        raise UsageError(
            f"import_from was given a {type(history).__name__}, which lives only in this "
            "process. Its session ids need not be unique beyond it, so visitors could be shown "
            "each other's chats, and after a restart it has nothing to import. Either keep it, "
            "with no db: with_history(chain, get_session_history). Or give each visitor an id "
            "of their own, and have the factory return memory.chat_history(that_id)."
        )
    return history


def read(history: Any, loop: asyncio.AbstractEventLoop | None) -> list[BaseMessage]:
    if loop and hasattr(history, "aget_messages"):  # Some stores have no other way in.
        history = asyncio.run_coroutine_threadsafe(history.aget_messages(), loop).result()
    items = history if isinstance(history, list | tuple) else history.messages
    return [message for item in items for message in to_messages(item)]


def _lives_in_this_process(history: Any) -> bool:
    if _IN_PROCESS & {kind.__name__ for kind in type(history).__mro__}:
        return True
    # An app's own class needs a path, a client or at least a key to reach a store.
    state = getattr(history, "__dict__", {})
    only_data = all(isinstance(value, list | int | None) for value in state.values())
    return only_data and isinstance(state.get("messages"), list)
