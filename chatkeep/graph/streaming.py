"""Streams that keep a promise: a reply that was read to its end is stored, and no other.

Two things make that so. A chunk that shows the reply to be complete is held back until the turn is
stored. And when the caller leaves after some token, the run goes on briefly, to see whether that
token was the last.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from chatkeep.errors import UsageError
from chatkeep.graph.node import Abandoned
from chatkeep.nodes.run import Run
from chatkeep.token_streams import ends_reply
from chatkeep.turn.turn import GRACE_SECONDS

logger = logging.getLogger(__name__)


class Reader(BaseCallbackHandler):
    """Stands between a run and its caller. As a callback, it stops a reply that nobody reads."""

    raise_error = run_inline = ignore_chain = True

    def __init__(self, run: Run) -> None:
        self._run = run
        self._held: list[Any] = []
        self._saw_reply = False

    def on_llm_new_token(self, token: Any, **details: Any) -> None:
        if self._run.reader_left and token:
            raise Abandoned

    def listening(self, config: RunnableConfig, options: dict[str, Any]) -> RunnableConfig:
        streams_tokens = "messages" in (options.get("stream_mode") or ())
        return merge_configs(config, {"callbacks": [self]}) if streams_tokens else config

    def read(self, chunks: Generator[Any, None, None], end: Callable[[], None]) -> Iterator[Any]:
        """`end` stores a pause, once the run has stopped."""
        with closing(chunks):
            for chunk in chunks:
                try:
                    yield from self._passed(chunk)
                except GeneratorExit:
                    self._leave(chunks)
                    raise
        end()
        yield from self._held

    async def aread(
        self, chunks: AsyncGenerator[Any, None], end: Callable[[], Any]
    ) -> AsyncGenerator[Any, None]:
        async with aclosing(chunks):
            async for chunk in chunks:
                try:
                    for passed in self._passed(chunk):
                        yield passed
                except GeneratorExit:
                    await self._aleave(chunks)
                    raise
        await end()
        for held in self._held:
            yield held

    def _passed(self, chunk: Any) -> list[Any]:
        run, token = self._run, _reply_token(chunk)
        self._held.append(chunk)
        if not run.turn.stored:
            if token is None:
                final = run.ending or _is_pause(chunk)
            else:
                # Without a worker, upkeep comes before the stream's end, and no text waits for it.
                final = ends_reply(token) and (run.turn.settings.background or not token.content)
            if final:
                return []
        self._saw_reply |= token is not None
        passed, self._held = self._held, []
        return passed

    def _leave(self, chunks: Iterator[Any]) -> None:
        self._run.reader_left = True
        if self._saw_reply and not self._run.turn.stored:
            with self._run.turn.grace(), _unobserved():
                next(filter(_has_more_text, chunks), None)
        self._run.turn.release()  # Now, since closing the run waits for the model's next token.

    async def _aleave(self, chunks: AsyncIterator[Any]) -> None:
        self._run.reader_left = True
        if self._saw_reply and not self._run.turn.stored:
            with self._run.turn.grace(), _unobserved():
                await _until(_has_more_text, chunks)


async def reply_events(events: AsyncGenerator[Any, None]) -> AsyncIterator[Any]:
    """`astream_events`, with only the reply's tokens. Its run goes on whether or not it is read."""

    def is_text(event: Any) -> bool:
        return event["event"] == "on_chat_model_stream" and bool(event["data"]["chunk"].content)

    saw_reply = False
    async with aclosing(events):
        async for event in events:
            if event["event"] == "on_chat_model_stream" and TAG_NOSTREAM in event.get("tags", ()):
                continue
            saw_reply |= is_text(event)
            try:
                yield event
            except GeneratorExit:
                if saw_reply:
                    with _unobserved():
                        await _until(lambda e: is_text(e) or _starts_other_work(e), events)
                raise


def _starts_other_work(event: Any) -> bool:
    return event["event"] == "on_chain_start" and event["name"] in ("tools", "extract", "summarize")


async def _until(found: Callable[[Any], bool], items: AsyncIterator[Any]) -> None:
    async with asyncio.timeout(GRACE_SECONDS):
        async for item in items:
            if found(item):
                return


@contextmanager
def _unobserved() -> Iterator[None]:
    """The caller has left, so there is nobody to raise an error to."""
    try:
        yield
    except (Abandoned, TimeoutError, UsageError):  # The last is from a turn that was released.
        pass
    except Exception as error:
        logger.warning("A turn failed after its stream was closed: %r", error)


def _payload(chunk: Any) -> Any:
    """A chunk without the namespace and the mode that some stream options put around it."""
    if isinstance(chunk, dict) and {"type", "ns", "data"} <= chunk.keys():
        return chunk["data"]
    while isinstance(chunk, tuple) and chunk and not isinstance(chunk[0], BaseMessage):
        chunk = chunk[-1]
    return chunk


def _reply_token(chunk: Any) -> AIMessage | None:
    match _payload(chunk):
        case (AIMessage() as token, {"langgraph_node": "respond"}):
            return token
    return None


def _has_more_text(chunk: Any) -> bool:
    token = _reply_token(chunk)
    return token is not None and bool(token.content)


def _is_pause(chunk: Any) -> bool:
    payload = _payload(chunk)
    return isinstance(payload, dict) and "__interrupt__" in payload
