"""Counting tokens: by estimate, by the user's function, or by a Hugging Face tokenizer."""

import inspect
import json
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from chatkeep.errors import UsageError
from chatkeep.messages import IMAGE_BLOCKS, attachments, readable, strings
from chatkeep.models.estimate import measure
from chatkeep.models.reasoning import FROM_TAGS

CounterSpec: TypeAlias = Callable[[Any], int] | BaseLanguageModel[Any] | str | os.PathLike[str]

ATTACHMENT_TOKENS = 1000  # About what providers charge for a photo, whatever its size in bytes.
MESSAGE_TOKENS = 5  # The role and the separators.

_DOCUMENT_CHARACTERS_PER_TOKEN = 25  # Of base64. A page of PDF is some 50 kB and 2,500 tokens.
_OPAQUE = frozenset({"type", "id", "signature", "encrypted_content", "cache_control", "extras"})
_CALL_BLOCKS = frozenset({"tool_use", "tool_call", "function_call"})


def counted_text(message: BaseMessage) -> str:
    """All the text that a message puts in a request."""
    text = readable(message.content)
    if not isinstance(message.content, str):
        text += "".join(_other_text(block) for block in message.content if isinstance(block, dict))
    if isinstance(message, AIMessage):
        if message.tool_calls:
            text += json.dumps(message.tool_calls, ensure_ascii=False, default=str)
        if FROM_TAGS not in message.additional_kwargs:
            text += message.additional_kwargs.get("reasoning_content") or ""
    return f"{message.name}: {text}" if message.name else text


def _other_text(block: dict[str, Any]) -> str:
    """Thinking, search results and the like."""
    if readable([block]) or block.get("type") in _CALL_BLOCKS:
        return ""
    return " ".join(strings([value for key, value in block.items() if key not in _OPAQUE]))


def attachment_tokens(message: BaseMessage) -> int:
    return sum(map(_attachment_tokens, attachments(message)))


def _attachment_tokens(block: dict[str, Any]) -> int:
    if block["type"] in IMAGE_BLOCKS:
        return ATTACHMENT_TOKENS
    parts = (
        sum(measure(text)) if " " in text else len(text) / _DOCUMENT_CHARACTERS_PER_TOKEN
        for text in strings(block)
    )
    return max(ATTACHMENT_TOKENS, int(sum(parts)))


class TokenCounter:
    """The default: an estimate that errs high, for ASCII and for other scripts apart."""

    is_estimate = True

    def __init__(self, narrow: float = 1, wide: float = 1) -> None:
        self._narrow, self._wide = narrow, wide

    def text(self, text: str) -> int:
        narrow, wide = measure(text)
        return math.ceil(narrow * self._narrow + wide * self._wide)

    def message(self, message: BaseMessage) -> int:
        return MESSAGE_TOKENS + self.text(counted_text(message)) + attachment_tokens(message)

    def messages(self, messages: Sequence[BaseMessage]) -> int:
        return sum(map(self.message, messages))

    def calibrated(self, text: str, reported: float) -> "TokenCounter":
        """A counter that would have given this text a tenth more than the provider reported."""
        narrow, wide = measure(text)
        factors = known = self._narrow, self._wide
        if self.is_estimate and wide > max(30, narrow / 10):
            factors = self._narrow, min(3, max(1.1 * (reported - 0.8 * narrow) / wide, 0.67))
        elif self.is_estimate and narrow > 100:
            factors = min(4, max(1.1 * (reported - wide * self._wide) / narrow, 1)), self._wide
        # With the same counter, the next turn can keep this one's measurements.
        return self if factors == known else TokenCounter(*factors)

    def clip(self, text: str, tokens: int, *, keep_end: bool = False) -> str:
        """The longest start, or end, of the text that is easily found to fit."""
        length = min(len(text), max(tokens, 0) * 1000)
        while length:
            part = text[-length:] if keep_end else text[:length]
            if (size := self.text(part)) <= tokens:
                return part
            length = int(length * tokens / size * 0.97)
        return ""


class _TokenizerCounter(TokenCounter):
    is_estimate = False

    def __init__(self, name: str) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        path = Path(name).expanduser()
        file = path / "tokenizer.json" if path.is_dir() else path
        try:
            is_file = file.is_file() or file.suffix == ".json"
            loaded = Tokenizer.from_file(str(file)) if is_file else Tokenizer.from_pretrained(name)
        except Exception as error:  # The library raises plain Exception.
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(
                f"token_counter: cannot load the tokenizer {name!r}. {cause}"
            ) from error
        self._tokenizer = loaded.compile()

    def text(self, text: str) -> int:
        encoded = self._tokenizer.encode(
            text, add_special_tokens=False, padding=None, truncation=None
        )
        return len(encoded.ids)


class _FunctionCounter(TokenCounter):
    is_estimate = False

    def __init__(self, function: Callable[[Any], int]) -> None:
        super().__init__()
        self._function = function
        # As in `trim_messages`, the annotation tells a counter of one message from that of a list.
        first = next(iter(inspect.signature(function).parameters.values()), None)
        self._takes_one = first is not None and first.annotation in (BaseMessage, "BaseMessage")

    def text(self, text: str) -> int:
        return self.message(HumanMessage(text)) if text else 0

    def message(self, message: BaseMessage) -> int:
        if attachments(message):
            plain = message.model_copy(update={"content": readable(message.content)})
            return self.message(plain) + attachment_tokens(message)
        return self._function(message if self._takes_one else [message])


def make_counter(spec: CounterSpec | None) -> TokenCounter:
    if spec is None:
        return TokenCounter()
    if isinstance(spec, str | os.PathLike):
        return _TokenizerCounter(os.fspath(spec))
    if isinstance(spec, BaseLanguageModel):
        return _FunctionCounter(spec.get_num_tokens_from_messages)
    return _FunctionCounter(spec)
