"""A chat model, with what is known about its provider."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM
from pydantic import SecretStr

from chatkeep.errors import IncompleteReplyError, RejectedError, TooLongError
from chatkeep.models import failures, replies
from chatkeep.models.frugal import Frugal, without_tools
from chatkeep.models.gauge import Gauge
from chatkeep.models.providers import GENERIC, Provider
from chatkeep.models.truncation import TruncatingServer
from chatkeep.models.wrappers import Chat, models_in

_LARGEST_CAP = 8192
_CONTINUATIONS = 8
_ENDLESS = "The provider kept pausing the reply to run its own tools. Ask for less at once."


class UnusableAnswerError(IncompleteReplyError):
    """The model read the request, and its answer was empty or cut off."""


@dataclass
class Model:
    chat: Chat
    gauge: Gauge
    provider: Provider = GENERIC
    window: int | None = None
    truncating: TruncatingServer | None = None
    without_retries: Chat | None = None  # For upkeep, which has retries of its own.
    _is_adjustable: bool = True
    _cap_factor: int = 1

    def ask(
        self, chat: Chat, messages: Sequence[BaseMessage], config: RunnableConfig, **options: Any
    ) -> BaseMessage:
        """One whole reply from `chat`, which is this model, perhaps with tools bound."""
        begun: list[BaseMessage] = []
        for _ in range(_CONTINUATIONS):
            try:
                reply = chat.invoke([*messages, *begun], config, **options)
            except Exception as error:
                explained = self._explain(error, messages)
                break
            if not replies.is_suspended(reply := self._joined(begun, reply)):
                return reply
            begun = [reply]
        else:
            explained = IncompleteReplyError(_ENDLESS)
        raise explained  # Outside the handler, since the original error can quote the key.

    async def aask(
        self, chat: Chat, messages: Sequence[BaseMessage], config: RunnableConfig
    ) -> BaseMessage:
        begun: list[BaseMessage] = []
        for _ in range(_CONTINUATIONS):
            try:
                reply = await chat.ainvoke([*messages, *begun], config)
            except Exception as error:
                explained = self._explain(error, messages)
                break
            if not replies.is_suspended(reply := self._joined(begun, reply)):
                return reply
            begun = [reply]
        else:
            explained = IncompleteReplyError(_ENDLESS)
        raise explained

    def checked(self, reply: Any) -> BaseMessage:
        # ChatOllama has no check of its own for a stream that was cut.
        return replies.checked(reply, needs_reason=self.provider.name == "Ollama")

    def _joined(self, begun: list[BaseMessage], reply: Any) -> BaseMessage:
        reply = self.checked(reply)
        return replies.continued(begun[0], reply) if begun else reply

    def _explain(self, error: Exception, sent: Sequence[BaseMessage]) -> Exception:
        settings = (value for model in models_in(self.chat) for value in vars(model).values())
        keys = [value.get_secret_value() for value in settings if isinstance(value, SecretStr)]
        return failures.explain(error, self.provider, keys, sent) or error

    def complete(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        thread_id: str,
        *,
        cap: int,
        schema: Mapping[str, Any] | None = None,
        sampling: Mapping[str, Any] | None = None,
    ) -> str:
        """Text that the user does not see, such as a summary, of at most `cap` tokens."""
        config = config | {"tags": [*config.get("tags", ()), TAG_NOSTREAM]}
        chat, gauge = self.without_retries or self.chat, self.gauge.of(thread_id)
        # The cap counts towards the window, of which requests leave a quarter free.
        largest = int(min(cap * self._cap_factor, _LARGEST_CAP, gauge.ceiling / 3))
        frugal = Frugal(largest, schema, sampling or {}).applied(chat, self.provider)
        try:
            try:
                reply = self.ask(
                    frugal if self._is_adjustable else without_tools(chat), messages, config
                )
            except RejectedError:
                if not self._is_adjustable or frugal == chat:
                    raise
                # Some models cannot stop thinking, and some servers have no JSON mode.
                reply = self.ask(without_tools(chat), messages, config)
                self._is_adjustable = False
        except TooLongError as error:
            gauge.lower(gauge.after_refusal(gauge.counter.messages(messages), error.window))
            raise
        if self.truncating and self.truncating.truncated(messages, reply, gauge):
            raise IncompleteReplyError("The server did not read the whole request.")
        if replies.was_cut_off(reply):
            if not reply.text.strip():  # It spent the cap on thinking.
                self._cap_factor = min(self._cap_factor * 4, 16)
            raise UnusableAnswerError("The answer was cut off.")
        if not (text := reply.text.replace("\0", "").strip()):
            raise UnusableAnswerError("The answer was empty.")
        return text
