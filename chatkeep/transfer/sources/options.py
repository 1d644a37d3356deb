"""What the user can say about a source."""

from dataclasses import dataclass

from chatkeep.errors import UsageError
from chatkeep.transfer.times import DateOrder


@dataclass(frozen=True)
class SourceOptions:
    encoding: str | None
    table: str | None
    session_column: str
    message_column: str
    order_column: str | None
    key_prefix: str | None
    state_key: str | None
    date_order: DateOrder | None

    def __post_init__(self) -> None:
        if self.date_order not in (None, "dmy", "mdy"):
            raise UsageError(f"date_order must be 'dmy' or 'mdy', not {self.date_order!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"Unknown encoding {self.encoding!r}. Try gbk, big5 or cp1252."
            ) from None
