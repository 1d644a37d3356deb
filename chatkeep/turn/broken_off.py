"""A turn that ends early, after a tool has done something. It is stored up to that result."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from chatkeep.messages import BROKEN_OFF, OWN_TOOLS, is_broken_off
from chatkeep.request.repair import split_turns
from chatkeep.storage import archive
from chatkeep.turn.base import Base


def work_in(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Up to the last result, which is marked. Nothing, if no tool of the app's has finished."""
    results = [index for index, message in enumerate(messages) if message.type == "tool"]
    if not any(_did_something(messages[index]) for index in results):
        return []
    *earlier, last = messages[: results[-1] + 1]
    metadata = last.response_metadata | {BROKEN_OFF: True}
    return [*earlier, last.model_copy(update={"response_metadata": metadata})]


def _did_something(result: BaseMessage) -> bool:
    return result.name not in OWN_TOOLS and vars(result)["status"] != "error"


def rejoined(
    window: list[BaseMessage], messages: Sequence[BaseMessage]
) -> list[BaseMessage] | None:
    """The conversation, if these messages go on with a turn that is stored as broken off."""
    marked = {message.id for message in window if is_broken_off(message)}
    if not (marked and any(message.id in marked for message in messages)):
        return None
    ids = {message.id for message in messages}
    turns = split_turns(window)
    stored = next(turn for turn in turns if turn[-1].id in marked & ids or turn is turns[-1])
    known = {message.id: message for message in stored}
    # A guard may have redacted one since.
    own = [
        known[m.id] if m.id in known and known[m.id].content == m.content else m for m in messages
    ]
    start = next((index for index, message in enumerate(stored) if message.id in ids), 0)
    return [*(m for turn in turns if turn is not stored for m in turn), *stored[:start], *own]


def unmarked(base: Base, conversation: list[BaseMessage]) -> tuple[Base, list[BaseMessage]]:
    """Take the mark off a turn that has gone on. Call it inside the commit's transaction."""
    window = base.window
    for index, message in enumerate(conversation[:-1]):
        if is_broken_off(message) and conversation[index + 1].type in ("ai", "tool"):
            metadata = {k: v for k, v in message.response_metadata.items() if k != BROKEN_OFF}
            plain = message.model_copy(update={"response_metadata": metadata})
            conversation = [*conversation[:index], plain, *conversation[index + 1 :]]
            if seq := window.positions.get(str(message.id)):
                archive.set_body(base.db, base.thread.address(seq), plain)
                messages = [plain if m.id == message.id else m for m in window.messages]
                window = replace(window, messages=messages, packed={})
    return base if window is base.window else replace(base, window=window), conversation
