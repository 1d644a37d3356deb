"""The times that a question names, in English and Chinese, as periods of whole days."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from chatkeep.errors import UsageError

_YEARS_BACK = 5
_SHORT_DAYS = 27
_DAY = timedelta(1)


class Period(NamedTuple):
    first: date
    last: date
    is_written: bool = False  # As a date is. People get those wrong, or tell of them later.

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def is_short(self) -> bool:
        return self.length <= _SHORT_DAYS

    def holds(self, day: str) -> bool:
        return str(self.first) <= day <= str(self.last)

    def widened(self) -> "Period":
        """A message is stored under its own zone's day, which may not be the reader's."""
        first, last = max(self.first, date.min + _DAY), min(self.last, date.max - _DAY)
        return self._replace(first=first - _DAY, last=last + _DAY)

    def days(self) -> Iterator[date]:
        """The newest first."""
        return (self.last - timedelta(ago) for ago in range(self.length))

    def terms(self) -> list[str]:
        """Those that its messages are indexed under."""
        days = [f"@{day}" for day in islice(self.days(), 366 * _YEARS_BACK)]
        months = [] if self.is_short and not self.is_written else [day[:8] for day in days]
        return [*dict.fromkeys(months), *(days if self.is_short else ())]


def date_terms(day: str) -> tuple[str, str]:
    """No word starts with @, so these share the index with words."""
    return f"@{day}", f"@{day[:7]}"


def between(since: date | str | None, until: date | str | None) -> Period | None:
    """A caller's range, which includes both days."""
    if not (since or until):
        return None
    period = Period(_as_day("since", since or date.min), _as_day("until", until or date.max))
    if period.length < 1:
        raise UsageError(f"since ({period.first}) is later than until ({period.last}).")
    return period


def _as_day(name: str, given: date | str) -> date:
    try:
        return datetime.fromisoformat(str(given).strip()).date()
    except ValueError:
        raise UsageError(f"{name} must be a date, as in 2026-05-08, not {given!r:.60}.") from None


_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()
_HAN_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_UNITS = {
    "天": "day",
    "日": "day",
    "周": "week",
    "星期": "week",
    "礼拜": "week",
    "月": "month",
    "年": "year",
}
_SEASONS = {
    "spring": 3,
    "summer": 6,
    "autumn": 9,
    "fall": 9,
    "winter": 12,
    "春": 3,
    "夏": 6,
    "秋": 9,
    "冬": 12,
}
_BACK = {
    "this": 0,
    "这": 0,
    "本": 0,
    "今": 0,
    "上上": 2,
    "前": 2,
    "大前": 3,
}  # Any other word is one.

_N = r"(?:\d\d?|[一二两三四五六七八九十]{1,3})"
_COUNT = rf"(?P<count>\d{{1,3}}|an?|(?:a )?(?:few|couple(?: of)?)|several|{'|'.join(_NUMBERS)})"
_HAN_COUNT = rf"(?P<count>{_N}|几)\s?个?"
_UNIT, _HAN_UNIT = "(?P<unit>day|week|month|year)s?", f"(?P<unit>{'|'.join(_UNITS)})"
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_NTH = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_HAN_WEEK = "(?P<back>上上|上|这|本)?个?(?:周|星期|礼拜)"

Parts = dict[str, str | None]


def _number(text: str | None) -> int:
    if not text or text.isdigit():
        return int(text or 0)
    if text in _NUMBERS or text in ("a", "an"):
        return _NUMBERS.index(text) if text in _NUMBERS else 1
    tens, ten, ones = text.rpartition("十")
    return 10 * _HAN_DIGITS.get(tens, 1) * bool(ten) + _HAN_DIGITS.get(ones, 0)


def _steps_back(parts: Parts) -> int:
    return _BACK.get(parts["back"] or "this", 1)


def _unit(parts: Parts) -> str:
    unit = parts.get("unit") or "day"
    return _UNITS.get(unit, unit)


def _calendar_unit(unit: str, back: int, today: date) -> Period:
    start = {
        "day": today,
        "week": today - timedelta(today.weekday()),
        "month": today.replace(day=1),
        "year": today.replace(month=1, day=1),
    }[unit]
    size = relativedelta(**{f"{unit}s": 1})  # type: ignore[arg-type]
    return Period(start - size * back, start - size * (back - 1) - _DAY)


def _written(parts: Parts, today: date) -> Iterator[Period]:
    """A date without a year stands for that date in each of the last few years."""
    name, day = parts.get("month") or "", _number(parts.get("day"))
    month = _MONTHS.index(name[:3]) + 1 if name[:3] in _MONTHS else _number(name)
    years = [today.year - back for back in range(_YEARS_BACK)]
    if parts.get("year") or parts.get("back"):
        years = [_number(parts.get("year")) or today.year - _steps_back(parts)]
    for year in years:
        with suppress(ValueError):
            start = date(year, month if name else 1, day or 1)
            unit = "day" if day else "month" if name else "year"
            yield _calendar_unit(unit, 0, start)._replace(is_written=True)


def _ago(parts: Parts, today: date) -> Iterator[Period]:
    """Only days are counted exactly. "A few" is two to five."""
    unit, count = _unit(parts), _number(parts["count"])
    first = _calendar_unit(unit, count or 5, today).first
    last = _calendar_unit(unit, count or 2, today).last
    margin = {"day": 0, "week": 3, "month": 10, "year": 0}[unit] * _DAY
    yield Period(first - margin, last + margin)


def _up_to_now(parts: Parts, today: date) -> Iterator[Period]:
    count = (_number(parts["count"]) or 5) if parts["count"] else 1
    count += 2 * bool(parts.get("loosely"))
    yield Period(today - relativedelta(**{f"{_unit(parts)}s": count}), today)  # type: ignore[arg-type]


