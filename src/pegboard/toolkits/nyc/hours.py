"""Opening hours, from the free text that the city publishes. What the text does not settle is "unknown"."""

import re
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

from pegboard.toolkits.nyc.results import OpenNow

DAY = 24 * 60
EARLIEST_DUSK, LATEST_DUSK = 16 * 60 + 30, 21 * 60 + 10
LATEST_CLOSING = 5 * 60
"""Hours that end before they begin run past midnight if they end by this time. Otherwise they are a typo."""
SUMMER = (6, 7, 8)

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_GROUPS = {
    "weekdays": range(5),
    "weekends": range(5, 7),
    "everyday": range(7),
    "every day": range(7),
    "daily": range(7),
}
_DAY = r"\b(mon|tue|wed|thu|fri|sat|sun)(?:s|sdays?|days?|nesdays?|r|rs|rsdays?|urdays?)?\b"
_DAY_SPAN = re.compile(rf"{_DAY}(?:\s*(?:-|to|through)\s*{_DAY})?|\b({'|'.join(_GROUPS)})\b")
_TIME = r"(?:(?:1[0-2]|0?[1-9])(?::[0-5]\d)?\s*[ap]m|(?:12\s*)?(?:noon|midnight))"
_TIME_SPAN = re.compile(rf"\b({_TIME})\s*(?:-|to|until)\s*({_TIME}|dusk)|\b24 hours|24/7")
_BREAK = re.compile(rf"(?:with )?(?:a [\w-]+ )?(?:closure|closed) for \w+ (?:from )?({_TIME})\s*(?:-|to)\s*({_TIME})")
_LATER = "open later seasonally"
_FILLER = re.compile(
    r"\b(?:bathrooms|restrooms|are|open|from|and|holidays|closed|spring|summer|fall|winter)\b|[\s:,.&]"
)


class OpenPeriod(NamedTuple):
    """In minutes from midnight: open for certain from `start` to `end`, and perhaps on until `latest`."""

    start: int
    end: int
    latest: int


class Week(NamedTuple):
    """Each day's opening periods from Monday on, the daily breaks, and whether the text names weekdays."""

    days: tuple[tuple[OpenPeriod, ...], ...]
    breaks: tuple[tuple[int, int], ...]
    names_days: bool


def is_open(hours: str, season: str, now: datetime) -> OpenNow:
    """Return "yes", "no" or "unknown" for a restroom's hours at `now`, the city's local time.

    `season` is the data set's `open` column.
    """
    week = _read(hours)
    if week is None:
        return "unknown"
    minute, today = now.hour * 60 + now.minute, now.weekday()
    if any(start <= minute < end for start, end in week.breaks):
        return "no"
    answers = {_open_at(week.days[today], minute), _open_at(week.days[today - 1], minute + DAY)}
    if answers == {"no"}:
        return "no"
    # The data gives neither the dates of a season nor the holidays that libraries and offices keep.
    out_of_season = season.lower() == "seasonal" and now.month not in SUMMER
    may_keep_holiday = week.names_days and _is_holiday(now)
    return "yes" if "yes" in answers and not out_of_season and not may_keep_holiday else "unknown"


def _open_at(periods: tuple[OpenPeriod, ...], minute: int) -> OpenNow:
    # Several periods for one day are alternatives, such as summer's and winter's.
    if not any(period.start <= minute < period.latest for period in periods):
        return "no"
    return "yes" if all(period.start <= minute < period.end for period in periods) else "unknown"


@lru_cache(maxsize=2048)
def _read(hours: str) -> Week | None:
    """Parse the hours, or return None if any part of the text is not understood."""
    text = re.sub(r"([ap])\.m\.?", r"\1m", hours.lower()).replace("–", "-")
    breaks = tuple((_minutes(start), _minutes(end)) for start, end in _BREAK.findall(text))
    may_close_later = _LATER in text
    days: list[list[OpenPeriod]] = [[] for _ in _DAYS]
    for clause in filter(str.strip, re.split(r"[\n;]", _BREAK.sub("", text).replace(_LATER, ""))):
        periods = [_period(start, end, may_close_later) for start, end in _TIME_SPAN.findall(clause)]
        not_understood = _FILLER.sub("", _DAY_SPAN.sub("", _TIME_SPAN.sub("", clause)))
        # A clause must either give hours or say "closed".
        is_contradictory = bool(periods) == ("closed" in clause)
        mixes_days_and_hours = len(periods) > 1 and _DAY_SPAN.search(clause)
        if not_understood or is_contradictory or mixes_days_and_hours:
            return None
        for day in _days_in(clause):
            days[day] += periods
    return Week(tuple(map(tuple, days)), breaks, bool(re.search(_DAY, text))) if any(days) else None


def _days_in(clause: str) -> set[int]:
    days: set[int] = set()
    for first, last, group in _DAY_SPAN.findall(clause):
        if group:
            days.update(_GROUPS[group])
        else:
            start, end = _DAYS.index(first), _DAYS.index(last or first)
            days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return days or set(range(7))


def _period(opens: str, closes: str, may_close_later: bool) -> OpenPeriod:
    if not opens:
        return OpenPeriod(0, DAY, DAY)
    start = _minutes(opens)
    if closes == "dusk":
        return OpenPeriod(start, EARLIEST_DUSK, LATEST_DUSK)
    end = _minutes(closes)
    if end <= start:
        if end > LATEST_CLOSING:
            return OpenPeriod(LATEST_CLOSING, LATEST_CLOSING, DAY)
        end += DAY
    return OpenPeriod(start, end, max(end, DAY) if may_close_later else end)


def _minutes(time: str) -> int:
    if time.endswith(("noon", "midnight")):
        return DAY // 2 if time.endswith("noon") else 0
    hour, _, minute = time[:-2].strip().partition(":")
    return int(hour) % 12 * 60 + int(minute or 0) + (DAY // 2 if time.endswith("pm") else 0)


def _is_holiday(day: date) -> bool:
    """Whether it is a federal holiday, or the weekday on which one is kept."""
    weekday, week = day.weekday(), (day.day + 6) // 7
    by_weekday = (day.month, weekday, week) in {(1, 0, 3), (2, 0, 3), (9, 0, 1), (10, 0, 2), (11, 3, 4)}
    memorial_day = day.month == 5 and weekday == 0 and day.day > 24
    stands_for = date.fromordinal(day.toordinal() + {0: -1, 4: 1}.get(weekday, 0))
    fixed = {(1, 1), (6, 19), (7, 4), (11, 11), (12, 25)}
    return by_weekday or memorial_day or any((each.month, each.day) in fixed for each in (day, stands_for))
