"""What the user can say about a source."""

from dataclasses import dataclass

from chatkeep.errors import UsageError


@dataclass(frozen=True)
class SourceOptions:
    encoding: str | None
    table: str | None
    session_column: str
    message_column: str
    order_column: str | None
    key_prefix: str

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"Unknown encoding {self.encoding!r}. Try gbk, big5 or cp1252."
            ) from None
