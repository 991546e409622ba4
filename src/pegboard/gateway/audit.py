"""The record of calls and refusals: a span for each in the traces, and from that span a line of JSON on stderr."""

import json
import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from http import HTTPStatus

import mcp_types as types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError
from starlette.requests import Request

from pegboard._text import shorten
from pegboard.board import Board
from pegboard.gateway.hosts import Context, Host, http_client_name
from pegboard.gateway.input_relay import NOT_WAITING
from pegboard.redaction.secrets import redact
from pegboard.tracing import ToolSpan, Tracer
from pegboard.tracing.background import BackgroundExporter
from pegboard.tracing.spans import Span, current, tool_attributes

HTTP_REQUEST = "http/request"
"""Stands for the tool in the span of a request that was refused before its tool was known."""
FLUSH_SECONDS = 2
MAX_NAME_LENGTH = 255
MAX_NAMELESS_A_MINUTE = 60
"""Further refusals with no user get only their line. Anyone can cause them, and they would push old traces out."""
_STDERR = 2
_STATUS = "http.response.status_code"
_HTTP_REASONS = {
    403: "The Origin header names another site.",
    404: "The session has ended, or is someone else's.",
    421: "The Host header names another host. See --allow-host.",
    503: "Too many sessions are open.",
}
_READS = ("resources/read", "prompts/get")
_MAY_BE_REFUSED = ("resources/subscribe", "completion/complete")


class AuditLog(BackgroundExporter):
    """Writes a line for each call's span. It has a thread of its own, so a slow reader of stderr holds up no call."""

    batch_delay_seconds = 0.02

    def add(self, span: Span) -> None:
        if span.kind == "tool" and span.ended is not None:
            super().add(span)

    def export(self, spans: list[Span]) -> None:
        for span in spans:
            # Not through `sys.stderr`: its lock would be held at exit if the reader had stalled.
            os.write(_STDERR, _line(span, is_traced=span.report != self.add).encode())

    def flush(self) -> None:
        self.drain(FLUSH_SECONDS)


class HttpRefusals:
    """Records the requests that get an HTTP error in place of an MCP answer."""

    def __init__(self, tracer: Tracer, log: AuditLog) -> None:
        self._tracer, self._log = tracer, log
        self._traced_at = deque([-math.inf] * MAX_NAMELESS_A_MINUTE, maxlen=MAX_NAMELESS_A_MINUTE)

    def record(
        self, request: Request, status: int, reason: str = "", user: str | None = None, tool: str | None = None
    ) -> None:
        """Record one refusal. The reason goes into the line on stderr, so it must quote nothing of the request."""
        reason = reason or _HTTP_REASONS.get(status) or HTTPStatus(status).phrase
        name = tool or HTTP_REQUEST
        if user or time.monotonic() - self._traced_at[0] > 60:
            self._traced_at.extend([] if user else [time.monotonic()])
            span = self._tracer.tool_call(name, {}, user=user)
        else:
            span = ToolSpan(name, self._log.add).start(None, tool_attributes(name, None))
        with span:
            span.set(client=http_client_name(request), outcome="refused", reason=reason, **{_STATUS: status})
            span.fail(reason, "refused")


@contextmanager
def recording(board: Board, ctx: Context) -> Iterator[None]:
    """Record a request, as far as the board's call path does not: that records each tool call that reaches it."""
    if ctx.method in _READS:
        with _span_for(board, ctx) as span:
            try:
                yield
            except (MCPError, ValidationError) as error:
                if _is_refusal(ctx, error):
                    span.set(outcome="refused")
                raise
        return
    try:
        yield
    except (MCPError, ValidationError) as error:
        if ctx.method in ("tools/call", *_MAY_BE_REFUSED) and _is_refusal(ctx, error):
            mark_refused(board, ctx, str(error))
        raise


def mark_refused(board: Board, ctx: Context, reason: str) -> None:
    """Record a request that the gateway answers without passing it on. The reason goes only into the trace."""
    open_span = current.get() if ctx.method in _READS else None
    with nullcontext(open_span) if open_span else _span_for(board, ctx) as span:
        span.set(outcome="refused")
        span.fail(reason, "refused")


def _is_refusal(ctx: Context, error: MCPError | ValidationError) -> bool:
    if isinstance(error, ValidationError):
        return True
    return error.message == NOT_WAITING if ctx.method == "tools/call" else error.code == types.INVALID_PARAMS


def _span_for(board: Board, ctx: Context) -> ToolSpan:
    params = {key: value for key, value in (ctx.params or {}).items() if key in ("name", "arguments", "uri", "ref")}
    if ctx.method == "tools/call":
        span = board.tracer.tool_call(str(params.get("name")), params.get("arguments") or {}, user=board.user)
    else:
        span = board.tracer.tool_call(ctx.method, params, user=board.user)
    span.set(client=Host.of(ctx).name, **{"mcp.method.name": ctx.method})
    return span


def _line(span: Span, *, is_traced: bool) -> str:
    attributes = span.attributes
    tool = attributes["gen_ai.tool.name"]
    # A real tool's name is never redacted, or a user could hide a call by sending that name as a secret variable.
    if not attributes.get("pegboard.server"):
        tool = None if tool == HTTP_REQUEST else _name(tool)
    is_unknown = attributes.get("pegboard.write_outcome") == "unknown"
    fields = {
        "time": datetime.fromtimestamp(span.started, UTC).isoformat(timespec="milliseconds"),
        "user": span.user,
        "client": _name(span.root.attributes.get("pegboard.client")),
        "tool": tool,
        "outcome": attributes.get("pegboard.outcome") or ("unknown" if is_unknown else span.status),
        "ms": round(((span.ended or span.started) - span.started) * 1000, 1),
        "run": span.run_id if is_traced else None,
    }
    if reason := attributes.get("pegboard.reason"):
        fields |= {"status": attributes[_STATUS], "reason": reason}
    return json.dumps(fields) + "\n"


def _name(given: str | None) -> str | None:
    """Make a name safe to log. A client chooses it, so it may be of any length, or hold a secret."""
    return given and shorten(redact(given), MAX_NAME_LENGTH)
