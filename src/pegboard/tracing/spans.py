"""The span classes. A span only collects values; an exporter cleans and writes them later, on another thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pegboard.tools.result import ToolResult, binary_blocks
from pegboard.tools.tool import Json
from pegboard.tracing.content import snapshot
from pegboard.tracing.messages import output_message

if TYPE_CHECKING:
    from pegboard.tracing.context import TraceContext

MAX_EVENTS = 128

current: ContextVar[Span | None] = ContextVar("pegboard_span", default=None)


class Span:
    """One timed piece of work. Inside a `with` block it is the current span, and it ends when the block does.

    `report` is called with the span when it starts and when it ends. Without it, tracing is off and the span records
    nothing.
    """

    kind: ClassVar[str] = "step"
    context: TraceContext
    """The span's OpenTelemetry ids. This is set by `start`."""

    def __init__(self, name: str = "", report: Callable[[Span], None] | None = None) -> None:
        self.name = name
        self.report = report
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

    @property
    def recording(self) -> bool:
        """Whether tracing is on and the span has not ended."""
        return self.report is not None and self.ended is None

    @property
    def root(self) -> Span:
        """The span that stands for the whole run."""
        return self.parent.root if self.parent else self

    @property
    def agent(self) -> RunSpan | None:
        """The span of the nearest agent, which for a sub-agent's work is not the root."""
        return self if isinstance(self, RunSpan) else self.parent.agent if self.parent else None

    def start(self, parent: Span | None, attributes: Json) -> Self:
        """Start the span under `parent`, or as the root of a run, and return it."""
        from pegboard.tracing.context import TraceContext  # OpenTelemetry is not imported while tracing is off.

        assert self.report
        self.parent, self.attributes = parent, attributes
        if parent and self.user is None:
            self.user = parent.user
        self.context = TraceContext(self.name, self.kind, self.started, parent.context if parent else None)
        self.run_id = parent.run_id if parent else self.run_id or self.context.span_id
        self.report(self)
        return self

    def set(self, **attributes: Any) -> None:
        """Add attributes. A name with no dot in it gets the prefix `pegboard.`."""
        if self.recording:
            self._add(_prefixed(attributes))

    def note(self, name: str, /, **attributes: Any) -> None:
        """Add an event, with attributes named as in `set`. Events after the first `MAX_EVENTS` are dropped."""
        if self.recording and len(self.events) < MAX_EVENTS:
            self.events.append((name, self._now(), _prefixed(attributes)))

    def fail(self, error: BaseException | str, type: str = "_OTHER") -> None:
        """Set the span's status from an exception or an error message.

        A pause for approval gives `waiting`, and a cancellation `cancelled`. `type` is recorded as `error.type` when
        `error` is a message.
        """
        if not self.recording:
            return
        if isinstance(error, BaseException):
            # The classes are compared by name, because tracing must not import LangGraph.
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
        """End the span, with the status `ok` unless another was set. Later calls do nothing."""
        if self.report and self.ended is None:
            if self.status == "running":
                self.status = "ok"
            self.ended = self._now()
            self.report(self)

    def __enter__(self) -> Self:
        if self.report:
            self._tokens = current.set(self), self.context.attach()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if self._tokens:
            own_token, otel_token = self._tokens
            self._tokens = None
            if error:
                self.fail(error)
            self.end()
            self.context.detach(otel_token)
            current.reset(own_token)

    def _add(self, attributes: Json) -> None:
        # Replace the dict instead of updating it, since an exporter's thread may be reading it.
        self.attributes = self.attributes | attributes

    def _now(self) -> float:
        return self.started + time.perf_counter() - self._clock


