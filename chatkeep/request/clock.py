"""Dates as the model sees them."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from chatkeep.errors import UsageError

_SHOWN_GAP = timedelta(hours=6)
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
_UNITS = {"year": 365 * 24, "month": 30 * 24, "day": 24, "hour": 1}


@dataclass(frozen=True)
class Clock:
    zone: tzinfo | None  # None is this machine's, and leaves a stored time in its own.
    now: datetime

    @classmethod
    def at(cls, zone: tzinfo | None) -> "Clock":
        return cls(zone, datetime.now().astimezone(zone))

    @property
    def today(self) -> date:
        return self.now.date()

    def day(self, time: str) -> str:
        return (
            str(datetime.fromisoformat(time).astimezone(self.zone).date())
            if self.zone
            else time[:10]
        )

    def gap(self, earlier: str, later: str) -> str | None:
        """A note for a message that came on a later day, after a break."""
        passed = datetime.fromisoformat(later) - datetime.fromisoformat(earlier)
        if passed < _SHOWN_GAP or self.day(earlier) == self.day(later):
            return None
        hours = passed // timedelta(hours=1)
        unit = next(unit for unit, size in _UNITS.items() if hours >= 2 * size)
        return f"[{self.day(later)}, {hours // _UNITS[unit]} {unit}s after the previous message]"


def with_weekday(day: str) -> str:
    """Without it, a model cannot tell which day "last Friday" was."""
    return f"{day} {weekday(day)}"


def weekday(day: str) -> str:
    return _WEEKDAYS[date.fromisoformat(day).weekday()]


def as_zone(given: str | tzinfo | None) -> tzinfo | None:
    try:
        return given if given is None or isinstance(given, tzinfo) else ZoneInfo(given)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise UsageError(
            f'timezone must be a name such as "Asia/Shanghai", not {given!r:.60}.'
        ) from None
