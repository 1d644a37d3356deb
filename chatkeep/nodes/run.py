"""What the nodes are given besides the state: the graph's settings, and this run's turn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

from chatkeep.memory.settings import Settings
from chatkeep.messages import last_input
from chatkeep.models.model import Model
from chatkeep.models.wrappers import Chat
from chatkeep.nodes.state import State, Update
from chatkeep.request.prompt import Frame, Prompt
from chatkeep.turn.turn import Turn

RUN_KEY = "__chatkeep_run"  # Keys that start with two underscores stay out of checkpoints.

RequestFields = (
    type[BaseModel] | Runnable[Any, Any] | Callable[[str], Mapping[str, Any] | BaseModel]
)


@dataclass(frozen=True)
class GraphSettings:
    memory: Settings
    model: Model
    chat: Chat  # The model, with the tools bound.
    prompt: Prompt
    tools: ToolNode | None
    tool_schemas: str
    max_tool_steps: int | None
    request_fields: RequestFields | None
    keep_checkpoints: int


class Run(ABC):
    """One call of the graph. A subclass knows where its state is kept."""

    def __init__(self, settings: GraphSettings, turn: Turn) -> None:
        self.settings, self.turn = settings, turn
        self.context: Mapping[str, str] = {}  # What the input gave for the prompt's variables.
        self.resumed = False  # It began inside a turn, and so lacks what is never saved.
        self.handoff: Command[Any] | None = None  # A tool's command to the parent graph.
        self.returns_direct = False  # The tools that were just called end the turn.
        self.ending = False  # The final reply is complete, or a tool has paused the turn.
        self.has_unsaved_work = False  # A tool has finished since the run began.
        self.reader_left = False  # The caller has closed the stream.
        self._frame: Frame | None = None

    @abstractmethod
    def conversation(self, state: State) -> list[BaseMessage]:
        """The window, followed by this turn's messages."""

    @abstractmethod
    def commit(self, state: State, config: RunnableConfig) -> Update:
        """Store the turn, and make the state follow what was stored."""

    def enter(self, state: State) -> None:
        """Called before each node."""
        return

    def for_model(self, config: RunnableConfig) -> RunnableConfig:
        return config

    def hand_off(self, command: Command[Any]) -> None:
        """Only a subgraph has a parent to go to."""
        return

    def for_resuming(self) -> Update:
        """What the state must keep, for a turn that is paused to go on."""
        return {}

    def with_summary(self) -> Update:
        """What upkeep has written since the commit."""
        return {}

    def frame(self, state: State) -> Frame:
        """The prompt and the tools, which stay the same for the whole turn."""
        if self._frame is None:
            said = last_input(self.turn.base.split(self.conversation(state))[1])
            frame = self.settings.prompt.frame(state.get("fields") or {}, said, self.context)
            self._frame = frame.with_tools(self.settings.tool_schemas)
        return self._frame


def run_of(config: RunnableConfig) -> Run:
    return cast(Run, config["configurable"][RUN_KEY])
