"""Counting tokens: by estimate, by the user's function, or by a Hugging Face tokenizer."""

import inspect
import json
import math
import os
import re
import string
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from chatkeep.errors import UsageError
from chatkeep.messages import attachments, readable

CounterSpec: TypeAlias = Callable[[Any], int] | BaseLanguageModel[Any] | str | os.PathLike[str]

ATTACHMENT_TOKENS = 1000  # About what providers charge for a photo, whatever its size in bytes.
MESSAGE_TOKENS = 5  # The role and the separators.

_SHORT = 2000
_CHEAP = (string.ascii_lowercase + " ").encode()
_UPPER = string.ascii_uppercase.encode()
_ASCII = bytes(range(128))
_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_RARE_SCRIPT = re.compile("[\u0900-\u0dff\u1000-\u1dff\U00010000-\U0010ffff]")


def counted_text(message: BaseMessage) -> str:
    """All the text that a message puts in a request."""
    text = readable(message.content)
    if isinstance(message, AIMessage):
        if message.tool_calls:
            text += json.dumps(message.tool_calls, ensure_ascii=False, default=str)
        text += message.additional_kwargs.get("reasoning_content") or ""
    return f"{message.name}: {text}" if message.name else text


def measure(text: str) -> tuple[float, float]:
    """A high guess at the tokens of the text's ASCII, and of everything else.

    Tokenizers mostly agree on ASCII. On other scripts they differ threefold.
    """
    return _measure_again(text) if len(text) < _SHORT else _measure(text)


def _measure(text: str) -> tuple[float, float]:
    encoded = text.encode(errors="replace")
    rest = encoded.translate(None, _CHEAP)
    symbols = rest.translate(None, _UPPER)
    other_bytes = 0 if text.isascii() else len(symbols.translate(None, _ASCII))
    letters = len(encoded) - len(rest) - encoded.count(b" ")
    # Digits, punctuation and line breaks are often a token each.
    narrow = letters / 3.7 + (len(rest) - len(symbols)) / 2 + len(symbols) - other_bytes
    narrow += encoded.translate(_AS_ZERO).count(b" 0")  # A space joins a word, but not a number.
    narrow = max(narrow, (len(encoded) - other_bytes) / 4)
    if not other_bytes:
        return narrow, 0
    other_characters = len(text) - (len(encoded) - other_bytes)
    return narrow, (other_bytes - other_characters) * 0.75 + len(_RARE_SCRIPT.findall(text))


_measure_again = lru_cache(1024)(_measure)  # The window is counted again every turn.


class TokenCounter:
    """The default: an estimate that errs high, and learns from the usage that is reported."""

    def __init__(self) -> None:
        self._narrow = self._wide = 1.0

    def text(self, text: str) -> int:
        narrow, wide = measure(text)
        return math.ceil(narrow * self._narrow + wide * self._wide)

    def message(self, message: BaseMessage) -> int:
        media = ATTACHMENT_TOKENS * len(attachments(message))
        return MESSAGE_TOKENS + self.text(counted_text(message)) + media

    def messages(self, messages: Sequence[BaseMessage]) -> int:
        return sum(map(self.message, messages))

    def learn(self, narrow: float, wide: float, reported: float) -> None:
        """Rise at once, and sink slowly: too high a count costs little, too low a one a refusal."""
        if wide > max(30, narrow / 10):
            seen = 1.1 * (reported - 0.8 * narrow) / wide
            self._wide = min(3, max(seen, 0.9 * self._wide, 0.67))
        elif narrow > 100:
            seen = 1.1 * (reported - wide * self._wide) / narrow
            self._narrow = min(4, max(seen, 0.98 * self._narrow, 1))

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
    def __init__(self, function: Callable[[Any], int]) -> None:
        super().__init__()
        self._function = function
        # As in `trim_messages`, the annotation tells a counter of one message from that of a list.
        first = next(iter(inspect.signature(function).parameters.values()), None)
        self._takes_one = first is not None and first.annotation in (BaseMessage, "BaseMessage")

    def text(self, text: str) -> int:
        return self.message(HumanMessage(text)) if text else 0

    def message(self, message: BaseMessage) -> int:
        if media := attachments(message):
            plain = message.model_copy(update={"content": readable(message.content)})
            return self.message(plain) + ATTACHMENT_TOKENS * len(media)
        return self._function(message if self._takes_one else [message])


def make_counter(spec: CounterSpec | None) -> TokenCounter:
    if spec is None:
        return TokenCounter()
    if isinstance(spec, str | os.PathLike):
        return _TokenizerCounter(os.fspath(spec))
    if isinstance(spec, BaseLanguageModel):
        return _FunctionCounter(spec.get_num_tokens_from_messages)
    return _FunctionCounter(spec)
