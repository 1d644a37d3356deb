"""What the tools of an agent's unfinished run have done."""

from itertools import takewhile

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR

from chatkeep.calls import saver_in
from chatkeep.checkpoints.contents import pending_results
from chatkeep.checkpoints.host import AGENT_CHECKPOINTS
from chatkeep.request.repair import tool_calls

_WITHHELD = "(The tool ran. Its result was not kept, since the agent's guards had not seen it.)"


def steps_of(following: list[BaseMessage]) -> list[BaseMessage]:
    """From the messages after that run's input, and from the agent's last checkpoints.

    A run that raised an error has none: its work is stored already, or else a guard stopped it.
    """
    steps = list(takewhile(lambda message: message.type in ("ai", "tool"), following))
    last = _last_checkpoints() if steps else []
    if not last or any(w[1] == ERROR for saved in last for w in saved.pending_writes or ()):
        return []
    pending = {result.tool_call_id: result for saved in last for result in pending_results(saved)}
    # A deep agent has already marked all the calls of a paused step as cancelled.
    steps = [
        pending.get(m.tool_call_id, m) if isinstance(m, ToolMessage) and m.status == "error" else m
        for m in steps
    ]
    asked = {call["id"] for message in steps for call in tool_calls(message)}
    answered = {vars(message).get("tool_call_id") for message in steps}
    return steps + [result for call, result in pending.items() if call in asked - answered]


def _last_checkpoints() -> list[CheckpointTuple]:
    config = ensure_config()
    saver, given = saver_in(config), config["configurable"]
    namespace = given["checkpoint_ns"].rpartition("|")[0]
    where = {"thread_id": given.get("thread_id"), "checkpoint_ns": namespace}
    try:
        return list(saver.list({"configurable": where}, limit=AGENT_CHECKPOINTS)) if saver else []
    except NotImplementedError:  # The saver has only async methods.
        return []


def without_unchecked(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Guards read results just before the next model call, so the last may hold what they hide."""
    count = len(list(takewhile(lambda message: message.type == "tool", reversed(messages))))
    checked = messages[: len(messages) - count]
    blank = {"content": _WITHHELD, "artifact": None}
    return [*checked, *(result.model_copy(update=blank) for result in messages[len(checked) :])]
