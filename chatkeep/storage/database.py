"""What the archive needs from a database, and how one is opened."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, TypeAlias

from chatkeep.storage.locks import Locks

Location: TypeAlias = str | os.PathLike[str]
Row: TypeAlias = tuple[Any, ...]


class Database(ABC):
    """Runs the one SQL that both backends share.

    Parameters are written `?`. `IN LIST(?)` tests against a list of values, `EACH(?)` is a table
    of integers in a column `value`, and `LIKELY(test)` is a hint to the planner. `dialect` spells
    out those, the column types, and tests of a message's body such as `IS_SYSTEM`.
    """

    dialect: ClassVar[dict[str, str]]
    name: str
    locks: Locks

    def __init__(self) -> None:
        self._users = 1
        self._counting = threading.Lock()

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing for what this Python thread does inside, through the saver too. Nests."""

    @abstractmethod
    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        """Run one statement and return its rows, if it has any."""

    @abstractmethod
    def insert(self, table: str, rows: Sequence[Row], clause: str = "") -> None:
        """Add many whole rows of integers and text. `clause` says what to do on a conflict."""

    def add(self, sql: str, *parameters: Any) -> None:
        """Run an INSERT that reads no table and returns nothing."""
        self.rows(sql, *parameters)

    def batching(self) -> AbstractContextManager[None]:
        """Inside a transaction: what `add` and `insert` are given may go with a later statement."""
        return nullcontext()

    @abstractmethod
    def has_table(self, table: str) -> bool: ...

    @abstractmethod
    def migrating(self) -> AbstractContextManager[None]:
        """Prepare for creating tables while other processes may be doing the same."""

    @abstractmethod
    def note_erasure(self) -> None:
        """Record, in the transaction that deletes some text, that a `scrub` is due."""

    @abstractmethod
    def scrub(self, soon: bool = False) -> str | None:
        """Remove what deleted rows left in the database's files: now, or `soon` in the background.

        Returns the obstacle if that has to be finished later, which then happens by itself.
        """

    @abstractmethod
    def shut(self) -> None:
        """Free the connections."""

    def share(self) -> bool:
        """Count one more user of this object. False if the last has closed it already."""
        with self._counting:
            self._users += bool(self._users)
            return bool(self._users)

    def close(self) -> None:
        with self._counting:
            last, self._users = self._users == 1, max(self._users - 1, 0)
        if last:
            self.shut()

    def same_as(self, other: "Database") -> bool:
        return other is self or other.name == self.name != ":memory:"

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def translate(self, sql: str) -> str:
        for shared, own in self.dialect.items():
            sql = sql.replace(shared, own)
        return sql
