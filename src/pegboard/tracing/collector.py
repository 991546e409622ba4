"""Spans on their way to an OTLP collector, which OpenTelemetry's own variables name."""

from __future__ import annotations

import importlib
import logging
import os
import threading
import time
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pegboard.errors import MissingExtraError
from pegboard.tracing.background import Destination
from pegboard.tracing.spans import Span

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

ANSWER_SECONDS = 1.0
"""A flush stops waiting for a request that has gone unanswered this long."""
FLUSH_SECONDS = 10.0
_AT_ONCE = 64  # Of the largest spans, about the 4 MB that a collector takes by default.

_sending = threading.local()


class Collector(Destination):
    """Takes spans that have ended. The SDK is imported, and used, on this destination's thread alone."""

    gather_seconds = 0.25

    def __init__(self, *, content: bool) -> None:
        super().__init__()
        self._content = content
        self._down = False
        self._asked: float | None = None

    @classmethod
    def from_environment(cls, *, content: bool) -> Self | None:
        off = _variable("OTEL_SDK_DISABLED") == "true" or _variable("OTEL_TRACES_EXPORTER") == "none"
        return cls(content=content) if _exporter_variable("ENDPOINT") and not off else None

    def deliver(self, spans: list[Span]) -> None:
        from opentelemetry.sdk.trace.export import SpanExportResult

        _sending.collector = self
        exporter = self._exporter
        for start in range(0, len(spans), _AT_ONCE):
            batch = [self._readable(span) for span in spans[start : start + _AT_ONCE]]
            self._asked = time.monotonic()
            try:
                self._down = exporter.export(batch) is not SpanExportResult.SUCCESS
            finally:
                self._asked = None
            if self._down:
                return

    def flush(self) -> None:
        """Wait for a collector that answers, and not for one that is down."""
        deadline = time.monotonic() + FLUSH_SECONDS
        while not self.drain(0.01):
            now = time.monotonic()
            if self._down or now > deadline or now - (self._asked or now) > ANSWER_SECONDS:
                self._mark_down("no answer")
                return

    def _mark_down(self, cause: str) -> None:
        if not self._down:
            self._down = True
            self.complain(f"the collector at OTEL_EXPORTER_OTLP_ENDPOINT did not take them ({cause})")

    @cached_property
    def _exporter(self) -> SpanExporter:
        transport = "grpc" if _exporter_variable("PROTOCOL") == "grpc" else "http"
        package = f"opentelemetry.exporter.otlp.proto.{transport}"
        try:
            module = importlib.import_module(f"{package}.trace_exporter")
        except ModuleNotFoundError:
            raise MissingExtraError("OTLP over gRPC", "grpc") from None
        logging.getLogger(f"{package}.exporter" if transport == "grpc" else module.__name__).addFilter(_notice_failure)
        exporter: SpanExporter = module.OTLPSpanExporter()
        return exporter

    @cached_property
    def _resource(self) -> Resource:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        # Not `Resource.create`: it needs a thread pool, and none can start while the process exits.
        return Resource({"service.name": "pegboard"}).merge(OTELResourceDetector().detect())

    def _readable(self, span: Span) -> ReadableSpan:
        from opentelemetry.sdk.trace import Event, ReadableSpan
        from opentelemetry.sdk.util.instrumentation import InstrumentationScope

        from pegboard.tracing import context

        return ReadableSpan(
            context.name_of(span),
            span.link.context,
            parent=span.link.above if span.link.above.is_valid else None,
            resource=self._resource,
            attributes=context.attributes_of(span, content=self._content),
            events=[Event(*event) for event in context.events_of(span)],
            kind=context.kind_of(span),
            status=context.status_of(span, content=self._content),
            start_time=context.nanoseconds(span.started),
            end_time=context.nanoseconds(span.ended or span.started),
            instrumentation_scope=InstrumentationScope(context.SCOPE),
        )


def _notice_failure(record: logging.LogRecord) -> bool:
    """The exporter retries for ten seconds, and its log is the only sign of that. An application's own is left be."""
    collector: Collector | None = getattr(_sending, "collector", None)
    if collector and record.levelno >= logging.WARNING:
        collector._mark_down(record.getMessage()[:300])
        return False
    return True


def _exporter_variable(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
