"""The days and months that a question names, in the form they are indexed under."""

import calendar
import re
from collections.abc import Iterator
from datetime import date, timedelta

_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_WRITTEN = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?!\d)",
        rf"(?:{_YEAR}\s*[年년]\s*)?(?P<month>\d\d?)\s*[月월](?:\s*(?P<day>\d\d?)\s*[日号일])?",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH},? {_YEAR}",
        rf"\b(?:in|last|during|early|late) {_MONTH}",  # The only one without a number.
    )
]
_DAYS_AGO = {
    re.compile("yesterday|last night|昨天|昨晚|昨日|어제"): range(1, 2),
    re.compile("前天|一昨日"): range(2, 3),
    re.compile("last week|上周|上个?星期|先週|지난 ?주"): range(1, 14),
}
_LAST_MONTH = re.compile("last month|上个月|先月|지난 ?달")
_YEARS_BACK = 5


def date_terms(day: str) -> tuple[str, str]:
    """No word starts with @, so these share the index with words."""
    return f"@{day}", f"@{day[:7]}"


def named_dates(question: str, today: date) -> list[str]:
    """A date without a year stands for that date in each of the last few years."""
    text = question.lower()
    found: list[str] = []
    for pattern in _WRITTEN if any(map(str.isdigit, text)) else _WRITTEN[-1:]:
        for match in pattern.finditer(text):
            found += _written(match.groupdict(), today)
        text = pattern.sub(" ", text)
    for pattern, days in _DAYS_AGO.items():
        if pattern.search(text):
            found += (f"@{today - timedelta(ago)}" for ago in days)
    if _LAST_MONTH.search(text):
        found.append(f"@{today.replace(day=1) - timedelta(1):%Y-%m}")
    return list(dict.fromkeys(found))


def _written(parts: dict[str, str | None], today: date) -> Iterator[str]:
    name, year, day = parts.get("name"), parts.get("year"), int(parts.get("day") or 0)
    month = _NAMES.index(name[:3]) + 1 if name else int(parts["month"] or 0)
    if not 1 <= month <= 12:
        return
    for candidate in [int(year)] if year else range(today.year - _YEARS_BACK + 1, today.year + 1):
        yield f"@{candidate}-{month:02}"
        if 1 <= day <= calendar.monthrange(candidate, month)[1]:
            yield f"@{candidate}-{month:02}-{day:02}"
