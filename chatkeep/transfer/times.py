"""Times as apps, people and spreadsheets write them. None is ever guessed at."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal

from dateutil import parser, tz

DateOrder = Literal["dmy", "mdy"]

TIME_KEYS = (
    "created_at",
    "timestamp",
    "create_time",
    "createdAt",
    "sent_at",
    "datetime",
    "time",
    "date",
)

_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (25_000, 80_000)  # The years 1968 to 2119.
_UNIX_SECONDS = (1e8, 5e9)  # The years 1973 to 2128.
_REWRITES = (
    (r"(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日号일]?", r"\1-\2-\3 "),
    (r"(?:星期|周)[一二三四五六日天]|\(.*\)$", ""),
    (r"(\d+)[时点時](\d+)分(?:(\d+)秒)?", lambda time: f"{time[1]}:{time[2]}:{time[3] or 0}"),
    (r"(?:上午|早上|凌晨) ?([\d:]+)", r"\1 AM"),
    (r"(?:下午|晚上) ?([\d:]+)", r"\1 PM"),
    (r"(?:GMT|UTC)(?=[+-])", ""),  # The library reads UTC+8 as eight hours west.
)


def read_time(value: Any, order: DateOrder | None = None) -> str:
    """ISO 8601 with a zone, which is the local one if none is stated. Raises ValueError."""
    if isinstance(value, dict) and "$date" in value:  # From MongoDB.
        value = value["$date"]
    text = unicodedata.normalize("NFKC", str(value)).strip()
    try:
        is_number = re.fullmatch(r"(?!\d{8}$|\d{14}$)\d+([.,]\d+)?", text)
        time = _from_number(float(text.replace(",", "."))) if is_number else _from_text(text, order)
        return (time if time.tzinfo else time.astimezone()).isoformat()
    except (parser.ParserError, OverflowError, OSError):
        raise ValueError("is not a date") from None


def _from_number(number: float) -> datetime:
    if _SPREADSHEET_DAYS[0] < number < _SPREADSHEET_DAYS[1]:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for per_second in (1, 1e3, 1e6, 1e9):
        if _UNIX_SECONDS[0] < number / per_second < _UNIX_SECONDS[1]:
            return datetime.fromtimestamp(number / per_second, UTC)
    raise ValueError("is not a date")


def _from_text(text: str, order: DateOrder | None) -> datetime:
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)

    def parsed(dayfirst: bool, default: datetime = datetime(2000, 1, 1)) -> datetime:
        return parser.parse(text, dayfirst=dayfirst, default=default, tzinfos=_zone)

    dayfirst = order == "dmy"
    if re.match(r"\D*\d{4}", text):  # After a year comes the month.
        order, dayfirst = "mdy", False
    time = parsed(dayfirst)
    if time != parsed(dayfirst, datetime(2004, 3, 3)):
        raise ValueError("lacks its day, month or year")
    if order is None and time != parsed(dayfirst=True):
        raise ValueError("could be day first or month first; say which with --date-order")
    return time


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return tz.tzoffset(None, offset)
    if name:  # CST is in both China and America.
        raise ValueError(f"names the zone {name}, which is not unique; write its offset instead")
    return None
