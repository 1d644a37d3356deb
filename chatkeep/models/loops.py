"""Lets one `ChatOpenAI` be awaited from several event loops, as repeated `asyncio.run` does.

By default it keeps connections that belong to the first loop, and fails once that has closed.
"""

import asyncio
from typing import Any, TypeVar

from langchain_openai.chat_models.base import BaseChatOpenAI
from openai import DefaultAsyncHttpxClient

from chatkeep.concurrency import in_thread

C = TypeVar("C", bound=BaseChatOpenAI)


class _ClientPerLoop(DefaultAsyncHttpxClient):
    def __init__(self) -> None:
        super().__init__()
        self._by_loop: dict[asyncio.AbstractEventLoop, DefaultAsyncHttpxClient] = {}

    async def send(self, *args: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in [old for old in list(self._by_loop) if old.is_closed()]:
                self._by_loop.pop(closed, None)
            self._by_loop.setdefault(loop, await in_thread(DefaultAsyncHttpxClient))
        return await self._by_loop[loop].send(*args, **kwargs)


def for_any_loop(chat: C) -> C:
    """A copy of the model, unless its owner has chosen how it connects."""
    root = chat.root_async_client
    if chat.http_async_client or root is None or chat.async_client is not root.chat.completions:
        return chat
    root = root.with_options(http_client=_ClientPerLoop())
    return chat.model_copy(
        update={"root_async_client": root, "async_client": root.chat.completions}
    )
