"""The graph's state. It stays small however long the thread is: the rest is in the archive."""

from typing import Annotated, Any

from langgraph.channels import UntrackedValue
from langgraph.graph import MessagesState

from chatkeep.memory.facts import Finding
from chatkeep.request.builder import Recalled, Request

THROUGH_THIS_TURN = -1  # As a cursor: the current turn's messages have no seq until it is saved.


class Conversation(MessagesState):
    """What a caller sees: the recent messages, and notes on the older ones."""

    summary: str


class State(Conversation):
    # Where the window stands in the archive: each stored message's seq, and the seq before them.
    positions: dict[str, int]
    before: int
    # `records.Notes` describes these.
    summarized: int
    offset: int
    skipped: bool
    extracted: int
    # For one turn, which they outlast only if it is paused.
    fields: dict[str, Any] | None
    learned: list[Finding] | None
    # For one run. Never saved.
    recalled: Annotated[Recalled, UntrackedValue]
    request: Annotated[Request | None, UntrackedValue]


Update = dict[str, Any]
