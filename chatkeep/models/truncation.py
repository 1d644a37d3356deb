"""Servers, such as Ollama, that drop the start of a long request and answer all the same."""

import json
import math
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from time import monotonic
from urllib.parse import urljoin

from langchain_core.messages import BaseMessage

from chatkeep.errors import TooLongError
from chatkeep.messages import last_input
from chatkeep.models.estimate import fewest_tokens
from chatkeep.models.gauge import ThreadGauge, reported_tokens

_ASK_EVERY_SECONDS = 60


@dataclass
class TruncatingServer:
    url: str | None
    model_name: str
    is_ollama: bool
    _asked: float = -math.inf

    def check_input(self, request: Sequence[BaseMessage], gauge: ThreadGauge) -> None:
        """The server would answer a part of the input, without saying so."""
        if (window := gauge.shared.window) < math.inf and fewest_tokens(
            last_input(request).text
        ) > window:
            raise TooLongError(
                f"This message is too long for the model, whose window is {window:,} tokens. "
                "Shorten or split it."
            )

    def truncated(
        self, request: Sequence[BaseMessage], reply: BaseMessage, gauge: ThreadGauge
    ) -> bool:
        """Whether it dropped part of this request. If so, later requests are made to fit."""
        truncated = gauge.was_truncated(request, reply)
        if (truncated or self.is_ollama) and (window := self._ask_window()):
            gauge.shared.note_window(window)
        if truncated:
            gauge.lower(0.9 * reported_tokens(reply))
        return truncated

    def _ask_window(self) -> int | None:
        """Ollama states the window of each model that it has loaded."""
        if not self.url or monotonic() < self._asked + _ASK_EVERY_SECONDS:
            return None
        self._asked = monotonic()
        with (
            suppress(OSError, HTTPException, ValueError, LookupError, TypeError),
            urllib.request.urlopen(urljoin(self.url, "/api/ps"), timeout=2) as response,
        ):
            loaded = {m["name"]: m["context_length"] for m in json.load(response)["models"]}
            return int(loaded.get(self.model_name) or loaded[f"{self.model_name}:latest"])
        return None
