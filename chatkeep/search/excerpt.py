"""A part of a stored message, as it is quoted."""

from typing import NamedTuple

from chatkeep import masking
from chatkeep.storage.records import Stored


class Excerpt(NamedTuple):
    source: Stored
    start: int
    end: int
    day: str  # In the reader's time zone.
    correction: str = ""  # A note for a passage that states what no longer holds.
    elsewhere: bool = False  # It is from another of the user's threads.
    secrets: tuple[masking.Span, ...] = ()  # In its message.

    @property
    def text(self) -> str:
        if self.secrets:
            return masking.masked(self.source.described, self.secrets, self.start, self.end)
        return self.source.described[self.start : self.end]
