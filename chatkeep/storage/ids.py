"""Checkpoint ids that sort in the order they were made, whatever the clock does."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from langgraph.checkpoint.base.id import uuid6

_TICK = 1 << 80  # The lowest bit of a version 6 UUID's leading time field.


def id_after(previous: str | None, proposed: str | None = None) -> str:
    proposed = proposed or str(uuid6())
    if previous is None or proposed > previous:
        return proposed
    return str(UUID(int=UUID(previous).int + _TICK))


def time_of(checkpoint_id: str) -> datetime:
    digits = UUID(checkpoint_id).hex
    ticks = int(digits[:12] + digits[13:16], 16)  # Of 100 ns, around the version digit.
    return datetime(1582, 10, 15, tzinfo=UTC) + timedelta(microseconds=ticks // 10)
