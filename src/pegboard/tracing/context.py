"""Trace and span ids, from the application's OpenTelemetry provider if it has one.

Only OpenTelemetry's API is used here. Pegboard never sets a tracer provider.
"""

from __future__ import annotations

import os
import random
from typing import Any

from opentelemetry import context, trace

from pegboard._text import encodable
from pegboard.tracing.content import fit

SCOPE = "pegboard"
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)

# An application may seed the `random` module's own generator, and ids would then repeat.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def application_has_provider() -> bool:
    """Return whether the application has set up an OpenTelemetry tracer provider."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class TraceContext:
    """A span's ids and its position in an OpenTelemetry trace.

    If the application has set a tracer provider, a matching span is started there and supplies the ids. Otherwise the
    ids are random. Either way the context can be made current, and the MCP SDK then sends the ids to a server.
    """

    def __init__(self, name: str, kind: str, started: float, parent: TraceContext | None) -> None:
        otel_parent = parent.otel_span if parent else trace.get_current_span()
        self.parent_ids = otel_parent.get_span_context()
        self.uses_provider: bool = parent.uses_provider if parent else application_has_provider()
        self.otel_span: trace.Span = trace.INVALID_SPAN
        if self.uses_provider:
            self.otel_span = trace.get_tracer(SCOPE).start_span(
                otel_name(name),
                trace.set_span_in_context(otel_parent),
                otel_kind(kind),
                start_time=nanoseconds(started),
            )
        self.ids = self.otel_span.get_span_context()
        # A provider that records nothing may return an invalid span, or the parent again.
        if not self.ids.is_valid or self.ids.span_id == self.parent_ids.span_id:
            self.ids = _random_ids(self.parent_ids)
            self.otel_span = trace.NonRecordingSpan(self.ids)
        self.span_id = f"{self.ids.span_id:016x}"

    def attach(self) -> object:
        """Make this OpenTelemetry's current span, and return a token for `detach`."""
        return context.attach(trace.set_span_in_context(self.otel_span))

    def detach(self, token: Any) -> None:
        """Restore the span that was current before `attach`."""
        context.detach(token)


def _random_ids(parent: trace.SpanContext) -> trace.SpanContext:
    trace_id = parent.trace_id or _random.getrandbits(128)
    flags = parent.trace_flags if parent.is_valid else _SAMPLED
    return trace.SpanContext(trace_id, _random.getrandbits(64), False, flags, parent.trace_state)


def otel_name(name: str) -> str:
    """Return the name of a span or an event, shortened and made valid UTF-8."""
    return encodable(fit(name))


def otel_kind(kind: str) -> trace.SpanKind:
    """Return OpenTelemetry's kind for a `Span.kind`."""
    return trace.SpanKind.CLIENT if kind == "model" else trace.SpanKind.INTERNAL


def nanoseconds(seconds: float) -> int:
    """Convert a time in seconds to the whole nanoseconds that OpenTelemetry uses."""
    return int(seconds * 1e9)
