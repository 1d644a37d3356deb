"""A stock LangGraph SQLite file: the messages of each thread's latest checkpoint.

LangGraph's own reader constructs whatever class the bytes name. This one only ever builds data.
"""

import json
import sqlite3
from typing import Any

import ormsgpack

from chatkeep.transfer.spool import Spool

_PYDANTIC_MODELS = (4, 5)  # Extension codes, around (module, class, fields, ...).


def read(connection: sqlite3.Connection, origin: str, spool: Spool, shared: bool) -> None:
    """In a file that is `shared` with an archive, that has the truth about its own threads."""
    others = "AND thread_id NOT IN (SELECT name FROM chatkeep_threads)" if shared else ""
    spool.next_store()
    for thread_id, kind, blob, _ in connection.execute(
        "SELECT thread_id, type, checkpoint, max(checkpoint_id) FROM checkpoints "
        f"WHERE checkpoint_ns = '' {others} GROUP BY thread_id ORDER BY 4"
    ):
        try:
            messages = _messages(kind, blob)
        except ValueError as error:
            spool.refuse(f"{origin}, thread {thread_id!r}", f"Skipped: {error}.")
            continue
        spool.history(str(thread_id))
        for count, message in enumerate(messages, 1):
            spool.add(str(thread_id), f"thread {thread_id!r}, message {count}", message)


def _messages(kind: str, blob: bytes) -> list[Any]:
    if kind not in ("msgpack", "json"):
        raise ValueError(f"it is stored as {kind}, which is not safe or not possible to read")
    checkpoint = json.loads(blob) if kind == "json" else _unpack(blob)
    values = checkpoint.get("channel_values") if isinstance(checkpoint, dict) else None
    if not isinstance(values, dict) or not isinstance(values.get("messages"), list):
        raise ValueError("its latest checkpoint has no list under 'messages'")
    return list(values["messages"])


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_as_data, option=ormsgpack.OPT_NON_STR_KEYS)


def _as_data(code: int, data: bytes) -> Any:
    return _unpack(data)[2] if code in _PYDANTIC_MODELS else None
