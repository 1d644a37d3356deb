"""How each provider differs, and `provider:name` as a chat model."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeGuard
from urllib.parse import urlsplit

import regex
from pydantic import SecretStr

from chatkeep.errors import UsageError, without_password
from chatkeep.messages import IMAGE_BLOCKS

if TYPE_CHECKING:
    from langchain_openai.chat_models.base import BaseChatOpenAI

    from chatkeep.models.compatible import CompatibleChat

DEFAULT_RECALL = 3000
TIMEOUT = 300.0  # Thinking models can be silent for minutes.


@dataclass(frozen=True)
class Provider:
    name: str
    base_url: str | None = None
    hosts: str = "(?!)"  # A pattern for the hosts that may see the provider's key.
    key_variable: str | None = None
    cap_field: str = "max_tokens"
    thinking_off: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # For `CompatibleChat`.
    window: int | None = None
    recall_budget: int = DEFAULT_RECALL
    one_at_a_time: bool = False  # A second request would delay the reply, not run beside it.
    follows_schema: bool = False
    is_small: bool = False  # Its models get narrower questions about facts.
    may_truncate: bool = False  # It may drop the start of a long request instead of refusing it.
    attachments: frozenset[str] = IMAGE_BLOCKS  # The kinds that it is sent from earlier turns too.
    sees_images: bool = True
    takes_names: bool = True  # Otherwise a speaker is named in the text.
    wants_all_reasoning: bool = False  # With tools, that of earlier turns too.
    takes_cache_key: bool = False
    binds_thinking: bool = False  # A signature holds only while all before it is unchanged.
    cache_marker: Literal["cache_control", "cachePoint"] | None = None  # If it caches only those.

    def serves(self, url: str) -> bool:
        return bool(regex.fullmatch(self.hosts, urlsplit(url).hostname or ""))


_BY_URL = IMAGE_BLOCKS | {"video_url", "audio_url"}

GENERIC = Provider("the server", may_truncate=True, attachments=_BY_URL)
PROVIDERS = {
    "openai": Provider(
        "OpenAI",
        hosts=r"(\w+\.)?api\.openai\.com",
        key_variable="OPENAI_API_KEY",
        cap_field="max_completion_tokens",
        attachments=IMAGE_BLOCKS | {"file", "input_file"},
        takes_cache_key=True,
    ),
    "deepseek": Provider(
        "DeepSeek",
        "https://api.deepseek.com",
        r"api\.deepseek\.com",
        "DEEPSEEK_API_KEY",
        thinking_off={"thinking": {"type": "disabled"}},
        wants_all_reasoning=True,
    ),
    "dashscope": Provider(
        "DashScope",
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        r"dashscope(-intl|-us)?\.aliyuncs\.com",
        "DASHSCOPE_API_KEY",
        thinking_off={"enable_thinking": False},
        options={"streaming": True},  # Its thinking models refuse to answer any other way.
        attachments=_BY_URL,
    ),
    "ollama": Provider(
        "Ollama",
        "http://localhost:11434/v1",
        thinking_off={"reasoning_effort": "none"},
        window=4096,
        may_truncate=True,
        takes_names=False,
        one_at_a_time=True,
        follows_schema=True,
    ),
    "local": Provider(
        "the embedded model",
        thinking_off={"chat_template_kwargs": {"enable_thinking": False}},
        options={
            "max_tokens": 1024,
            "temperature": 0.3,
            "timeout": 1800,
            "stream_chunk_timeout": 1800,
        },
        window=4096,  # Half of what it is started with: a CPU reads a long request slowly.
        recall_budget=300,
        takes_names=False,
        one_at_a_time=True,
        follows_schema=True,
        is_small=True,
    ),
}

# Models that come as LangChain objects, by the name of their class or of a base of it.
BY_CLASS = {
    "ChatDeepSeek": replace(PROVIDERS["deepseek"], wants_all_reasoning=False),  # It sends none.
    "AzureChatOpenAI": replace(
        PROVIDERS["openai"],
        name="Azure",
        key_variable="AZURE_OPENAI_API_KEY",
        takes_cache_key=False,
    ),
    "ChatOllama": PROVIDERS["ollama"],
    "ChatAnthropic": Provider(
        "Anthropic",
        key_variable="ANTHROPIC_API_KEY",
        attachments=IMAGE_BLOCKS | {"file", "document", "search_result", "text-plain"},
        takes_names=False,
        binds_thinking=True,
        cache_marker="cache_control",
    ),
    "ChatGoogleGenerativeAI": Provider(
        "Gemini",
        key_variable="GOOGLE_API_KEY",
        attachments=IMAGE_BLOCKS | {"file", "media", "audio", "video"},
        takes_names=False,
    ),
    "ChatBedrockConverse": Provider(
        "Bedrock",
        key_variable="your AWS credentials",
        attachments=IMAGE_BLOCKS | {"file", "document", "video"},
        takes_names=False,
        binds_thinking=True,
        cache_marker="cachePoint",
    ),
}
_BEDROCK_CACHES = regex.compile(r"nova|claude-(?!v2|instant|3-(haiku|sonnet|opus|5-sonnet))")
# With a base URL, any other prefix is part of a model's name, as in qwen3:8b.
_LANGCHAIN_PREFIXES = """
    anthropic azure_ai azure_openai bedrock bedrock_converse cohere fireworks google_genai
    google_vertexai groq mistralai openrouter perplexity together xai
