"""A chat model, with what is known about its provider and what it has shown in use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeAlias

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_openai.chat_models.base import BaseChatOpenAI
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
from chatkeep.models.loops import for_any_loop
from chatkeep.models.providers import GENERIC, PROVIDERS, Provider
from chatkeep.models.reasoning import without_think_tags
from chatkeep.steps import Steps, call

Chat: TypeAlias = Runnable[LanguageModelInput, Any]

_LARGEST_CAP = 8192
_SLOW_SECONDS = 3
_LONGEST_REST = 600


class UnusableAnswerError(IncompleteReplyError):
    """The model read a chore's request, and its answer was empty or cut off."""


@dataclass
class Model:
    chat: Chat
    gauge: Gauge
    provider: Provider = GENERIC
    # For work that the next turn repeats if it fails, where retries would only delay this one.
    impatient: Chat | None = None
    _takes_options: bool = True
    _cap_factor: int = 1
    _rests_until: float = -math.inf

    @property
    def profile(self) -> Mapping[str, Any]:
        return getattr(self.chat, "profile", None) or {}

    @property
    def window(self) -> int | None:
        return self.provider.window or self.profile.get("max_input_tokens")

    def ask(
        self, chat: Chat, messages: Sequence[BaseMessage], config: RunnableConfig, **options: Any
    ) -> Steps[BaseMessage]:
        """One whole reply from `chat`, which is this model, perhaps with tools bound."""
        try:
            reply = yield from call(chat, messages, config, **options)
        except Exception as error:
            key = getattr(self.chat, "openai_api_key", None)
            secret = key.get_secret_value() if isinstance(key, SecretStr) else ""
            explained = failures.explain(error, self.provider, secret)
            if explained is None:
                raise
        else:
            reply = storable(AIMessage(reply) if isinstance(reply, str) else reply)
            failures.check_finished(reply)
            return without_think_tags(reply)
        raise explained  # Outside the handler: the original can quote the key.

    def chore(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        *,
        cap: int,
        schema: Mapping[str, Any] | None = None,
    ) -> Steps[str]:
        """Text that the user does not see, from a model that has read all of the request."""
        started = monotonic()
        try:
            return (yield from self._chore(messages, config, cap, schema))
        except Exception:
            # A turn ends only when its chores have, so a slow failure must not recur every turn.
            if (spent := monotonic() - started) > _SLOW_SECONDS:
                self._rests_until = monotonic() + min(10 * spent, _LONGEST_REST)
            raise

    @property
    def resting(self) -> bool:
        return monotonic() < self._rests_until

    def _chore(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        cap: int,
        schema: Mapping[str, Any] | None,
    ) -> Steps[str]:
        config = config | {"tags": [*config.get("tags", ()), TAG_NOSTREAM]}
        chat = self.impatient or self.chat
        options = self._options(cap, schema)
        try:
            try:
                reply = yield from self.ask(chat, messages, config, **options)
            except RejectedError:
                if not options:
                    raise
                # Some models cannot stop thinking, and some servers have no JSON mode.
                reply = yield from self.ask(chat, messages, config)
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
        if not (self._takes_options and isinstance(chat, BaseChatOpenAI)) or chat.use_responses_api:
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
        impatient = providers.connect(provider, name, base_url, api_key, max_retries=0)
        return Model(chat, gauge, provider, impatient)
    if not isinstance(spec, Runnable):
        raise UsageError(f'model must be a chat model or "provider:name", not {spec!r:.60}.')
    if base_url or api_key:
        raise UsageError("base_url and api_key go with a model given as text. Set them on yours.")
    if isinstance(spec, BaseChatOpenAI):
        provider = providers.provider_at(spec.openai_api_base or "https://api.openai.com")
        # By default ChatOpenAI passes off a stream that was cut as a whole reply.
        return Model(
            for_any_loop(spec.model_copy(update={"require_finish_signal": True})), gauge, provider
        )
    return Model(spec, gauge)
