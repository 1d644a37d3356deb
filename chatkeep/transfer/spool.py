"""A temporary file that gathers a source's records by history.

Sources interleave their histories and can break half-way. Going through a file sorts the one and
undoes the other, in memory that does not grow with the source.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from chatkeep.errors import StorageError
from chatkeep.storage.tombstones import Origin


class SourceError(Exception):
    """A file, table or key cannot be read. The message says why, and what to do."""


class Spooled(NamedTuple):
    number: int
    name: str
    origin: str
    extras: dict[str, Any]


class Spool:
    def __init__(self, refuse: Callable[[str, str], None], tick: Callable[[], None]) -> None:
        self.refuse, self._tick = refuse, tick
        self.forgotten: dict[str, Origin] = {}  # What a chatkeep source knows it has erased.
        self._origin, self._store = "", 0
        self._last: tuple[str | None, int] = (None, 0)
        self._db = sqlite3.connect("")  # SQLite deletes it on closing.
        self._db.executescript(
            """CREATE TABLE histories (name, origin, extras, store, UNIQUE (store, name));
            CREATE TABLE records (history, place, body, time);"""
        )

    @contextmanager
    def reading(self, origin: str) -> Iterator[None]:
        """Keep what is added inside only if the whole of `origin` could be read."""
        self._origin = origin
        self.next_store()
        try:
            with self._db:
                yield
        except SourceError as error:
            self.refuse(origin, str(error))

    def next_store(self) -> None:
        """Histories of one name in different stores are kept apart."""
        self._store += 1
        self._last = (None, 0)

    def history(self, name: str, extras: dict[str, Any] | None = None) -> int:
        if name != self._last[0] or extras:
            (number,) = self._write(
                "INSERT INTO histories VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET extras = coalesce(excluded.extras, extras) RETURNING rowid",
                *(
                    json.dumps(name),
                    json.dumps(self._origin),
                    json.dumps(extras, default=str) if extras else None,
                    self._store,
                ),
            ).fetchone()
            self._last = (name, number)
        return self._last[1]

    def add(self, name: str, place: str, record: Any, time: Any = None) -> None:
        """`record` is JSON text, or what that was parsed into. `time` is for one that has none."""
        text = record if isinstance(record, str) else json.dumps(record, default=str)
        body = text.encode(errors="surrogatepass")
        dated = None if time is None else json.dumps(time, default=str)
        self._write(
            "INSERT INTO records VALUES (?, ?, ?, ?)", self.history(name), place, body, dated
        )
        self._tick()

    def decoded(self, place: str, record: bytes, encoding: str | None) -> str | None:
        try:
            return record.decode(encoding or "utf-8-sig")
        except UnicodeDecodeError:
            cause = "Skipped: it is not UTF-8. Name its code page with --encoding."
            self.refuse(f"{self._origin}, {place}", cause)
            return None

    def histories(self) -> Iterator[Spooled]:
        self._write("CREATE INDEX by_history ON records (history)")
        sql = "SELECT rowid, name, origin, extras FROM histories ORDER BY rowid"
        for number, *texts in self._db.execute(sql):
            yield Spooled(number, *(json.loads(text or "{}") for text in texts))

    def records(self, history: Spooled) -> Iterator[tuple[str, str, Any]]:
        sql = "SELECT place, body, time FROM records WHERE history = ? ORDER BY rowid"
        for place, body, time in self._db.execute(sql, [history.number]):
            yield place, body.decode(errors="surrogatepass"), time and json.loads(time)

    def _write(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        try:
            return self._db.execute(sql, parameters)
        except sqlite3.Error as error:
            raise StorageError(
                f"The import's temporary file failed: {error}. Set TMPDIR."
            ) from error

    def close(self) -> None:
        self._db.close()
