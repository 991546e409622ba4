"""Converting a finished span to OpenTelemetry's attributes, events and status.

Wherever `content` is false, messages, tool arguments and tool results are left out.
"""

import json
from typing import Any

from opentelemetry import trace

from pegboard._text import encodable
from pegboard.tools.tool import Json
from pegboard.tracing.content import clean, clean_all
from pegboard.tracing.context import nanoseconds, otel_name
from pegboard.tracing.spans import Span

_CONTENT_ATTRIBUTES = (
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.result",
)


def end_in_provider(span: Span, *, content: bool) -> None:
    """Fill in and end the matching span that was started in the application's tracer provider."""
    otel_span = span.context.otel_span
    if otel_span.is_recording():
        otel_span.update_name(otel_name(span.name))
        otel_span.set_attributes(attributes_of(span, content=content))
        for name, attributes, time in events_of(span):
            otel_span.add_event(name, attributes, time)
        otel_span.set_status(status_of(span, content=content))
        otel_span.end(nanoseconds(span.ended or span.started))


def attributes_of(span: Span, *, content: bool) -> Json:
    """Return the span's attributes, with secrets removed and values shortened."""
    kept = {key: value for key, value in span.attributes.items() if content or key not in _CONTENT_ATTRIBUTES}
    return _flattened(clean_all({**kept, "pegboard.run.id": span.run_id, "pegboard.status": span.status}, span.user))


def events_of(span: Span) -> list[tuple[str, Json, int]]:
    """Return the name, the attributes and the time in nanoseconds of each of the span's events."""
    return [
        (otel_name(name), _flattened(clean_all(attributes, span.user)), nanoseconds(time))
        for name, time, attributes in span.events
    ]


def status_of(span: Span, *, content: bool) -> trace.Status:
    """Return the span's status. Only a failure has one set."""
    if span.status != "error":
        return trace.Status()
    # A tool's error message is its result, so it counts as content.
    error = clean(span.error, span.user) if content or span.kind != "tool" else None
    return trace.Status(trace.StatusCode.ERROR, encodable(error) if error else None)


def _flattened(attributes: Json) -> Json:
    """Return attributes as OpenTelemetry accepts them: lists and dicts as JSON text, and strings as valid UTF-8."""

    def flat(value: Any) -> Any:
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        return encodable(text) if isinstance(text, str) else text

    return {key: flat(value) for key, value in attributes.items()}
