"""A long message is indexed and recalled in passages."""

from chatkeep.messages import MAX_TEXT_LENGTH
from chatkeep.storage.records import Stored

_PASSAGE_BYTES = 600  # In UTF-8, which keeps the tokens about level across scripts.
_BREAKS = (
    ("\n\n",),
    ("\n",),
    (". ", "。", "! ", "? ", "！", "？"),
    ("; ", "；", ", ", "，"),
    (" ",),
)


def passages_of(row: Stored) -> list[tuple[int, int]]:
    """Those of its text, and then those of its tool calls."""
    found, start = spans(row.text), len(row.text)
    return found + [(start + a, start + b) for a, b in spans(row.described[start:])]


def spans(text: str) -> list[tuple[int, int]]:
    """Where each passage starts and ends, cut at the strongest break in reach."""
    if len(text) <= _PASSAGE_BYTES // 4 or (len(text) <= _PASSAGE_BYTES and text.isascii()):
        return [(0, len(text))] if text else []
    found = []
    start, length = 0, min(len(text), MAX_TEXT_LENGTH)
    while start < length:
        sample = text[start : start + _PASSAGE_BYTES]
        reach = _PASSAGE_BYTES * len(sample) // len(sample.encode())
        end = length if length - start <= reach * 4 // 3 else _break(text, start, reach)
        found.append((start, end))
        start = end
    return found


def last_sentence(text: str) -> int:
    """Where it starts, within the reach of one passage."""
    start, end = max(len(text) - _PASSAGE_BYTES // 3, 0), len(text.rstrip()) - 1
    found = ((text.rfind(mark, start, end), mark) for marks in _BREAKS[:3] for mark in marks)
    return max((position + len(mark) for position, mark in found if position >= 0), default=start)


def _break(text: str, start: int, reach: int) -> int:
    for marks in _BREAKS:
        position, mark = max((text.rfind(m, start + reach // 2, start + reach), m) for m in marks)
        if position >= 0:
            return position + len(mark)
    return start + reach
