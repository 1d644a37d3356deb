"""`export_history`: a file for each thread, as JSON that imports back or as Markdown to read."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from chatkeep.errors import StorageError, UsageError
from chatkeep.facts import table as fact_table
from chatkeep.memory.api import Memory
from chatkeep.messages import checked_id
from chatkeep.storage import archive, threads
from chatkeep.storage.database import Database, Location
from chatkeep.storage.records import Thread
from chatkeep.transfer import portable
from chatkeep.upkeep import jobs

_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,60}")


def export_history(
    folder: Location,
    db: Location | Memory | None = None,
    *,
    thread_id: str | None = None,
    user_id: str | None = None,
    format: Literal["json", "markdown"] = "json",
) -> list[Path]:
    """Write every thread, or one, or one user's, and return the files."""
    if format not in ("json", "markdown"):
        raise UsageError(f"format must be 'json' or 'markdown', not {format!r}.")
    render, suffix = (_json, ".json") if format == "json" else (_markdown, ".md")
    with nullcontext(db) if isinstance(db, Memory) else Memory(db) as memory:
        jobs.wait_for(memory.db)
        names = [info.thread_id for info in memory.threads(user_id)]
        if thread_id is not None:
            if checked_id(thread_id) not in names:
                raise UsageError(f"There is no thread {thread_id!r}.")
            names = [checked_id(thread_id)]
        paths = [Path(folder).expanduser() / (file_name(name) + suffix) for name in names]
        for name, path in zip(names, paths, strict=True):
            _write(path, render(memory.db, threads.named(memory.db, name)))
        if thread_id is None and format == "json":
            paths += _write_users(Path(folder).expanduser(), memory.db, user_id)
        return paths


def _write_users(folder: Path, db: Database, user_id: str | None) -> Iterator[Path]:
    """Facts that were set by hand are in no thread, so they get a file for their user."""
    for header in portable.user_headers(db):
        if user_id is None or header["user_id"] == str(user_id):
            path = folder / f"{file_name(header['user_id'])}.user.json"
            _write(path, [json.dumps(header | {"messages": []}, ensure_ascii=False, indent=1)])
            yield path


def file_name(thread_id: str) -> str:
    """Safe on any system, and distinct even where case or Unicode form does not count."""
    if _PLAIN_NAME.fullmatch(thread_id):
        return thread_id
    readable = re.sub(r"[^\w@-]+", "_", thread_id)[:40].strip("_-") or "thread"
    return f"{readable}~{hashlib.sha256(thread_id.encode()).hexdigest()[:12]}"


def _write(path: Path, pieces: Iterable[str]) -> None:
    """Private, never half-written, and replacing a link rather than following it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix="._")
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.writelines(pieces)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error


def _json(db: Database, thread: Thread) -> Iterator[str]:
    header = json.dumps(portable.header(db, thread), ensure_ascii=False, indent=1)
    yield header.removesuffix("\n}") + ',\n "messages": ['
    for count, row in enumerate(archive.read(db, archive.live(thread))):
        yield ("," if count else "") + "\n  " + json.dumps(portable.record(row), ensure_ascii=False)
    yield "\n ]\n}\n"


def _markdown(db: Database, thread: Thread) -> Iterator[str]:
    yield f"# {_one_line(thread.name)}\n"
    if thread.user_id is not None:
        yield f"\nUser: {_one_line(thread.user_id)}\n"
    if thread.notes["summary"]:
        yield f"\n## Summary\n\n{thread.notes['summary']}\n"
    if known := [
        f for f in fact_table.listed(db, archive.live(thread)) if f.thread_id in (thread.name, None)
    ]:
        yield "\n## Facts\n\n" + "".join(f"- {fact.key}: {fact.value}\n" for fact in known)
    yield "\n## Messages\n"
    for row in archive.read(db, archive.live(thread)):
        time = row.created_at[:16].replace("T", " ")
        yield f"\n### {_one_line(row.speaker)}, {time}\n\n{row.described}\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())
