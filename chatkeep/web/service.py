"""What the page works on: the memory at once, and the model from the first message on."""

import logging
import threading
from collections.abc import Callable
from typing import Any, Self

from chatkeep import ChatGraph, Memory

_progress = logging.getLogger("chatkeep.progress")


class Download(logging.Handler):
    """How far the model's download has come."""

    state: dict[str, Any]

    def emit(self, record: logging.LogRecord) -> None:
        self.state = {"done": vars(record).get("done"), "total": vars(record).get("total")}


class Service:
    def __init__(
        self,
        memory: Memory,
        open_graph: Callable[[], ChatGraph],
        model: str,
        system_prompt: str,
        user_id: str | None,
        timezone: str | None,
    ) -> None:
        self._memory, self._open_graph = memory, open_graph
        self.model, self.system_prompt, self.user_id = model, system_prompt, user_id
        self.timezone = timezone
        self.graph: ChatGraph | None = None
        self.download = Download()
        self.download.state = {}
        self._loading = threading.Lock()

    @property
    def memory(self) -> Memory:
        """The graph's, once there is one, since its budget follows the model."""
        return self.graph.memory if self.graph else self._memory

    def load(self) -> ChatGraph:
        with self._loading:
            self.graph = self.graph or self._open_graph()
            return self.graph

    def __enter__(self) -> Self:
        _progress.setLevel(logging.DEBUG)
        _progress.addHandler(self.download)
        return self

    def __exit__(self, *exception: object) -> None:
        _progress.removeHandler(self.download)
        if self.graph:
            self.graph.close()
        self._memory.close()
