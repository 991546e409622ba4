"""The outer agent's call that this code runs in. Through it, a sub-agent's calls reach that agent's stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from pegboard.tools import Json, ToolResult


class CallEvents(Protocol):
    """Where the start and end of calls are reported."""

    def is_inside(self, id: str) -> bool:
        """Whether the enclosing call has this id."""

    def started(self, id: str, name: str, arguments: Json) -> None:
        """A call has started."""

    def finished(self, id: str, name: str, arguments: Json, result: ToolResult) -> None:
        """A call has ended."""


_events: ContextVar[CallEvents | None] = ContextVar("pegboard_outer_events", default=None)


def outer_events() -> CallEvents | None:
    """Where the agent around this one wants calls reported, if there is such an agent."""
    return _events.get()


@contextmanager
def reporting_to(events: CallEvents) -> Iterator[None]:
    """Calls that an agent makes inside this block are reported here."""
    token = _events.set(events)
    try:
        yield
    finally:
        _events.reset(token)
