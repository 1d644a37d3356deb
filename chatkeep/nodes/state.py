"""The graph's state. It stays small however long the thread is: the rest is in the archive."""

from typing import Annotated, Any

from langchain_core.messages import BaseMessage
from langgraph.channels import UntrackedValue
from langgraph.graph import add_messages
from typing_extensions import TypedDict

from chatkeep.request.attachments import Recalled
from chatkeep.turn.requests import Prepared


class Conversation(TypedDict):
    """What a caller sees: the recent messages, and a summary of the older ones."""

    messages: Annotated[list[BaseMessage], add_messages]
    summary: str


class State(Conversation):
    fields: dict[str, Any] | None  # From `interpret`.
    # These two quote other messages. They are never saved, so forgetting need not look for them.
    recalled: Annotated[Recalled, UntrackedValue]  # From `recall`.
    request: Annotated[Prepared, UntrackedValue]  # From `trim`.
    erasures: str  # In a subgraph, the fence. A paused turn cannot go on once it has changed.
    rewound_to: int | None  # Likewise: the message that the turn follows, if that is not the last.


Update = dict[str, Any]
