"""A chat model as upkeep uses it: with a cap, as little thinking as it allows, and no tools."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chatkeep.models.providers import Provider, is_openai, provider_of
from chatkeep.models.wrappers import Chat, models_in, with_each_model, without_arguments

_TOOLS = re.compile("tool|search|mcp_servers|code_execution|cached_content")
_FOR_REPLIES = re.compile(
    f"{_TOOLS.pattern}|think|thought|reasoning|effort|max_.*tokens|num_predict|output_config|format"
)
_LEAST_GEMINI_BUDGET = 128  # Version 2.5 has no levels, and its Pro cannot stop thinking.


def without_tools(chat: Chat) -> Chat:
    return with_each_model(without_arguments(chat, _TOOLS), lambda m: _without(m, _TOOLS))


def _without(model: Any, names: re.Pattern[str]) -> Any:
    """The model, without such arguments in the fields that pass anything on to the provider."""
    fields = ("model_kwargs", "extra_body", "additional_model_request_fields")
    update: dict[str, Any] = {
        field: {name: value for name, value in given.items() if not names.search(name)}
        for field in fields
        if isinstance(given := getattr(model, field, None), dict)
    }
    update |= dict.fromkeys(n for n in ("mcp_servers", "cached_content") if vars(model).get(n))
    return model.model_copy(update=update) if update else model


@dataclass(frozen=True)
class Frugal:
    cap: int
    schema: Mapping[str, Any] | None  # If the answer is to be JSON.
    sampling: Mapping[str, Any]  # For a local server. Hosted models may refuse such settings.

    def applied(self, chat: Chat, provider: Provider) -> Chat:
        """`provider` is that of the first model. Its fallbacks may have others."""
        first = next(models_in(chat))

        def changed(model: Any) -> Any:
            own = provider if model is first else provider_of(model)
            model = _without(model, _FOR_REPLIES)
            update = self._settings(model, own)
            return model.model_copy(update=update) if update else model

        return with_each_model(without_arguments(chat, _FOR_REPLIES), changed)

    def _settings(self, model: Any, provider: Provider) -> dict[str, Any]:
        profile = getattr(model, "profile", None) or {}
        least = next(iter(profile.get("reasoning_effort_levels") or ()), None)
        if is_openai(model):
            return self._for_openai(model, provider, least)
        if provider.name == "Gemini":
            budget = 0 if "flash" in model.model else _LEAST_GEMINI_BUDGET
            return {
                "max_output_tokens": self.cap,
                "thinking_config": None,
                "include_thoughts": None,
                "reasoning_effort": least,
                "thinking_budget": budget if "gemini-2.5" in model.model else None,
            }
        if provider.name == "Anthropic":  # Setting `reasoning_effort` would turn thinking on.
            effort = least and {"effort": least}
            off = dict.fromkeys(("thinking", "reasoning_effort"))
            return {"max_tokens": self.cap, "output_config": effort, **off}
        if provider.name == "Bedrock":
            effort = least if getattr(model, "reasoning_effort", None) else None
            return {"max_tokens": self.cap, "reasoning_effort": effort}
        if provider.name == "Ollama":
            form = {"format": dict(self.schema) if self.schema else None}
            return {"num_predict": self.cap, "reasoning": False, **form}
        return {}

    def _for_openai(self, model: Any, provider: Provider, least: str | None) -> dict[str, Any]:
        if model.use_responses_api or model.reasoning:
            reasoning = {"effort": least} if least else model.reasoning and {"effort": "low"}
            return {
                "max_tokens": self.cap,
                "use_responses_api": True,
                "use_previous_response_id": False,
                "reasoning": reasoning,
                "reasoning_effort": None,
            }
        body = {**(model.extra_body or {}), **provider.thinking_off, provider.cap_field: self.cap}
        if least and not provider.thinking_off:
            body["reasoning_effort"] = least
        if self.schema and provider.follows_schema:
            json_schema = {"name": "answer", "schema": self.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        elif self.schema:
            body["response_format"] = {"type": "json_object"}
        if provider.one_at_a_time:
            body |= {"temperature": 0, **self.sampling}
        return {"extra_body": body, "max_tokens": None}
