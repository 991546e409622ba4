"""Times, amounts and values as text for people, in the pages and in the terminal."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from pegboard._text import strings_in
from pegboard.errors import ConfigError

UNKNOWN = "–"
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def duration(seconds: float | None) -> str:
    """Format a length of time, such as `4.2 ms`, `1.5 s` or `2 min 3 s`."""
    if seconds is None:
        return UNKNOWN
    # Each threshold is the point at which rounding would carry the figure into the next form.
    if seconds < 0.00995:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def money(dollars: float | None) -> str:
    """Format a cost in US dollars, with four decimals below one dollar."""
    if dollars is None:
        return UNKNOWN
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    decimals = 4 if 0 < dollars < 1 else 2
    return f"${dollars:,.{decimals}f}"


def number(amount: int | None) -> str:
    """Format a count with thousands separators. Zero and None are shown as a dash."""
    return f"{amount:,}" if amount else UNKNOWN


def size(count: int) -> str:
    """Format a number of bytes, such as `12 KB` or `5.0 MB`."""
    if count < 1000:
        return f"{count} bytes"
    return f"{count / 1000:.0f} KB" if count < 999_500 else f"{count / 1e6:.1f} MB"


def moment(seconds: float) -> str:
    """Format a Unix time as a local date and time, to the second."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def minute(seconds: float) -> str:
    """Format a Unix time as a local date and time, to the minute."""
    return moment(seconds)[:16]


def ago(seconds: float) -> str:
    """Format a Unix time as an age, such as `5 min ago`, or as a date once it is a week old."""
    elapsed = time.time() - seconds
    if elapsed >= _SECONDS["w"]:
        return moment(seconds)[:10]
    for unit, name in [("d", "d"), ("h", "h"), ("m", "min")]:
        if elapsed >= _SECONDS[unit]:
            return f"{elapsed // _SECONDS[unit]:.0f} {name} ago"
    return "just now"


def parse_since(text: str) -> float:
    """Return the Unix time that an age such as `90m`, `2h` or `7d`, or an ISO date, stands for."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([wdhms])", text.strip().lower()):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError, OSError) as error:
        raise ConfigError(
            f"{text!r} is not a time. Give an age such as 90m, 2h or 7d, or a date: 2026-03-01."
        ) from error


def parse_until(text: str) -> float:
    """As `parse_since`, but a date with no time stands for the end of that day."""
    with suppress(ValueError, OverflowError):
        text = (date.fromisoformat(text.strip()) + timedelta(days=1)).isoformat()
    return parse_since(text)


def progress(done: float, total: float | None, message: str | None) -> str:
    """Format a progress report, such as `3/10 Reading pages`."""
    amount = f"{done:g}/{total:g}" if total else f"{done:g}"
    return f"{amount} {message or ''}"


def call_arguments(arguments: Any) -> str:
    """Format a call's arguments on one line, such as `city="Oslo", days=2`."""
    if not isinstance(arguments, dict):
        return "" if arguments is None else str(arguments)
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in arguments.items())


def labelled_parts(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Split arguments so that each text of several lines stands alone, under a path such as `edits[0].new`.

    JSON would show such a text as one line of escapes. Arguments that have none stay whole, under an empty path.
    """
    if not isinstance(value, dict | list) or not any("\n" in text for text in strings_in(value)):
        yield path, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from labelled_parts(item, f"{path}[{index}]")
    else:
        for key, item in value.items():
            name = key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
            yield from labelled_parts(item, f"{path}.{name}" if path else name)


def indented(value: Any) -> str:
    """Format a value as indented JSON.

    A string is returned as it is, unless it holds JSON that can be indented without changing anything but its spacing.
    """
    if not isinstance(value, str):
        return json.dumps(value, indent=2, ensure_ascii=False, default=str)
    if value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            spaced = indented(json.loads(value))
            if "".join(spaced.split()) == "".join(value.split()):
                return spaced
    return value
