"""Streams of a reply's tokens that belong to another graph, such as an agent or a parent."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langgraph.pregel._messages import StreamMessagesHandler

from chatkeep.models.replies import finish_reasons


def ends_reply(token: AIMessage) -> bool:
    if token.tool_calls:
        return False
    whole = not isinstance(token, AIMessageChunk)
    return whole or vars(token)["chunk_position"] == "last" or bool(finish_reasons(token))


class ReplyEnd:
    """Holds back the chunk that marks a reply's end until the turn is stored.

    A reader may close the stream on seeing it, and LangGraph then runs no further node.
    """

    def __init__(self) -> None:
        self._held: list[Callable[[], None]] = []

    def held_in(self, config: RunnableConfig, *others: BaseCallbackHandler) -> RunnableConfig:
        """The config for the model's call, with some `others` among its callbacks."""
        if not isinstance(given := config.get("callbacks"), BaseCallbackManager):
            return config
        callbacks = given.copy()
        for handler in given.inheritable_handlers:
            if isinstance(handler, StreamMessagesHandler):
                callbacks.remove_handler(handler)
                callbacks.add_handler(own := copy(handler))  # Other nodes share the original.
                own.stream = partial(self._pass_on, handler.stream)
        for handler in others:
            callbacks.add_handler(handler)
        return config | {"callbacks": callbacks}

    def release(self) -> None:
        while self._held:
            self._held.pop(0)()

    def _pass_on(self, send: Callable[[Any], None], chunk: Any) -> None:
        namespace, mode, (token, metadata) = chunk
        if not (isinstance(token, AIMessageChunk) and ends_reply(token)):
            self.release()
            return send(chunk)
        if token.content:  # No text waits, since the run may pause before the turn is stored.
            self.release()
            send((namespace, mode, (AIMessageChunk(content=token.content, id=token.id), metadata)))
            token = token.model_copy(update={"content": token.content[:0]})
        self._held.append(partial(send, (namespace, mode, (token, metadata))))
        return None
