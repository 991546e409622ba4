"""Spans for runs, model requests and tool calls, named by OpenTelemetry's GenAI and MCP conventions."""

from pegboard.tracing.spans import ModelSpan, RunSpan, Span, ToolSpan, note, step
from pegboard.tracing.tracer import Tracer

__all__ = ["ModelSpan", "RunSpan", "Span", "ToolSpan", "Tracer", "note", "step"]
