"""Joining a request's parts into the shape that every provider takes."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from chatkeep.messages import blocks_of
from chatkeep.request.quoting import inert

NO_REPLY = "(no reply)"
_NO_INPUT = "(no message)"


def assemble(messages: Sequence[BaseMessage], *, answered: bool = False) -> list[BaseMessage]:
    """One system message first, then roles that alternate from a user's message.

    If `answered`, the result ends on a reply.
    """
    system: dict[str, BaseMessage] = {}
    runs: list[list[BaseMessage]] = []
    previous = ""
    for message in messages:
        if (kind := message.type) == "system":
            system[message.text] = system.pop(message.text, message)  # A repeat counts as newer.
            continue
        if (previous, kind) == ("tool", "human"):
            runs.append([AIMessage(NO_REPLY)])
        if kind == previous != "tool":
            runs[-1].append(message)
        else:
            runs.append([message])
        previous = kind
    dialogue = list(map(_merged, runs))
    if dialogue and dialogue[0].type != "human":
        dialogue.insert(0, HumanMessage(_NO_INPUT))
    if answered and dialogue and dialogue[-1].type != "ai":
        dialogue.append(AIMessage(NO_REPLY))
    if not (answered or dialogue):
        dialogue.append(HumanMessage(_NO_INPUT))
    return [_merged(list(system.values()), fields_of=0), *dialogue] if system else dialogue


def signed(name: str | None, content: Any) -> Any:
    if not name:
        return content
    if isinstance(content, str):
        return f"{name}: {inert(content)}"
    blocks = blocks_of(HumanMessage(content))
    inert_blocks = (
        b | {"text": inert(b["text"])} if b.get("type") == "text" else b for b in blocks
    )
    return [{"type": "text", "text": f"{name}: "}, *inert_blocks]


def _merged(run: list[BaseMessage], fields_of: int = -1) -> BaseMessage:
    """Unlike `merge_message_runs`, this keeps the speakers and copies no more than it must."""
    if len(run) == 1:
        return run[0]
    several = len({message.name for message in run} - {None}) > 1
    if several:
        run = [
            m.model_copy(update={"content": signed(m.name, m.content), "name": None}) for m in run
        ]
    if all(isinstance(message.content, str) for message in run):
        content: Any = "\n\n".join(str(message.content) for message in run)
    else:
        content = [block for message in run for block in blocks_of(message)]
    return run[fields_of].model_copy(update={"content": content})