class ToolSpan(Span):
    """The span of one tool call."""

    kind = "tool"
    whole_result: tuple[str, list[Json]] | None = None
    """The result's text and its binary blocks, which the store keeps beside the span."""

    def identify(self, name: str, server: str | None) -> None:
        """Record the tool that the call resolved to. Until then, the span has only the name that the caller gave."""
        if self.recording:
            self.name = f"execute_tool {name}"
            self._add(tool_attributes(name, server))

    def set(self, **attributes: Any) -> None:
        """Add attributes, and save them now: a call may run for long, and its process be killed meanwhile."""
        super().set(**attributes)
        if self.recording and self.report:
            self.report(self)

    def finish(self, result: ToolResult, whole: ToolResult | None = None) -> None:
        """Record the result that the caller got, and the `whole` that it was cut from. An error fails the span."""
        if self.recording:
            self._add({"gen_ai.tool.call.result": result.text})
            data_adds_to_text = whole is not None and whole.model_text != whole.text
            whole = whole or result
            self.whole_result = whole.model_text if data_adds_to_text else whole.body, binary_blocks(whole)
            if result.is_error:
                self.fail(result.text, "tool_error")


class ModelSpan(Span):
    """The span of one request to a model."""

    kind = "model"

    def first_token(self) -> None:
        """Record the time to the first token. It is safe to call this for every token."""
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
        """Record the model's reply and usage. `input_tokens` includes `cached_tokens` and `cache_write_tokens`."""
        if self.recording:
            replied = text is not None or reasoning or tool_calls
            reply = snapshot([output_message(text, reasoning, tool_calls or ())]) if replied else None
            self._add(
                {
                    "gen_ai.output.messages": reply,
                    "gen_ai.usage.input_tokens": input_tokens,
                    "gen_ai.usage.output_tokens": output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": cached_tokens,
                    "gen_ai.usage.cache_creation.input_tokens": cache_write_tokens,
                }
            )


class RunSpan(Span):
    """The span of a run: one question, and all that is done to answer it. It is the root, except for a sub-agent.

    A run outlasts any one `with` block, so end it by calling `finish`.
    """

    kind = "run"
    question = ""
    answer: str | None = None
    has_request = False
    id = ""
    """The run's id, by which the store finds it. A sub-agent's spans are stored under its caller's instead."""
    started_by: object = None
    """The tracer that started it. For a sub-agent on another board, that is not the one that reports it."""

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Make the run the current span inside the block, without ending it afterwards.

        Use this for work outside any model request or tool call, such as listing servers.
        """
        token = current.set(self if self.recording else current.get())
        try:
            yield
        finally:
            current.reset(token)

    def finish(
        self, answer: str | None = None, error: BaseException | str | None = None, status: str | None = None
    ) -> None:
        """End the run with its answer or its error.

        `status` may be `waiting`, `cancelled`, or `stopped` for a run that a limit ended. Later calls do nothing.
        """
        if not self.recording:
            return
        if answer is not None:
            self.answer = answer
            self._add({"gen_ai.output.messages": [output_message(answer, None, ())]})
        if error is not None:
            self.fail(error)
        self.status = status or self.status
        self.end()


_NO_OP_SPAN = Span()


def step(name: str, /, **attributes: Any) -> Span:
    """Start a child of the current span, to be used in a `with` block.

    An attribute whose name has no dot gets the prefix `pegboard.`. If there is no current span, nothing is recorded.
    """
    parent = current.get()
    if parent is None or not parent.recording:
        return _NO_OP_SPAN
    return Span(name, parent.report).start(parent, _prefixed(attributes))


def note(name: str, /, **attributes: Any) -> None:
    """Add an event to the current span. If there is no current span, nothing is recorded."""
    if span := current.get():
        span.note(name, **attributes)


def tool_attributes(name: str, server: str | None) -> Json:
    """Return the attributes that identify a tool. `server` is None for a Python function."""
    return {
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "extension" if server else "function",
        "mcp.method.name": "tools/call" if server else None,
        "pegboard.server": server,
    }


def _prefixed(attributes: Json) -> Json:
    return {key if "." in key else f"pegboard.{key}": snapshot(value) for key, value in attributes.items()}
