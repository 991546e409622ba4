"""Reading and checking settings. Each function raises `ConfigError` for a bad value."""

import math
import os
from contextlib import suppress

from pegboard.errors import ConfigError


def amount(variable: str, default: float) -> float:
    """Return the positive number in an environment variable, or `default` if it is not set."""
    text = os.environ.get(variable, "").strip()
    with suppress(ValueError):
        if 0 < (value := float(text or default)) < math.inf:
            return value
    raise ConfigError(f"{variable} is {text!r}. Set it to a number above 0, such as {default}.")


def whole_number(variable: str, least: int = 1) -> int | None:
    """Return the integer in an environment variable, which must be at least `least`, or None if it is not set."""
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text) >= least):
        raise ConfigError(f"{variable} is {text!r}. Set it to a whole number, {least} or more.")
    return int(text) if text else None


def check_limits(least: int, **limits: object) -> None:
    """Check that each keyword argument is an integer of at least `least`."""
    for name, value in limits.items():
        if type(value) is not int or value < least:
            raise ConfigError(f"{name} is {value!r}. Give a whole number from {least} up.")


def check_callbacks(**callbacks: object) -> None:
    """Check that each keyword argument is callable or None."""
    for name, value in callbacks.items():
        if value is not None and not callable(value):
            raise ConfigError(f"{name} is {value!r}. Give a function, which is asked each time.")
