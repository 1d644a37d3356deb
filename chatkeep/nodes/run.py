"""What the nodes are given besides the state: the graph's settings, and this run's turn."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

from chatkeep.checkpoints.draft import Draft
from chatkeep.errors import UsageError
from chatkeep.messages import last_input, well_formed
from chatkeep.models.model import Model
from chatkeep.models.priority import priority_at
from chatkeep.models.providers import GENERIC
from chatkeep.models.wrappers import Chat
from chatkeep.nodes.state import State, Update
from chatkeep.request.prompt import Frame, Prompt
from chatkeep.request.repair import tool_calls
from chatkeep.turn.turn import Turn

RUN_KEY = "__chatkeep_run"  # Keys that start with two underscores stay out of checkpoints.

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
    context: Mapping[str, str]  # What the input gave for the prompt's variables.
    # A subgraph has no draft. Its state is only this turn, and its parent's saver keeps that.
    draft: Draft | None = None
    metadata: CheckpointMetadata = field(default_factory=lambda: CheckpointMetadata())
    erasures: str | None = None  # For a subgraph, `hosts.erasures` at the start of this run.
    handoff: Command[Any] | None = None  # A tool's command to the parent graph.
    replied: bool = False  # The final reply is complete.
    can_pause: bool = True  # It runs on a saver.
    paused: bool = False  # A tool has called `interrupt`.
    reader_left: bool = False  # The caller has closed the stream.
    _frame: Frame | None = None

    def conversation(self, state: State) -> list[BaseMessage]:
        """The window, followed by this turn's messages."""
        return state["messages"] if self.draft else self.turn.conversation(state["messages"])

    def frame(self, state: State) -> Frame:
        """The prompt and the tools, which stay the same for the whole turn."""
        if self._frame is None:
            said = last_input(self.turn.split(self.conversation(state))[1])
            frame = self.settings.prompt.frame(state.get("fields") or {}, said, self.context)
            self._frame = frame.with_tools(self.settings.tool_schemas)
        return self._frame

    def restored(self, state: State, conversation: list[BaseMessage]) -> Update:
        """What `recall` and `trim` gave. It is never saved, so a run that resumes repeats them."""
        frame = self.frame(state)
        recalled = self.turn.recall(conversation, frame)
        # A call that awaits its result is not part of any request yet.
        waiting = isinstance(last := conversation[-1], AIMessage) and tool_calls(last)
        sent = conversation[:-1] if waiting else conversation
        return {"recalled": recalled, "request": self.turn.fit(sent, frame, recalled)}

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
