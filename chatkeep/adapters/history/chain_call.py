"""One call of the user's chain: what goes in, and what has come out."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import BaseLLMOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase

from chatkeep.adapters.history.shapes import Keys, without_echo
from chatkeep.errors import UsageError
from chatkeep.models.tokens import TokenCounter
from chatkeep.turn.turn import GRACE_SECONDS


@dataclass
class ChainCall:
    chain: Runnable[Any, Any]
    keys: Keys
    value: Any
    inputs: list[BaseMessage] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = self.keys.inputs(self.value)

    def fed(self, history: list[BaseMessage]) -> Any:
        return self.keys.fed(self.value, history, self.inputs)

    def replies(self, output: Any) -> list[BaseMessage]:
        parsed = isinstance(_end_of(self.chain, -1), BaseLLMOutputParser)
        return without_echo(self.keys.outputs(output, parsed), self.inputs)

    def prompt_tokens(self, counter: TokenCounter) -> int:
        """What the chain's prompt adds to the input, if the chain starts with one."""
        if not isinstance(first := _end_of(self.chain, 0), BasePromptTemplate):
            return 0
        fed = self.fed([])
        values = fed if isinstance(fed, dict) else dict.fromkeys(first.input_variables, fed)
        if not set(first.input_variables) <= set(values):
            return 0  # The chain will say what is missing.
        prompt = first.format_prompt(**values).to_messages()
        return max(0, counter.messages(prompt) - counter.messages(self.inputs))


def _end_of(chain: Runnable[Any, Any], end: int) -> Runnable[Any, Any]:
    """The chain's first step or its last, without any wrappers."""
    if isinstance(chain, RunnableSequence):
        return _end_of(chain.steps[end], end)
    if isinstance(chain, RunnableBindingBase):
        return _end_of(chain.bound, end)
    return _end_of(chain.runnable, end) if isinstance(chain, RunnableWithFallbacks) else chain


class StreamedOutput(BaseCallbackHandler):
    """Adds a stream's chunks up. An agent's are only its steps, so its final report is used."""

    run_inline = True

    def __init__(self, call: ChainCall) -> None:
        self._call = call
        self._sum: Any = None
        self._reported: Any = None
        self.started = False

    def listening(self, config: RunnableConfig) -> RunnableConfig:
        if not isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
            return config
        callbacks = callbacks.copy()
        callbacks.add_handler(self, inherit=False)
        return config | {"callbacks": callbacks}

    def on_chain_end(self, outputs: Any, **details: Any) -> None:
        self._reported = outputs

    def add(self, chunk: Any) -> Any:
        try:
            self._sum = self._sum + chunk if self.started else chunk
        except TypeError:  # Parsers stream ever fuller versions of their result.
            self._sum = chunk
        self.started = True
        return chunk

    @property
    def value(self) -> Any:
        reported = isinstance(self._sum, dict) and isinstance(self._reported, dict)
        return self._reported if reported else self._sum

    def was_read_to_its_end(self, rest: Iterator[Any]) -> bool:
        """For a caller who has left: whether the rest of the stream adds nothing to the reply."""
        if read := self._reply_so_far():
            with suppress(Exception):  # There is nobody left to raise it to.
                return not any(self._adds_to(read, chunk) for chunk in rest)
        return False

    async def awas_read_to_its_end(self, rest: AsyncIterator[Any]) -> bool:
        if read := self._reply_so_far():
            with suppress(Exception):
                async with asyncio.timeout(GRACE_SECONDS):
                    async for chunk in rest:
                        if self._adds_to(read, chunk):
                            return False
                return True
        return False

    def _adds_to(self, read: list[Any], chunk: Any) -> bool:
        self.add(chunk)
        return self._reply_so_far() != read

    def _reply_so_far(self) -> list[Any]:
        """Empty until the chunks hold some of the reply."""
        try:
            replies = self._call.replies(self._sum)
        except UsageError:
            return []
        parts = (part for m in replies for part in (m.content, vars(m).get("tool_calls")))
        return list(filter(None, parts))
