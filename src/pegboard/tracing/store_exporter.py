"""Exporting spans to Pegboard's own store."""

from __future__ import annotations

import json
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from pegboard.config import settings
from pegboard.redaction.secrets import redact_json
from pegboard.store import Store
from pegboard.tools.tool import Json
from pegboard.tracing.attachments import files_of
from pegboard.tracing.background import BackgroundExporter
from pegboard.tracing.content import MAX_CHARACTERS, clean, clean_all, fit
from pegboard.tracing.spans import RunSpan, Span, ToolSpan

if TYPE_CHECKING:
    from pegboard.store.trace_writer import TraceWriter

FLUSH_SECONDS = 20
_SEARCHED = ("gen_ai.tool.name", "gen_ai.request.model", "pegboard.client")


class StoreExporter(BackgroundExporter):
    """Writes runs and their spans to the store.

    A span is queued when it starts and again when it ends. A short span is therefore written once, and a long one is
    visible while it runs.
    """

    batch_delay_seconds = 0.1

    def __init__(self, store: Store) -> None:
        self._store = store
        self._days = settings.amount("PEGBOARD_TRACE_DAYS", 30)
        self._megabytes = settings.amount("PEGBOARD_TRACE_MEGABYTES", 64 if store.in_memory else 1024)
        super().__init__()

    def _reset(self) -> None:
        super()._reset()
        # The references are weak so that a run that was dropped without being finished stops sending heartbeats, and is
        # then shown as interrupted.
        self._open_runs: weakref.WeakSet[Span] = weakref.WeakSet()

    @cached_property
    def _log(self) -> TraceWriter:
        from pegboard.store.trace_writer import TraceWriter

        return TraceWriter(self._store.database, days=self._days, megabytes=self._megabytes)

    def export(self, spans: list[Span]) -> None:
        # A child span, such as a server's start, can end after its root has. The run may have been resumed by then, and
        # writing the old root again would overwrite the newer status.
        roots = {span.run_id: span.root for span in spans if span.root is span or span.root.ended is None}
        files = [row for span in spans if isinstance(span, ToolSpan) for row in _attachment_rows(span)]
        self._log.save([_run_row(root) for root in roots.values()], [_span_row(span) for span in spans], files)
        self._open_runs.update(root for root in roots.values() if root.ended is None)
        self._log.prune_if_due()

    def on_idle(self) -> bool:
        """Send a heartbeat for the runs that are still open, and keep the thread while there are any."""
        ids = [root.run_id for root in self._open_runs if root.ended is None]
        if ids:
            self._log.keep_alive(ids)
        return bool(ids)

    def flush(self) -> None:
        if not self.drain(FLUSH_SECONDS):
            self.warn_of_loss(f"the store at {self._store} did not take them within {FLUSH_SECONDS} s")


def _run_row(root: Span) -> Json:
    # Another thread may be ending the span. Read `ended` first: once it is set, the other fields are final.
    ended = root.ended
    attributes, user = root.attributes, root.user
    waiting = attributes.get("pegboard.waiting_for") or ()
    if isinstance(root, RunSpan):
        question, answer = clean(root.question, user), root.answer
    elif root.kind == "tool":
        arguments = fit(redact_json(attributes["gen_ai.tool.call.arguments"], user))
        question = fit(f"{attributes['gen_ai.tool.name']} {json.dumps(arguments, ensure_ascii=False)}")
        answer = None if root.error else attributes.get("gen_ai.tool.call.result")
    else:
        question, answer = fit(root.name), None
    row = {
        "id": root.run_id,
        "status": "running" if ended is None else root.status,
        "thread": attributes.get("gen_ai.conversation.id"),
        "user": user,
        "model": fit(attributes.get("gen_ai.request.model")),
        "trace_id": f"{root.context.ids.trace_id:032x}",
        "started": root.started,
        "ended": ended,
        "question": question,
        "answer": clean(answer, user),
        "error": clean(root.error, user),
        "limit": attributes.get("pegboard.limit"),
        "waiting_for": [each["name"] for each in waiting if isinstance(each, dict)] or None,
    }
    previous = attributes.get("pegboard.previous_run")
    took_its_thread_further = isinstance(root, RunSpan) and ended and not attributes.get("pegboard.unsent")
    return {**row, "previous_run": previous} if previous or took_its_thread_further else row


def _span_row(span: Span) -> Json:
    ended, user = span.ended, span.user
    attributes = clean_all(span.attributes, user)
    events = [
        {"name": fit(name), "time": time, "attributes": clean_all(each, user)} for name, time, each in span.events
    ]
    detail = {"attributes": attributes, "events": events, "error": clean(span.error, user)}
    return {
        "run_id": span.run_id,
        "id": span.context.span_id,
        "parent_id": span.parent.context.span_id if span.parent else None,
        "name": fit(span.name),
        "kind": span.kind,
        "status": "running" if ended is None else span.status,
        "started": span.started,
        "ended": ended,
        # A model can make up a name of any length, and Postgres indexes only short ones.
        "tool": attributes.get("gen_ai.tool.name", "")[:200] or None,
        "provider": attributes.get("gen_ai.provider.name"),
        "model": attributes.get("gen_ai.request.model"),
        "input_tokens": attributes.get("gen_ai.usage.input_tokens"),
        "output_tokens": attributes.get("gen_ai.usage.output_tokens"),
        "cached_tokens": attributes.get("gen_ai.usage.cache_read.input_tokens"),
        "cache_write_tokens": attributes.get("gen_ai.usage.cache_creation.input_tokens"),
        "cost": attributes.get("pegboard.cost"),
        "detail": json.dumps(detail, ensure_ascii=False),
        "words": [*(str(attributes.get(key, "")) for key in _SEARCHED), detail["error"]],
    }


def _attachment_rows(span: ToolSpan) -> Iterator[Json]:
    if span.ended is None or span.whole_result is None:
        return
    text, blocks = span.whole_result
    span.whole_result = None  # The span may live as long as its run, and the result may be large.
    shown = min(len(span.attributes["gen_ai.tool.call.result"]), MAX_CHARACTERS)
    about = {"run_id": span.run_id, "span_id": span.context.span_id, "created": span.ended}
    about["call_id"] = span.attributes.get("gen_ai.tool.call.id")
    for position, (media_type, content) in enumerate(files_of(text, blocks, shown=shown, user=span.user)):
        yield {**about, "position": position, "media_type": media_type, "size": len(content), "content": content}