def _named_unit(parts: Parts, today: date) -> Iterator[Period]:
    period = _calendar_unit(unit := _unit(parts), back := _steps_back(parts), today)
    # People differ on which day starts a week.
    yield (
        period._replace(first=period.first - _DAY, last=period.last + _DAY * back)
        if unit == "week" and back < 2
        else period
    )


def _weekday(parts: Parts, today: date) -> Iterator[Period]:
    name = str(parts["name"])
    if name in ("weekend", "末"):
        number, length = 5, 2
    else:
        number, length = _WEEKDAYS.index(name) if name in _WEEKDAYS else (_number(name) or 7) - 1, 1
    back = _steps_back(parts)
    day = _calendar_unit("week", back, today).first + timedelta(number)
    latest = today - timedelta((today.weekday() - number - back) % 7 + back)
    # In English, "last Friday" is the latest one or that of last week. Chinese names the week.
    starts = {day} if parts["back"] and not name.isascii() else {latest, day if back else latest}
    yield from (Period(start, start + timedelta(length - 1)) for start in sorted(starts))


def _season(parts: Parts, today: date) -> Iterator[Period]:
    """In the northern hemisphere."""
    name = str(parts["name"])
    start, length = date(today.year, _SEASONS[name], 1), relativedelta(months=3, days=-1)
    if not name.isascii() and parts["back"]:
        start -= relativedelta(years=_steps_back(parts))
    while (start + length if parts["back"] == "last" else start) > today:
        start -= relativedelta(years=1)
    yield Period(start, start + length)


def _days_back(count: int) -> Callable[[Parts, date], Iterator[Period]]:
    return lambda parts, today: iter([_calendar_unit("day", count, today)])


# A phrase is read by the first of these that matches it.
_READERS = [
    (re.compile(pattern), reader)
    for pattern, reader in (
        (rf"{_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?!\d)", _written),
        (
            rf"(?:(?:{_YEAR}|(?P<back>[今去前]))\s*[年년]\s*)?(?P<month>{_N})\s*[月월](?![前后])"
            rf"(?:\s*(?P<day>{_N})\s*[日号일])?",
            _written,
        ),
        (rf"\b{_NTH} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _written),
        (rf"\b{_MONTH} {_NTH}(?:,? ?{_YEAR})?", _written),
        (rf"\b{_MONTH},? {_YEAR}", _written),
        (rf"\b{_MONTH},? (?:of )?(?P<back>last|this) year", _written),
        (rf"\b(?:in|last|during|early|late) {_MONTH}", _written),
        (rf"\b(?:in|during|of) {_YEAR}\b", _written),
        (rf"{_YEAR}\s*[年년]", _written),
        (rf"\b{_COUNT} {_UNIT} (?:ago|back)\b", _ago),
        (rf"{_HAN_COUNT}{_HAN_UNIT}[以之]?前", _ago),
        (
            rf"\b(?:the last|(?:the|this) past|last(?= \w+ \w+s\b))(?: {_COUNT})? {_UNIT}\b",
            _up_to_now,
        ),
        (rf"(?:最近|过去|[近这]|(?P<loosely>前)){_HAN_COUNT}{_HAN_UNIT}", _up_to_now),
        (
            rf"\b(?:(?P<back>last)|on|over the|at the|this past) "
            rf"(?P<name>weekend|{'|'.join(_WEEKDAYS)})\b",
            _weekday,
        ),
        (rf"(?<!下)(?<!下个)(?<!每){_HAN_WEEK}(?P<name>[一二三四五六日天末])", _weekday),
        (
            r"\b(?:(?P<back>last|this)|in the|over the) "
            r"(?P<name>spring|summer|autumn|fall|winter)\b",
            _season,
        ),
        (r"(?:(?P<back>[今去前])年的?)?(?P<name>[春夏秋冬])[天季]", _season),
        (r"\b(?P<back>last|this) (?P<unit>week|month|year)\b", _named_unit),
        (r"(?P<back>上上|[上这本先])个?(?P<unit>周|星期|礼拜|月)", _named_unit),
        (r"(?<![以之目提])(?P<back>大前|[前去今昨])(?P<unit>年)", _named_unit),
        ("大前天", _days_back(3)),
        ("(?:the )?day before yesterday|前天|前晚|一昨日", _days_back(2)),
        ("yesterday|last night|昨[天晚日]|어제", _days_back(1)),
        ("earlier today|this (?:morning|afternoon)|今天?(?:早上?|[上中下]午)", _days_back(0)),
        (
            "先週|지난 ?주",
            lambda parts, today: _named_unit({"back": "last", "unit": "week"}, today),
        ),
        ("지난 ?달", lambda parts, today: _named_unit({"back": "last", "unit": "month"}, today)),
    )
]
# Most English messages name no time, and one pass shows that.
_MAY_NAME_ONE = re.compile(
    rf"\d|day|week|month|year|night|morning|afternoon|\b(?:{'|'.join([*_MONTHS, *_SEASONS])})"
)


def named_periods(question: str, today: date) -> tuple[list[Period], str]:
    """Those that have begun, and the question without phrases such as "three days ago"."""
    text, rest = question.lower(), question
    if len(text) != len(question):
        rest = text
    found: list[Period] = []
    for pattern, reader in _READERS if not text.isascii() or _MAY_NAME_ONE.search(text) else ():
        for match in pattern.finditer(text):
            found += reader(match.groupdict(), today)
            start, end, blank = *match.span(), " " * len(match[0])
            text = text[:start] + blank + text[end:]
            rest = rest if reader is _written else rest[:start] + blank + rest[end:]
    return [period for period in dict.fromkeys(found) if period.first <= today + _DAY], rest
