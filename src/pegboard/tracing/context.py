"""A span's place in an OpenTelemetry trace. Only the API is used: a provider is the application's to set."""

from __future__ import annotations

import os
import random
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace

from pegboard._text import encodable
from pegboard.tracing.content import clean, clean_all, fit, for_opentelemetry

if TYPE_CHECKING:
    from pegboard.tools.tool import Json
    from pegboard.tracing.spans import Span

SCOPE = "pegboard"
_CONTENT = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)

# Not the shared generator, which an application may seed.
_ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def application_traces() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class Link:
    """Starts the span in the application's provider if there is one, and otherwise only gives it ids.

    Either way it can be made current, which is how the MCP SDK comes to send its ids to a server.
    """

    def __init__(self, span: Span) -> None:
        above = span.parent.link.outer if span.parent else trace.get_current_span()
        self.above = above.get_span_context()
        self.joined: bool = span.parent.link.joined if span.parent else application_traces()
        self.outer: trace.Span = trace.INVALID_SPAN
        if self.joined:
            self.outer = trace.get_tracer(SCOPE).start_span(
                name_of(span), trace.set_span_in_context(above), kind_of(span), start_time=nanoseconds(span.started)
            )
        self.context = self.outer.get_span_context()
        if not self.context.is_valid or self.context.span_id == self.above.span_id:
            trace_id = self.above.trace_id or _ids.getrandbits(128)
            flags = self.above.trace_flags if self.above.is_valid else _SAMPLED
            self.context = trace.SpanContext(trace_id, _ids.getrandbits(64), False, flags, self.above.trace_state)
            self.outer = trace.NonRecordingSpan(self.context)
        self.span_id = f"{self.context.span_id:016x}"

    def attach(self) -> object:
        return context.attach(trace.set_span_in_context(self.outer))

    def detach(self, token: Any) -> None:
        context.detach(token)

    def end(self, span: Span, *, content: bool) -> None:
        """Fill in and end the application's copy of the span."""
        if self.outer.is_recording():
            self.outer.update_name(name_of(span))
            self.outer.set_attributes(attributes_of(span, content=content))
            for name, attributes, time in events_of(span):
                self.outer.add_event(name, attributes, time)
            self.outer.set_status(status_of(span, content=content))
            self.outer.end(nanoseconds(span.ended or span.started))


def name_of(span: Span) -> str:
    return encodable(fit(span.name))


def kind_of(span: Span) -> trace.SpanKind:
    return trace.SpanKind.CLIENT if span.kind == "model" else trace.SpanKind.INTERNAL


def attributes_of(span: Span, *, content: bool) -> Json:
    kept = {key: value for key, value in span.attributes.items() if content or key not in _CONTENT}
    return for_opentelemetry(
        clean_all({**kept, "pegboard.run.id": span.run_id, "pegboard.status": span.status}, span.user)
    )


def events_of(span: Span) -> list[tuple[str, Json, int]]:
    return [
        (encodable(fit(name)), for_opentelemetry(clean_all(attributes, span.user)), nanoseconds(time))
        for name, time, attributes in span.events
    ]


def status_of(span: Span, *, content: bool) -> trace.Status:
    if span.status != "error":
        return trace.Status()
    # A tool's error is its result.
    error = clean(span.error, span.user) if content or span.kind != "tool" else None
    return trace.Status(trace.StatusCode.ERROR, encodable(error) if error else None)


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
