"""What a checkpoint holds: the graph's state, and where that state stands in the archive."""

import re
from collections.abc import Mapping
from typing import Any, cast

import ormsgpack
from langchain_core.messages import BaseMessage, ChatMessage, ToolMessage
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import TASKS

from chatkeep.storage import archive
from chatkeep.storage.database import Database
from chatkeep.storage.records import Notes, Thread, Window, blank_notes

_HEAVY_CHARACTERS = 8000
_AT_MESSAGE = "00000000-0000-4000-8000-"
_STUB = "chatkeep_archived"
_NEXT = "branch:to:"  # A checkpoint has a value of this name for each node that runs next.


def values_of(window: Window, notes: Notes) -> dict[str, Any]:
    position = {"positions": window.positions, "before": window.before}
    return {"messages": list(window.messages), **position, **notes, "format": 2}


def notes_in(values: Mapping[str, Any]) -> Notes:
    return cast(Notes, {name: values.get(name) or blank for name, blank in blank_notes().items()})


def has_unfinished_turn(values: Mapping[str, Any]) -> bool:
    stored = values.get("positions", {})
    return any(message.id not in stored for message in values.get("messages", ()))


def pending_results(saved: CheckpointTuple) -> list[ToolMessage]:
    """Those of tools that finished, while another of the same step paused or failed."""
    written = (value for _, channel, value in saved.pending_writes or () if channel == "messages")
    messages = (m for value in written for m in (value if isinstance(value, list) else [value]))
    return [message for message in messages if isinstance(message, ToolMessage)]


def has_next_node(values: Mapping[str, Any]) -> bool:
    return any(name.startswith(_NEXT) for name in values)


def waits_for(values: Mapping[str, Any]) -> set[str]:
    """The nodes that run next."""
    named = {name.removeprefix(_NEXT) for name in values if name.startswith(_NEXT)}
    return named | {send.node for send in values.get(TASKS, ())}


def id_at(seq: int) -> str:
    """A checkpoint id that stands for the thread as it was after a message. Nothing is stored."""
    return f"{_AT_MESSAGE}{seq:012x}"


def seq_in(checkpoint_id: str | None) -> int | None:
    found = re.fullmatch(f"{_AT_MESSAGE}([0-9a-f]{{12}})", str(checkpoint_id))
    return int(found[1], 16) if found else None


def window_in(db: Database, thread: Thread, values: Mapping[str, Any]) -> Window:
    """The checkpoint's stored messages, as the archive has them."""
    positions, messages = values.get("positions", {}), values.get("messages", [])
    if has_unfinished_turn(values):  # The state may have been edited during the pause.
        rows = archive.load(db, map(thread.address, positions.values()))
        in_order = sorted(positions.items(), key=lambda item: item[1])
        messages = [rows[thread.address(seq)].message(id=uid) for uid, seq in in_order]
    return Window(
        list(messages),
        positions,
        values.get("before", 0),
        archive.times(db, thread, positions.values()),
    )


def with_stubs(
    messages: list[BaseMessage], window: Window, everything: bool = False
) -> list[BaseMessage]:
    """An image or a long text is stored once, in the archive. A checkpoint only refers to it."""
    archived = {m.id: m for m in window.messages if everything or _is_heavy(m)}
    return [_stub(m) if m.id in archived and m == archived[m.id] else m for m in messages]


def packed(window: Window, serde: SerializerProtocol) -> list[object]:
    """Its messages, as `with_stubs` gives them, in a form that `serde` writes as it stands.

    Each is in the checkpoints of many turns, and is serialised only for the first.
    """
    seqs = [window.positions[str(message.id)] for message in window.messages]
    for seq, message in zip(seqs, window.messages, strict=True):
        if seq not in window.packed:
            _, data = serde.dumps_typed(_stub(message) if _is_heavy(message) else message)
            window.packed[seq] = ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext)
    return [window.packed[seq] for seq in seqs]


def _is_heavy(message: BaseMessage) -> bool:
    if not isinstance(message.content, str) or vars(message).get("artifact") is not None:
        return True
    reasoning = message.additional_kwargs.get("reasoning_content") or ""
    return len(message.content) + len(reasoning) > _HEAVY_CHARACTERS


def _stub(message: BaseMessage) -> BaseMessage:
    return ChatMessage(
        content="", role=message.type, id=message.id, additional_kwargs={_STUB: True}
    )


def fill_stubs(db: Database, thread: Thread, values: dict[str, Any]) -> None:
    stubs = [m for m in values.get("messages", ()) if _STUB in getattr(m, "additional_kwargs", ())]
    if stubs:
        addresses = {m.id: thread.address(values["positions"][m.id]) for m in stubs}
        rows = archive.load(db, addresses.values())
        whole = {uid: rows[a].message(id=uid) for uid, a in addresses.items() if a in rows}
        values["messages"] = [whole.get(m.id, m) for m in values["messages"]]


def upgrade(checkpoint: Checkpoint) -> None:
    """Format 1 ran `extract` and `summarize` before `commit`. Resume its pauses without them."""
    values = checkpoint["channel_values"]
    if "format" in values:
        return
    upkeep_was_next = any(_NEXT + node in values for node in ("extract", "summarize"))
    for name in (_NEXT + "extract", _NEXT + "summarize", "learned"):
        values.pop(name, None)
    # With tools, `commit` waited for the other nodes, and a flag said whether they had finished.
    if isinstance(deferred := values.get(_NEXT + "commit"), list | tuple):
        del values[_NEXT + "commit"]
        upkeep_was_next |= deferred[1]
    if upkeep_was_next and not has_next_node(values):
        values[_NEXT + "commit"] = None
        versions = checkpoint["channel_versions"]
        versions[_NEXT + "commit"] = max(versions.values())
        checkpoint["updated_channels"] = [_NEXT + "commit"]
    values["extracted"] = max(values.get("extracted", 0), 0)
