"""Reading a large JSON file an item at a time, with Python's own decoder.

Streaming parsers refuse some of what Python's `json` writes, such as NaN and half an emoji.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from chatkeep.transfer.spool import SourceError

CUT_OFF = "It is cut off, as if only half written. Restore it, or close its JSON by hand."

_CHUNK = 1 << 16
_LARGEST_ITEM = 256_000_000
_LONGEST_SCALAR = 32  # A number or a literal this near the buffer's end may be incomplete.
_CONTENT = re.compile(r"\S")
_DECODER = json.JSONDecoder()


class JsonStream:
    def __init__(self, file: IO[str]) -> None:
        self._file, self._text, self._at = file, "", 0

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while not (found := _CONTENT.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                rest = self._text[error.pos : error.pos + _LONGEST_SCALAR + 1]
                open_string = error.msg.startswith("Unterminated")
                if not (open_string or len(rest) <= _LONGEST_SCALAR):
                    raise _invalid(error.msg) from None
                if not self._read_more():
                    ended = open_string or not re.search(r"[]}]", rest)
                    raise (SourceError(CUT_OFF) if ended else _invalid(error.msg)) from None
            else:
                if end + _LONGEST_SCALAR < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def items(self) -> Iterator[Any]:
        """The values of the array that comes next."""
        return (self.value() for _ in self._elements("[", "]"))

    def members(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller reads each key's value."""
        for _ in self._elements("{", "}"):
            key = str(self.value())
            self._expect(":")
            yield key

    def _elements(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._expect(",")
        self._at += 1

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            raise _invalid(f"Expecting {character!r}") if found else SourceError(CUT_OFF)
        self._at += 1

    def _read_more(self) -> bool:
        pending = len(self._text) - self._at
        if pending > _LARGEST_ITEM:
            raise SourceError(f"One of its items has over {_LARGEST_ITEM:,} characters.")
        if more := self._file.read(max(_CHUNK, pending)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _invalid(cause: str) -> SourceError:
    return SourceError(f"It is not valid JSON ({cause}). Repair it and import it again.")
