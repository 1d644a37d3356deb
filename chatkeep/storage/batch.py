"""PostgreSQL inserts that ride along with the next statement, to save their round trips."""

from typing import Any

Parameters = tuple[Any, ...]


class Batch:
    def __init__(self) -> None:
        self._inserts: list[tuple[str, Parameters]] = []

    def __len__(self) -> int:
        return len(self._inserts)

    def append(self, sql: str, parameters: Parameters) -> None:
        """`sql` starts with INSERT INTO and the table."""
        self._inserts.append((sql.strip().rstrip(";"), parameters))

    def can_go_with(self, sql: str) -> bool:
        """The parts of one statement do not see each other's rows."""
        tables = (insert.split(maxsplit=3)[2] for insert, _ in self._inserts)
        return sql.startswith(("SELECT", "UPDATE", "DELETE")) and not any(t in sql for t in tables)

    def take(self, sql: str, parameters: Parameters) -> tuple[str, Parameters]:
        """One statement that does all the inserts, and returns what `sql` does."""
        inserts, self._inserts = self._inserts, []
        parts = ", ".join(f"part{n} AS ({insert})" for n, (insert, _) in enumerate(inserts))
        return f"WITH {parts} {sql}", (*(v for _, values in inserts for v in values), *parameters)
