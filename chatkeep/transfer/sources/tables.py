"""A table of messages: `SQLChatMessageHistory`, the Postgres histories, and apps' own."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from chatkeep.transfer.decoding import is_pair
from chatkeep.transfer.sources.options import SourceOptions
from chatkeep.transfer.spool import SourceError, Spool
from chatkeep.transfer.times import TIME_KEYS

_ARRAY_COLUMNS = ("messages", "chat_history", "history")


class _Layout(NamedTuple):
    table: str
    order: str
    message: str
    time: str | None
    in_utc: bool  # SQLite's own clock writes UTC, and does not say so.


def read(source: sa.Connection, spool: Spool, options: SourceOptions, optional: bool) -> None:
    layout = _find(sa.inspect(source), spool, options, optional)
    if layout is None:
        return
    spool.next_store()
    schema, _, name = layout.table.rpartition(".")
    wanted = (layout.order, options.session_column, layout.message, layout.time)
    columns = [sa.column(c).label(f"c{n}") if c else sa.null() for n, c in enumerate(wanted)]
    table = sa.table(name, schema=schema or None)
    query = sa.select(*columns).select_from(table).order_by(sa.column(layout.order))
    for row in source.execute(query.execution_options(yield_per=1000)):
        number, session, cell, time = list(row)
        place = f"{layout.table} row {number}"
        if session is None:
            spool.refuse(place, f"Skipped: its {options.session_column} is NULL.")
            continue
        if isinstance(cell, str | bytes):
            raw = cell.encode(errors="surrogateescape") if isinstance(cell, str) else cell
            if (cell := spool.decoded(place, raw, options.encoding)) is None:
                continue
        for record in _records(cell):
            spool.add(str(session), place, record, _from_utc(time) if layout.in_utc else time)


def _records(cell: Any) -> list[Any]:
    """A cell holds one message, or a whole history."""
    value = cell
    if isinstance(cell, str) and (cell.lstrip().startswith("[") or '"messages"' in cell):
        with suppress(ValueError, RecursionError):  # Decoding it as a message will name the fault.
            value = json.loads(cell)
    value = value.get("messages") if isinstance(value, dict) else value
    return value if isinstance(value, list) and not is_pair(value) else [cell]


def _from_utc(time: Any) -> Any:
    with suppress(ValueError, TypeError):
        if datetime.fromisoformat(time).tzinfo is None and len(time) == len("2026-01-01 00:00:00"):
            return f"{time}+00:00"
    return time


def _find(
    inspector: sa.Inspector, spool: Spool, options: SourceOptions, optional: bool
) -> _Layout | None:
    def columns(table: str) -> dict[str, Any]:
        schema, _, name = table.rpartition(".")
        found = inspector.has_table(name, schema or None)
        return {c["name"]: c for c in inspector.get_columns(name, schema or None)} if found else {}

    others = _ARRAY_COLUMNS if options.message_column == "message" else ()
    fitting = {
        table: message
        for table in ([options.table] if options.table else inspector.get_table_names())
        for message in reversed((options.message_column, *others))
        if {options.session_column, message} <= columns(table).keys()
    }
    if "message_store" in fitting:
        for table in fitting.keys() - {"message_store"}:
            spool.refuse(f"table {table}", "It also holds messages. Import it with --table.")
        fitting = {"message_store": fitting["message_store"]}
    if optional and not fitting:
        return None
    if len(fitting) != 1:
        listed = "; ".join(
            f"{t}({', '.join(columns(t))})" for t in inspector.get_table_names()[:10]
        )
        raise SourceError(
            "Say where the messages are with --table, --session-column and --message-column. "
            f"It has {listed or 'no tables'}."
        )
    ((table, message),) = fitting.items()
    found = columns(table)
    time = next((name for name in (*TIME_KEYS, "updated_at") if name in found), None)
    default = str(found[time].get("default")).lower() if time else ""
    in_utc = inspector.dialect.name == "sqlite" and "current_timestamp" in default
    return _Layout(table, _order(inspector, table, found, options), message, time, in_utc)


def _order(
    inspector: sa.Inspector, table: str, found: dict[str, Any], options: SourceOptions
) -> str:
    schema, _, name = table.rpartition(".")
    key = inspector.get_pk_constraint(name, schema or None)["constrained_columns"]
    order = options.order_column or (key[0] if len(key) == 1 else "id")
    trusted = options.order_column or key == [options.session_column]  # Then each has one row.
    if order not in found or not (trusted or isinstance(found[order]["type"], sa.Integer)):
        raise SourceError(f"Say with --order-column which of {', '.join(found)} orders {name}.")
    return order
