"""From a model's name, or a LangChain object, to a `Model`."""

import re
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import Runnable

from chatkeep.errors import MissingExtraError, UsageError, needs_extra
from chatkeep.models import providers
from chatkeep.models.gauge import Gauge
from chatkeep.models.model import Model
from chatkeep.models.providers import PROVIDERS, Provider, is_openai, provider_of
from chatkeep.models.tokens import TokenCounter
from chatkeep.models.truncation import TruncatingServer
from chatkeep.models.wrappers import Chat, bound_arguments, models_in, with_each_model


def open_model(
    spec: Chat | str, gauge: Gauge, base_url: str | None = None, api_key: str | None = None
) -> Model:
    if isinstance(spec, str):
        if preset := providers.parse(spec, base_url):
            return _connected(*preset, gauge, base_url, api_key)
        spec = _from_langchain(spec, base_url=base_url, api_key=api_key)
    elif not isinstance(spec, Runnable):
        raise UsageError(f'model must be a chat model or "provider:name", not {spec!r:.60}.')
    elif base_url or api_key:
        raise UsageError("base_url and api_key go with a model given as text. Set them on yours.")
    chat = with_each_model(spec, _made_reliable)
    first, *fallbacks = map(provider_of, models_in(chat))
    for other in fallbacks:  # They all get the same request.
        marker = first.cache_marker if first.cache_marker == other.cache_marker else None
        first = replace(
            first,
            attachments=first.attachments & other.attachments,
            takes_names=first.takes_names and other.takes_names,
            takes_cache_key=first.takes_cache_key and other.takes_cache_key,
            cache_marker=marker,
        )
    if "cache_control" in str(bound_arguments(chat)):
        first = replace(first, cache_marker=None)
    return _described(chat, gauge, first)


def open_memory_model(
    spec: Chat | str, base_url: str | None = None, api_key: str | None = None
) -> Model:
    """Its window may be smaller than the budget, which was chosen for another model."""
    model = open_model(spec, Gauge(TokenCounter()), base_url, api_key)
    if model.window:
        model.gauge.set_window(model.window)
    return model


def _connected(
    provider: Provider, name: str, gauge: Gauge, base_url: str | None, api_key: str | None
) -> Model:
    if provider is PROVIDERS["local"]:
        with needs_extra("local"):
            from chatkeep.models.embedded import serve
        base_url, api_key = serve(name)
        name = name or "local"
    model = _described(providers.connect(provider, name, base_url, api_key), gauge, provider)
    # A streamed answer can be dropped half-way, to make room for a reply.
    options = {"streaming": True} if provider.one_at_a_time else {}
    model.without_retries = providers.connect(
        provider, name, base_url, api_key, max_retries=0, **options
    )
    return model


def _from_langchain(spec: str, **options: str | None) -> Chat:
    with needs_extra("langchain"):
        from langchain.chat_models import init_chat_model
    given: dict[str, Any] = {name: value for name, value in options.items() if value}
    try:
        chat: Chat = init_chat_model(spec, **given)
    except ImportError as error:  # Its message has the command that installs the package.
        raise MissingExtraError(str(error)) from error
    except Exception as error:  # Each vendor's package has its own, and they can quote a key.
        cause = re.sub(r"(?s)\[type=.*|Supported providers.*", "", str(error))
        raise UsageError(
            f"Cannot open the model {spec!r}: {' '.join(cause.split()):.300} Write provider:name, "
            f"with one of {', '.join(PROVIDERS)} or any that LangChain knows, or give a base URL."
        ) from None
    return chat


def _made_reliable(model: Any) -> Chat:
    """By default, most models pass off a stream that was cut as a whole reply."""
    gives_reasons = is_openai(model) or provider_of(model).name in (
        "Anthropic",
        "Gemini",
        "Bedrock",
    )
    if gives_reasons and model.require_finish_signal is None:
        model = model.model_copy(update={"require_finish_signal": True})
    if is_openai(model):
        from chatkeep.models.loops import for_any_loop

        return for_any_loop(model)
    return cast(Chat, model)


def _described(chat: Chat, gauge: Gauge, provider: Provider) -> Model:
    first = next(models_in(chat))
    profile, settings = getattr(first, "profile", None) or {}, vars(first)
    if profile.get("image_inputs") is False:
        provider = replace(provider, sees_images=False)
    window = settings.get("num_ctx") or provider.window or profile.get("max_input_tokens")
    model = Model(chat, gauge, provider, window)
    if provider.may_truncate:
        url = settings.get("openai_api_base") or settings.get("base_url") or provider.base_url
        name = str(settings.get("model_name") or settings.get("model"))
        model.truncating = TruncatingServer(url, name, is_ollama=provider.name == "Ollama")
        if settings.get("num_ctx"):
            gauge.set_window(settings["num_ctx"])
    return model
