"""`ChatOpenAI` for servers that are nearly OpenAI."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from chatkeep.models import echoes
from chatkeep.models.reasoning import ThinkTags, without_think_tags


class CompatibleChat(ChatOpenAI):
    """Keeps reasoning beside the text, and sends back what a server added to its tool calls."""

    wants_all_reasoning: bool = False

    def _get_request_payload(
        self, input_: LanguageModelInput, *, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, stop=stop, **kwargs)
        if payload.get("tools") and "messages" in payload:
            messages = self._convert_input(input_).to_messages()
            for message, sent in zip(messages, payload["messages"], strict=True):
                echoes.restore(message, sent)
                if self.wants_all_reasoning and sent["role"] == "assistant":
                    sent["reasoning_content"] = message.additional_kwargs.get(
                        "reasoning_content", ""
                    )
        return payload

    def _create_chat_result(
        self, response: Any, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        choices = (response if isinstance(response, dict) else response.to_dict())["choices"]
        for generation, choice in zip(result.generations, choices, strict=True):
            echoes.keep(choice["message"], generation.message)
            generation.message = without_think_tags(generation.message)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *args: Any, **kwargs: Any
    ) -> ChatGenerationChunk | None:
        converted = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        if converted and chunk.get("choices"):
            echoes.keep(chunk["choices"][0]["delta"], converted.message)
        return converted

    # The caller reports the tokens that these yield, so the base class gets no run manager.

    def _stream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        tags = ThinkTags()
        for chunk in super()._stream(messages, stop, **kwargs):
            yield _separated(chunk, tags)

    async def _astream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        tags = ThinkTags()
        async for chunk in super()._astream(messages, stop, **kwargs):
            yield _separated(chunk, tags)


def _separated(chunk: ChatGenerationChunk, tags: ThinkTags) -> ChatGenerationChunk:
    last = "finish_reason" in (chunk.generation_info or {})
    message = tags.apply(chunk.message, last)
    return ChatGenerationChunk(message=message, generation_info=chunk.generation_info)
