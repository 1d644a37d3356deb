"""LangGraph's `SqliteSaver` and `PostgresSaver`: the messages of each thread's last checkpoint.

LangGraph's own reader constructs whatever class the bytes name. This one only ever builds data.
"""

import json
from typing import Any

import ormsgpack
import sqlalchemy as sa

from chatkeep.transfer.decoding import looks_like_message
from chatkeep.transfer.spool import Spool

_PYDANTIC_MODELS = (4, 5)  # Extension codes, around (module, class, fields, ...).
_LATEST = """
    SELECT thread_id, type, checkpoint FROM checkpoints WHERE checkpoint_ns = ''
    AND (thread_id, checkpoint_id) IN (
        SELECT thread_id, max(checkpoint_id) FROM checkpoints WHERE checkpoint_ns = '' GROUP BY 1
    ) {others} ORDER BY checkpoint_id
"""
_BLOB = """
    SELECT type, blob FROM checkpoint_blobs WHERE thread_id = :thread AND checkpoint_ns = ''
    AND channel = :channel AND version = :version AND type != 'empty'
"""


def are_in(inspector: sa.Inspector) -> bool:
    columns = inspector.get_columns("checkpoints") if inspector.has_table("checkpoints") else []
    return "checkpoint_ns" in {column["name"] for column in columns}


def read(source: sa.Connection, origin: str, spool: Spool, key: str | None, shared: bool) -> None:
    """In a database that is `shared` with an archive, the archive has its own threads' truth."""
    others = "AND thread_id NOT IN (SELECT name FROM chatkeep_threads)" if shared else ""
    query = sa.text(_LATEST.format(others=others)).execution_options(yield_per=100)
    spool.next_store()
    for thread_id, kind, stored in source.execute(query):
        try:
            if isinstance(stored, dict):
                checkpoint = stored | {
                    "channel_values": _postgres_values(source, thread_id, stored)
                }
            else:
                checkpoint = _load(kind, stored)
            messages = _messages(checkpoint, key)
        except ValueError as error:
            spool.refuse(f"{origin}, thread {thread_id!r}", f"Skipped: {error}.")
            continue
        spool.history(str(thread_id))
        for count, message in enumerate(messages, 1):
            record = ["user", message] if isinstance(message, str) else message
            place = f"thread {thread_id!r}, message {count}"
            spool.add(str(thread_id), place, record, checkpoint.get("ts"))


def _postgres_values(
    source: sa.Connection, thread: str, checkpoint: dict[str, Any]
) -> dict[str, Any]:
    values = {}
    for channel, version in checkpoint.get("channel_versions", {}).items():
        if not channel.startswith(("__", "branch:")):
            where = {"thread": thread, "channel": channel, "version": str(version)}
            for kind, blob in source.execute(sa.text(_BLOB), where):
                values[channel] = None if kind in ("null", "bytes") else _load(kind, blob)
    return values


def _messages(checkpoint: Any, key: str | None) -> list[Any]:
    values = checkpoint.get("channel_values") if isinstance(checkpoint, dict) else None
    state = values if isinstance(values, dict) else {}
    lists = {name: value for name, value in state.items() if isinstance(value, list)}
    if (key or "messages") in lists:
        return list(lists[key or "messages"])
    found = [name for name, items in lists.items() if items and all(map(looks_like_message, items))]
    if key or len(found) != 1:
        raise ValueError(
            f"say with --state-key which of its lists holds the messages; it has {sorted(lists)}"
        )
    return list(lists[found[0]])


def _load(kind: str, blob: bytes) -> Any:
    if kind not in ("msgpack", "json"):
        raise ValueError(f"it is stored as {kind}, which is not safe or not possible to read")
    return json.loads(blob) if kind == "json" else _unpack(blob)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_as_data, option=ormsgpack.OPT_NON_STR_KEYS)


def _as_data(code: int, data: bytes) -> Any:
    return _unpack(data)[2] if code in _PYDANTIC_MODELS else None
