"""Reading a part of a graph's stream, whose shape depends on `stream_mode`, `subgraphs` and `version`."""

from typing import Any

INTERRUPT = "__interrupt__"
"""LangGraph's key for a pause, in a stream and in a checkpoint's writes."""


def payload_of(part: Any) -> Any:
    """Return what a part of a graph's stream carries, without the namespace and the mode that may come with it."""
    while isinstance(part, tuple) and part:
        part = part[-1]
    return part["data"] if _is_v2_part(part) else part


def shows_interrupt(part: Any) -> bool:
    """Return whether a part says that the graph has paused."""
    if _is_v2_part(part) and part.get("interrupts"):
        return True
    payload = payload_of(part)
    return isinstance(payload, dict) and INTERRUPT in payload


def _is_v2_part(part: Any) -> bool:
    """Return whether a part has the form that `stream(..., version="v2")` gives."""
    return isinstance(part, dict) and {"type", "ns", "data"} <= part.keys()
