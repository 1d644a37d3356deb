"""The graph's state. It stays small however long the thread is: the rest is in the archive."""

from typing import Annotated, Any, Self

from langchain_core.messages import BaseMessage
from langgraph.channels import UntrackedValue
from langgraph.graph import add_messages
from typing_extensions import TypedDict

from chatkeep.request.builder import Recalled, Request


class Unsaved(UntrackedValue[Any]):
    """A value that quotes other messages. It is never saved, so forgetting need not look for it.

    A run that resumes is handed a fresh one along with its checkpoint.
    """

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        if isinstance(checkpoint, Recalled | Request):
            channel.update([checkpoint])
        return channel


class Conversation(TypedDict):
    """What a caller sees: the recent messages, and a summary of the older ones."""

    messages: Annotated[list[BaseMessage], add_messages]
    summary: str


class State(Conversation):
    fields: dict[str, Any] | None  # From `interpret`.
    recalled: Annotated[Recalled, Unsaved]  # From `recall`.
    request: Annotated[Request, Unsaved]  # From `trim`.
    erasures: str  # In a subgraph, from `recall`. A paused turn cannot go on once it has changed.
    rewound_to: int | None  # Likewise: the message that the turn follows, if that is not the last.


Update = dict[str, Any]