""".split()


def provider_at(url: str) -> Provider:
    return next((provider for provider in PROVIDERS.values() if provider.serves(url)), GENERIC)


def prefix_of(spec: str) -> str | None:
    prefix = spec.partition(":")[0]
    return prefix if prefix in PROVIDERS or prefix in _LANGCHAIN_PREFIXES else None


def parse(spec: str, base_url: str | None) -> tuple[Provider, str] | None:
    """The provider and the model's name. None if it is for `init_chat_model` to read."""
    prefix, _, name = spec.partition(":")
    if base_url and not regex.match(r"https?://[^/]", base_url):
        raise UsageError(
            f"base_url must start with http:// or https://: {without_password(base_url)}"
        )
    if base_url and prefix == "local":
        raise UsageError("A base URL needs the name of a model that the server there runs.")
    if prefix in PROVIDERS and (name or prefix == "local"):
        if base_url and prefix == "openai":  # "openai:" also just means the protocol.
            return provider_at(base_url), name
        return PROVIDERS[prefix], name
    if not spec or prefix in PROVIDERS:
        raise UsageError(f"The model {spec!r} lacks a name. Write provider:name.")
    return (provider_at(base_url), spec) if base_url and not prefix_of(spec) else None


def connect(
    provider: Provider, name: str, base_url: str | None, api_key: str | None, **options: Any
) -> "CompatibleChat":
    from chatkeep.models.compatible import CompatibleChat  # OpenAI's SDK is slow to import.
    from chatkeep.models.loops import for_any_loop

    url = base_url or provider.base_url
    model = CompatibleChat(
        **{"timeout": TIMEOUT, "stream_chunk_timeout": TIMEOUT, **provider.options, **options},
        model=name,
        wants_all_reasoning=provider.wants_all_reasoning,
        base_url=url,
        api_key=SecretStr(_key(provider, base_url, api_key)),
        stream_usage=True,
        require_finish_signal=True,
        use_responses_api=False if url else None,
    )
    model = for_any_loop(model)
    if provider is not PROVIDERS["openai"]:
        for client in (model.root_client, model.root_async_client):
            client.organization = client.project = None  # Read from OpenAI's variables.
    return model


def _key(provider: Provider, base_url: str | None, given: str | None) -> str:
    key, source = given, "The API key"
    if not key and provider.key_variable and (not base_url or provider.serves(base_url)):
        key, source = os.environ.get(provider.key_variable), provider.key_variable
        if not key:
            raise UsageError(f"{provider.name} needs a key. Set {provider.key_variable}.")
    # With no key at all, ChatOpenAI would send OPENAI_API_KEY to whichever server this is.
    key = (key or "none").strip()
    if not regex.fullmatch(r"[ -~]+", key):
        raise UsageError(f"{source} holds characters that no key has. Copy it again.")
    return key


def provider_of(model: Any) -> Provider:
    kinds = (kind.__name__ for kind in type(model).__mro__)
    provider = next((BY_CLASS[kind] for kind in kinds if kind in BY_CLASS), GENERIC)
    if provider is GENERIC and is_openai(model):
        provider = provider_at(model.openai_api_base or "https://api.openai.com")
        # ChatOpenAI sends no reasoning back, and the Responses API has no field for a name.
        return replace(provider, wants_all_reasoning=False, takes_names=not model.use_responses_api)
    unmarked = provider.name == "Bedrock" and not _BEDROCK_CACHES.search(model.model_id)
    if unmarked or "cache_control" in getattr(model, "model_kwargs", ()):
        return replace(provider, cache_marker=None)
    return provider


def is_openai(chat: object) -> "TypeGuard[BaseChatOpenAI]":
    """Asked without importing OpenAI's SDK, which takes over half a second."""
    module = sys.modules.get("langchain_openai.chat_models.base")
    return module is not None and isinstance(chat, module.BaseChatOpenAI)
