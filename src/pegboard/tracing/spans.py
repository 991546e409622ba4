"""Spans while they are open. They only gather values: cleaning and writing happen on other threads."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json
from pegboard.tracing.content import output_message, snapshot

if TYPE_CHECKING:
    from pegboard.tracing.context import Link

MAX_EVENTS = 128

current: ContextVar[Span | None] = ContextVar("pegboard_span", default=None)


class Span:
    """One timed piece of work. Inside `with` it is the current span, and it ends when the block does.

    With no `report`, nothing is listening, and the span does nothing.
    """

    kind: ClassVar[str] = "step"

    def __init__(self, name: str = "", report: Callable[[Span], None] | None = None) -> None:
        self.name = name
        self.report = report
        """Told of the span when it starts, and when it ends."""
        self.parent: Span | None = None
        self.run_id = ""
        self.attributes: Json = {}
        self.events: list[tuple[str, float, Json]] = []
        self.status = "running"
        self.error: str | None = None
        self.started = time.time()
        self.ended: float | None = None
        self.user: str | None = None
        self._clock = time.perf_counter()
        self._tokens: tuple[Token[Span | None], object] | None = None

    link: Link
    """Its place in an OpenTelemetry trace, from `start` on."""

    @property
    def recording(self) -> bool:
        return self.report is not None and self.ended is None

    @property
    def root(self) -> Span:
        """The span that stands for the whole run."""
        return self.parent.root if self.parent else self

    def start(self, parent: Span | None, attributes: Json) -> Self:
        from pegboard.tracing.context import Link

        assert self.report
        self.parent, self.attributes = parent, attributes
        if parent and self.user is None:
            self.user = parent.user
        self.link = Link(self)
        self.run_id = parent.run_id if parent else self.run_id or self.link.span_id
        self.report(self)
        return self

    def set(self, **attributes: Any) -> None:
        """Add attributes. A name with no dot in it gets the prefix `pegboard.`."""
        if self.recording:
            self._add(_named(attributes))

    def note(self, name: str, /, **attributes: Any) -> None:
        if self.recording and len(self.events) < MAX_EVENTS:
            self.events.append((name, self._now(), _named(attributes)))

    def fail(self, error: BaseException | str, type: str = "_OTHER") -> None:
        """Take the status that an error stands for. A pause or a cancellation is no failure."""
        if not self.recording:
            return
        if isinstance(error, BaseException):
            # By name, since tracing must not import LangGraph.
            classes = {each.__name__ for each in error.__class__.__mro__}
            if "GraphBubbleUp" in classes:
                self.status = "waiting" if "GraphInterrupt" in classes else "ok"
                return
            if "CancelledError" in classes or not isinstance(error, Exception):
                self.status = "cancelled"
                return
            type = error.__class__.__qualname__
        self.status, self.error = "error", str(error) or type
        self._add({"error.type": type})

    def end(self) -> None:
        if self.report and self.ended is None:
            if self.status == "running":
                self.status = "ok"
            self.ended = self._now()
            self.report(self)

    def __enter__(self) -> Self:
        if self.report:
            self._tokens = current.set(self), self.link.attach()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if self._tokens:
            ours, theirs = self._tokens
            self._tokens = None
            if error:
                self.fail(error)
            self.end()
            self.link.detach(theirs)
            current.reset(ours)

    def _add(self, attributes: Json) -> None:
        # A new dict, since a writer's thread may be reading the old one.
        self.attributes = self.attributes | attributes

    def _now(self) -> float:
        return self.started + time.perf_counter() - self._clock


class ToolSpan(Span):
    kind = "tool"

    def identify(self, name: str, server: str | None) -> None:
        """Which tool it is. Until its server has been listed, only the name that was asked for is known."""
        if self.recording:
            self.name = f"execute_tool {name}"
            self._add(tool_attributes(name, server))

    def finish(self, result: ToolResult) -> None:
        if self.recording:
            self._add({"gen_ai.tool.call.result": result.text})
            if result.is_error:
                self.fail(result.text, "tool_error")


class ModelSpan(Span):
    kind = "model"

    def first_token(self) -> None:
        """May be called for every token: only the first counts."""
        if self.recording and "gen_ai.response.time_to_first_chunk" not in self.attributes:
            self._add({"gen_ai.response.time_to_first_chunk": self._now() - self.started})

    def finish(
        self,
        *,
        text: str | None = None,
        reasoning: str | None = None,
        tool_calls: Sequence[Json] | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
    ) -> None:
        """`input_tokens` includes `cached_tokens` and `cache_write_tokens`."""
        if self.recording:
            self._add(
                {
                    "gen_ai.output.messages": snapshot([output_message(text, reasoning, tool_calls or ())]),
                    "gen_ai.usage.input_tokens": input_tokens,
                    "gen_ai.usage.output_tokens": output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": cached_tokens,
                    "gen_ai.usage.cache_creation.input_tokens": cache_write_tokens,
                }
            )


class RunSpan(Span):
    """A question and all that is done to answer it. It outlasts any one block, so it is ended with `finish`."""

    kind = "run"
    question = ""
    answer: str | None = None
    has_request = False

    @property
    def id(self) -> str:
        return self.run_id

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """For work between requests and calls, such as listing servers. The run goes on after the block."""
        token = current.set(self if self.recording else current.get())
        try:
            yield
        finally:
            current.reset(token)

    def finish(
        self, answer: str | None = None, error: BaseException | str | None = None, status: str | None = None
    ) -> None:
        """End the run. `status` may be `waiting` or `cancelled`. Only the first call counts."""
        if not self.recording:
            return
        if answer is not None:
            self.answer = answer
            self._add({"gen_ai.output.messages": [output_message(answer, None, ())]})
        if error is not None:
            self.fail(error)
        self.status = status or self.status
        self.end()


_IDLE = Span()


def step(name: str, /, **attributes: Any) -> Span:
    """A child of the current span, for use in `with`. Without a current span it does nothing."""
    parent = current.get()
    if parent is None or not parent.recording:
        return _IDLE
    return Span(name, parent.report).start(parent, _named(attributes))


def note(name: str, /, **attributes: Any) -> None:
    """An event on the current span, if there is one."""
    if span := current.get():
        span.note(name, **attributes)


def tool_attributes(name: str, server: str | None) -> Json:
    return {
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "extension" if server else "function",
        "mcp.method.name": "tools/call" if server else None,
        "pegboard.server": server,
    }


def _named(attributes: Json) -> Json:
    return {key if "." in key else f"pegboard.{key}": snapshot(value) for key, value in attributes.items()}
