"""What the nodes are given besides the state: the graph's settings, and this run's turn."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

from chatkeep.checkpoints.draft import Draft
from chatkeep.errors import UsageError
from chatkeep.memory.turn import Turn
from chatkeep.messages import last_input, well_formed
from chatkeep.models.model import Model
from chatkeep.models.priority import priority_at
from chatkeep.models.providers import GENERIC
from chatkeep.models.wrappers import Chat
from chatkeep.nodes.state import State
from chatkeep.request.prompt import Frame, Prompt

RUN_KEY = "__chatkeep_run"

RequestFields = (
    type[BaseModel] | Runnable[Any, Any] | Callable[[str], Mapping[str, Any] | BaseModel]
)


@dataclass(frozen=True)
class GraphSettings:
    model: Model
    chat: Chat  # The model, with the tools bound.
    prompt: Prompt
    tools: ToolNode | None
    tool_schemas: str
    max_tool_steps: int
    request_fields: RequestFields | None
    keep_checkpoints: int


@dataclass
class Run:
    settings: GraphSettings
    turn: Turn
    draft: Draft
    metadata: CheckpointMetadata  # For the turn's checkpoint.
    replied: bool = False  # The final reply is complete.
    paused: bool = False  # A tool has called `interrupt`.
    reader_left: bool = False  # The caller has closed the stream.
    _frame: Frame | None = None

    def frame(self, state: State) -> Frame:
        """The prompt and the tools, which stay the same for the whole turn."""
        if self._frame is None:
            said = last_input(self.turn.split(list(state["messages"]))[1])
            frame = self.settings.prompt.frame(state.get("fields") or {}, said)
            self._frame = frame.with_tools(self.settings.tool_schemas)
        return self._frame

    def replying(self) -> AbstractContextManager[None]:
        """Keep upkeep off the model's server, if that takes one request at a time."""
        provider = self.settings.model.provider
        if provider.one_at_a_time:
            return priority_at(provider.name).replying()
        return self.turn.settings.replying() if provider.name == GENERIC.name else nullcontext()

    def adopt_summary(self, state: Mapping[str, Any]) -> None:
        """A caller may have set the summary through `update_state`."""
        summary = state.get("summary") or ""
        if not isinstance(summary, str):
            raise UsageError(f"summary must be text, not {summary!r:.60}.")
        if summary != self.turn.notes["summary"]:
            self.turn.notes["summary"] = well_formed(summary).replace("\0", "")


def run_of(config: RunnableConfig) -> Run:
    return cast(Run, config["configurable"][RUN_KEY])
