"""Pages of messages and of threads, for an interface. The work follows the page, not the thread."""

from dataclasses import dataclass
from itertools import islice

from langchain_core.messages import BaseMessage

from chatkeep.errors import UsageError, check_whole_number
from chatkeep.messages import as_title
from chatkeep.storage import archive, threads, tree
from chatkeep.storage.database import Database
from chatkeep.storage.records import Stored, Thread

_TITLE_LENGTH = 60
_OPENING = 8  # A title is looked for in this many messages.
_THREADS_AT_ONCE = 50
_ALL = 1 << 62


@dataclass(frozen=True)
class ThreadInfo:
    thread_id: str
    user_id: str | None
    messages: int
    updated_at: str | None
    paused: bool
    title: str | None = None


def messages(
    db: Database, thread: Thread, limit: int | None, before: str | None, after: str | None
) -> list[BaseMessage]:
    if (limit, before, after) == (None, None, None):
        return [row.dated() for row in archive.read(db, archive.live(thread))]
    if before is not None and after is not None:
        raise UsageError("Pass only one of before and after.")
    check_limit(limit)
    count = _ALL if limit is None else limit
    if after is not None:
        seq = tree.located(db, thread, after).seq if after else 0
        rows = archive.following(db, thread, seq, count)
    else:
        last = thread.head if before is None else tree.located(db, thread, before).parent
        rows = list(islice(tree.ancestors(db, thread, last), count))[::-1]
    return [row.dated(row.uid) for row in rows]  # Stored ids are distinct, so each can be a cursor.


def thread_infos(
    db: Database, user_id: str | None, limit: int | None, before: str | None
) -> list[ThreadInfo]:
    check_limit(limit)
    found, infos = threads.page(db, user_id, limit, before), []
    for start in range(0, len(found), _THREADS_AT_ONCE):
        some = found[start : start + _THREADS_AT_ONCE]
        firsts = archive.load(db, [thread.address(1) for thread in some if not thread.title])
        infos += [info_of(db, thread, firsts.get(thread.address(1))) for thread in some]
    return infos


def info_of(db: Database, t: Thread, first: Stored | None = None) -> ThreadInfo:
    title = t.title or _opening_words(db, t, first)
    return ThreadInfo(t.name, t.user_id, t.length, t.updated_at, bool(t.paused), title)


def check_limit(limit: int | None) -> None:
    if limit is not None:
        check_whole_number("limit", limit, 0)


def _opening_words(db: Database, thread: Thread, first: Stored | None) -> str | None:
    """It is not stored, so it follows edits and forgetting by itself."""
    is_usual = first and first.live and first.role == "user"
    opening = [first] if first and is_usual else archive.following(db, thread, 0, _OPENING)
    line = next(filter(None, (as_title(row.text) for row in opening if row.role == "user")), None)
    return f"{line[: _TITLE_LENGTH - 1].rstrip()}…" if line and len(line) > _TITLE_LENGTH else line
