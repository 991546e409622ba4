"""Figures and values as people read and type them."""

import json
import re
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

from pegboard.errors import ConfigError

UNKNOWN = "–"
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    return "<$0.0001" if 0 < dollars < 0.0001 else f"${dollars:,.{4 if 0 < dollars < 1 else 2}f}"


def number(amount: int | None) -> str:
    return f"{amount:,}" if amount else UNKNOWN


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def minute(seconds: float) -> str:
    return moment(seconds)[:16]


def ago(seconds: float) -> str:
    passed = time.time() - seconds
    if passed >= _SECONDS["w"]:
        return moment(seconds)[:10]
    for unit, name in [("d", "d"), ("h", "h"), ("m", "min")]:
        if passed >= _SECONDS[unit]:
            return f"{passed // _SECONDS[unit]:.0f} {name} ago"
    return "just now"


def parse_since(text: str) -> float:
    """The time that `90m`, `2h`, `7d` or an ISO date stands for."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([wdhms])", text.strip().lower()):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError, OSError) as error:
        raise ConfigError(
            f"{text!r} is not a time. Give an age such as 90m, 2h or 7d, or a date: 2026-03-01."
        ) from error


def progress(done: float, total: float | None, message: str | None) -> str:
    return f"{done:g}{f'/{total:g}' if total else ''} {message or ''}"


def call_arguments(arguments: Any) -> str:
    """`city="Oslo", days=2`."""
    if not isinstance(arguments, dict):
        return "" if arguments is None else str(arguments)
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in arguments.items())


def indented(value: Any) -> str:
    """A value as indented JSON. Text stays as it is, unless it is JSON of which only the spacing would change."""
    if not isinstance(value, str):
        return json.dumps(value, indent=2, ensure_ascii=False, default=str)
    if value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            spaced = indented(json.loads(value))
            if "".join(spaced.split()) == "".join(value.split()):
                return spaced
    return value
