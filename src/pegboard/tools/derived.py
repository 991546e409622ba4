"""Values that are computed from a tool once, and cached on it."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from pegboard.tools.schemas import Portable, portable
from pegboard.tools.tool import Tool

_T = TypeVar("_T")


def per_tool(derive: Callable[[Tool], _T]) -> Callable[[Tool], _T]:
    """Cache a function's result on the tool, as `cached_property` would, so that it is freed with the tool."""
    key = f"{derive.__module__}.{derive.__name__}"

    @wraps(derive)
    def cached(tool: Tool) -> _T:
        kept: dict[str, _T] = vars(tool)
        return kept[key] if key in kept else kept.setdefault(key, derive(tool))

    return cached


@per_tool
def portable_form(tool: Tool) -> Portable:
    """Return the tool's input schema in the form that every provider accepts."""
    return portable(tool.input_schema)
