"""A chat model, with what is known about its provider and what it has shown in use."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM
from pydantic import SecretStr

from chatkeep.errors import (
    IncompleteReplyError,
    RejectedError,
    TooLongError,
    UsageError,
    needs_extra,
)
from chatkeep.messages import storable
from chatkeep.models import failures, providers
from chatkeep.models.gauge import Gauge
from chatkeep.models.providers import GENERIC, PROVIDERS, Provider
from chatkeep.models.reasoning import without_think_tags
from chatkeep.models.tokens import TokenCounter

if TYPE_CHECKING:
    from langchain_openai.chat_models.base import BaseChatOpenAI

Chat: TypeAlias = Runnable[LanguageModelInput, Any]

_LARGEST_CAP = 8192


class UnusableAnswerError(IncompleteReplyError):
    """The model read the request, and its answer was empty or cut off."""


@dataclass
class Model:
    chat: Chat
    gauge: Gauge
    provider: Provider = GENERIC
    # For upkeep, which has retries of its own.
    without_retries: Chat | None = None
    _takes_options: bool = True
    _cap_factor: int = 1

    @property
    def profile(self) -> Mapping[str, Any]:
        return getattr(self.chat, "profile", None) or {}

    @property
    def window(self) -> int | None:
        return self.provider.window or self.profile.get("max_input_tokens")

    def ask(
        self, chat: Chat, messages: Sequence[BaseMessage], config: RunnableConfig, **options: Any
    ) -> BaseMessage:
        """One whole reply from `chat`, which is this model, perhaps with tools bound."""
        try:
            reply = chat.invoke(messages, config, **options)
        except Exception as error:
            explained = self._explain(error)
        else:
            return _whole(reply)
        raise explained  # Outside the handler: the original can quote the key.

    async def aask(
        self, chat: Chat, messages: Sequence[BaseMessage], config: RunnableConfig
    ) -> BaseMessage:
        try:
            reply = await chat.ainvoke(messages, config)
        except Exception as error:
            explained = self._explain(error)
        else:
            return _whole(reply)
        raise explained

    def _explain(self, error: Exception) -> Exception:
        key = getattr(self.chat, "openai_api_key", None)
        secret = key.get_secret_value() if isinstance(key, SecretStr) else ""
        return failures.explain(error, self.provider, secret) or error

    def complete(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        *,
        cap: int,
        schema: Mapping[str, Any] | None = None,
    ) -> str:
        """Text that the user does not see, such as a summary, of at most `cap` tokens."""
        config = config | {"tags": [*config.get("tags", ()), TAG_NOSTREAM]}
        chat = self.without_retries or self.chat
        options = self._options(cap, schema)
        try:
            try:
                reply = self.ask(chat, messages, config, **options)
            except RejectedError:
                if not options:
                    raise
                # Some models cannot stop thinking, and some servers have no JSON mode.
                reply = self.ask(chat, messages, config)
                self._takes_options = False
        except TooLongError as error:
            size = self.gauge.counter.messages(messages)
            self.gauge.lower(self.gauge.after_refusal(size, error.window))
            raise
        if self.gauge.truncated(messages, reply):
            raise IncompleteReplyError("The server did not read the whole request.")
        if failures.was_cut_off(reply):
            if not reply.text.strip():  # It spent the cap on thinking.
                self._cap_factor = min(self._cap_factor * 4, 16)
            raise UnusableAnswerError("The answer was cut off.")
        if not (text := reply.text.replace("\0", "").strip()):
            raise UnusableAnswerError("The answer was empty.")
        return text

    def _options(self, cap: int, schema: Mapping[str, Any] | None) -> dict[str, Any]:
        chat = self.chat
        if not (self._takes_options and _is_openai(chat)) or chat.use_responses_api:
            return {}
        # The cap counts towards the window, of which requests leave a quarter free.
        largest = min(cap * self._cap_factor, _LARGEST_CAP, self.gauge.ceiling / 3)
        body = {
            **(chat.extra_body or {}),  # A call's extra_body replaces the model's own.
            **providers.without_thinking(self.provider, self.profile).thinking_off,
            self.provider.cap_field: int(largest),
        }
        if schema and self.provider.follows_schema:
            json_schema = {"name": "answer", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        elif schema:
            body["response_format"] = {"type": "json_object"}
        if self.provider.one_at_a_time:  # Small models wander; large ones may refuse the setting.
            body["temperature"] = 0 if schema else 0.3
        return {"extra_body": body}


def _whole(reply: Any) -> BaseMessage:
    message = storable(AIMessage(reply) if isinstance(reply, str) else reply)
    failures.check_finished(message)
    return without_think_tags(message)


def _is_openai(chat: object) -> "TypeGuard[BaseChatOpenAI]":
    """Asked without importing OpenAI's SDK, which takes over half a second."""
    module = sys.modules.get("langchain_openai.chat_models.base")
    return module is not None and isinstance(chat, module.BaseChatOpenAI)


def open_model(
    spec: Chat | str, gauge: Gauge, base_url: str | None = None, api_key: str | None = None
) -> Model:
    if isinstance(spec, str):
        provider, name = providers.parse(spec, base_url)
        if provider is PROVIDERS["local"]:
            with needs_extra("local"):
                from chatkeep.models.embedded import serve
            base_url, api_key = serve(name)
            name = name or "local"
        chat = providers.connect(provider, name, base_url, api_key)
        # A streamed answer can be dropped half-way, to make room for a reply.
        options = {"streaming": True} if provider.one_at_a_time else {}
        once = providers.connect(provider, name, base_url, api_key, max_retries=0, **options)
        return Model(chat, gauge, provider, without_retries=once)
    if not isinstance(spec, Runnable):
        raise UsageError(f'model must be a chat model or "provider:name", not {spec!r:.60}.')
    if base_url or api_key:
        raise UsageError("base_url and api_key go with a model given as text. Set them on yours.")
    if _is_openai(spec):
        from chatkeep.models.loops import for_any_loop

        provider = providers.provider_at(spec.openai_api_base or "https://api.openai.com")
        # By default ChatOpenAI passes off a stream that was cut as a whole reply.
        return Model(
            for_any_loop(spec.model_copy(update={"require_finish_signal": True})), gauge, provider
        )
    return Model(spec, gauge)


def open_memory_model(
    spec: Chat | str, base_url: str | None = None, api_key: str | None = None
) -> Model:
    model = open_model(spec, Gauge(TokenCounter()), base_url, api_key)
    if model.window:
        model.gauge.lower(model.window // 2)
    return model
