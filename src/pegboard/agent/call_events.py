"""Reporting calls to the stream of `stream_turn`: an agent's own, and those of the agents that its tools run."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from langgraph.types import StreamWriter

from pegboard.agent.events import CallFinished, CallStarted, Progress
from pegboard.board.langchain.enclosing_call import outer_events
from pegboard.tools import Json, ToolResult


@dataclass(frozen=True)
class CallStreams:
    """The streams that hear of a call, each with the id of the call of its own within which that one runs."""

    streams: Sequence[tuple[StreamWriter, str | None]]

    @classmethod
    def here(cls, own: StreamWriter | None) -> Self:
        """Return this agent's stream, if it has one, and the streams of the agents around it."""
        outer = outer_events()
        return cls([*([(own, None)] if own else []), *(outer.streams if isinstance(outer, cls) else ())])

    def inside(self, id: str) -> Self:
        """Return the same streams, for the calls that are made within the call with this id."""
        return replace(self, streams=[(write, id) for write, _ in self.streams])

    def is_inside(self, id: str) -> bool:
        """Return whether these are the streams for the calls within the call with this id."""
        return any(parent == id for _, parent in self.streams)

    def started(self, id: str, name: str, arguments: Json) -> None:
        """Report that a call has started."""
        self._write(lambda parent: CallStarted(id, name, arguments, parent=parent))

    def progress(self, id: str, name: str, done: float, total: float | None, message: str | None) -> None:
        """Report how far a call has got."""
        self._write(lambda parent: Progress(id, name, done, total, message, parent=parent))

    def finished(self, id: str, name: str, arguments: Json, result: ToolResult) -> None:
        """Report a call's result."""
        self._write(lambda parent: CallFinished(id, name, arguments, result.text, result.is_error, parent=parent))

    def _write(self, event: Callable[[str | None], object]) -> None:
        for write, parent in self.streams:
            with suppress(RuntimeError):  # A sub-agent that was left in the background may outlive the stream's loop.
                write(event(parent))
