"""Exporting spans to the OTLP collector that OpenTelemetry's environment variables name."""

from __future__ import annotations

import importlib
import logging
import os
import threading
import time
from functools import cached_property
from typing import TYPE_CHECKING, Self

from pegboard.errors import MissingExtraError
from pegboard.tracing.background import BackgroundExporter
from pegboard.tracing.spans import Span

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter

ANSWER_SECONDS = 1.0
"""A flush stops waiting for a request that has gone unanswered this long."""
FLUSH_SECONDS = 10.0
# This many of the largest spans make about 4 MB, which is a collector's default limit on a request.
_SPANS_PER_REQUEST = 64

_sending = threading.local()


class CollectorExporter(BackgroundExporter):
    """Sends finished spans to an OTLP collector.

    OpenTelemetry's SDK is slow to import, so it is imported and used only on this exporter's thread.
    """

    batch_delay_seconds = 0.25

    def __init__(self, *, content: bool) -> None:
        super().__init__()
        self._content = content
        self._down = False
        self._request_started: float | None = None

    @classmethod
    def from_environment(cls, *, content: bool) -> Self | None:
        """Return an exporter, or None if no endpoint is set or exporting is turned off.

        Unless `content` is true, messages, tool arguments and tool results are not sent.
        """
        off = _variable("OTEL_SDK_DISABLED") == "true" or _variable("OTEL_TRACES_EXPORTER") == "none"
        return cls(content=content) if _exporter_variable("ENDPOINT") and not off else None

    def export(self, spans: list[Span]) -> None:
        from opentelemetry.sdk.trace.export import SpanExportResult

        _sending.collector = self
        exporter = self._exporter
        for start in range(0, len(spans), _SPANS_PER_REQUEST):
            batch = [self._readable(span) for span in spans[start : start + _SPANS_PER_REQUEST]]
            self._request_started = time.monotonic()
            try:
                self._down = exporter.export(batch) is not SpanExportResult.SUCCESS
            finally:
                self._request_started = None
            if self._down:
                return

    def flush(self) -> None:
        """Wait for the queued spans to be sent, but give up early on a collector that is down."""
        deadline = time.monotonic() + FLUSH_SECONDS
        while not self.drain(0.01):
            now = time.monotonic()
            if self._down or now > deadline or now - (self._request_started or now) > ANSWER_SECONDS:
                self._mark_down("no answer")
                return

    def _mark_down(self, cause: str) -> None:
        if not self._down:
            self._down = True
            self.warn_of_loss(f"the collector at OTEL_EXPORTER_OTLP_ENDPOINT did not take them ({cause})")

    @cached_property
    def _exporter(self) -> SpanExporter:
        transport = "grpc" if _exporter_variable("PROTOCOL") == "grpc" else "http"
        package = f"opentelemetry.exporter.otlp.proto.{transport}"
        try:
            module = importlib.import_module(f"{package}.trace_exporter")
        except ModuleNotFoundError:
            raise MissingExtraError("OTLP over gRPC", "grpc") from None
        logging.getLogger(f"{package}.exporter" if transport == "grpc" else module.__name__).addFilter(
            _intercept_failure
        )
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

        from pegboard.tracing import context, conversion

        return ReadableSpan(
            context.otel_name(span.name),
            span.context.ids,
            parent=span.context.parent_ids if span.context.parent_ids.is_valid else None,
            resource=self._resource,
            attributes=conversion.attributes_of(span, content=self._content),
            events=[Event(*event) for event in conversion.events_of(span)],
            kind=context.otel_kind(span.kind),
            status=conversion.status_of(span, content=self._content),
            start_time=context.nanoseconds(span.started),
            end_time=context.nanoseconds(span.ended or span.started),
            instrumentation_scope=InstrumentationScope(context.SCOPE),
        )


def _intercept_failure(record: logging.LogRecord) -> bool:
    """A log filter that turns a warning from the SDK's exporter into our own, and marks the collector as down.

    The SDK retries for ten seconds, and its log is the only early sign of a failure. Records from other threads belong
    to the application's own exporters, and pass through.
    """
    collector: CollectorExporter | None = getattr(_sending, "collector", None)
    if collector and record.levelno >= logging.WARNING:
        collector._mark_down(record.getMessage()[:300])
        return False
    return True


def _exporter_variable(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
