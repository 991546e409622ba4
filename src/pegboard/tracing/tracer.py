"""The `Tracer`, which starts spans and hands them to the exporters."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pegboard.store import Store
from pegboard.store.records import new_run_id
from pegboard.tools.tool import Json
from pegboard.tracing.background import BackgroundExporter
from pegboard.tracing.collector import CollectorExporter
from pegboard.tracing.content import snapshot
from pegboard.tracing.messages import new_messages
from pegboard.tracing.spans import ModelSpan, RunSpan, Span, ToolSpan, current, tool_attributes
from pegboard.tracing.store_exporter import StoreExporter

_NO_OP_TOOL_SPAN, _NO_OP_MODEL_SPAN = ToolSpan(), ModelSpan()


class Tracer:
    """Starts the spans of runs, model requests and tool calls.

    Spans go to the store if one is given, and to the application's OpenTelemetry provider or else an OTLP collector, if
    either is set up. With none of these, spans record nothing.
    """

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._store_exporter = StoreExporter(store) if store else None
        self._collector = CollectorExporter.from_environment(content=_captures_content(default=True))
        self.further_exporters: list[BackgroundExporter] = []
        """These get each span that has ended, while tracing is on."""
        # An application may have a provider only to trace its web requests. By default that provider gets users'
        # messages only if Pegboard's own tracing is on too.
        self._provider_gets_content = _captures_content(default=store is not None)

    @property
    def enabled(self) -> bool:
        """Whether spans have anywhere to go."""
        if self._store_exporter or self._collector:
            return True
        if "opentelemetry.trace" not in sys.modules:
            return False
        from pegboard.tracing.context import application_has_provider

        return application_has_provider()

    def start_run(
        self,
        question: str,
        *,
        thread: str | None = None,
        user: str | None = None,
        model: str | None = None,
        run_id: str | None = None,
        name: str | None = None,
    ) -> RunSpan:
        """Start a run, or continue the one that has `run_id`. Inside a tool call, it is a part of that call's run.

        Pass the result as `parent` to `tool_call` and `model_request`, and end it with its `finish` method.
        """
        parent, name = self._calling_span(user), name or "pegboard"
        run = RunSpan(f"invoke_agent {name}", self._reporter(parent))
        run.id = run.run_id = str(run_id or new_run_id())
        run.question, run.user, run.started_by = question, user, self
        if not run.recording:
            return run
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": None if thread is None else str(thread),
            "gen_ai.request.model": model,
            "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": question}]}],
            "user.id": user,
        }
        return run.start(parent, attributes)

    def tool_call(
        self,
        name: str,
        arguments: Any,
        *,
        server: str | None = None,
        call_id: str | None = None,
        thread: str | None = None,
        user: str | None = None,
        parent: Span | None = None,
    ) -> ToolSpan:
        """Start the span of a tool call, to be used in a `with` block.

        It goes under `parent`, or else the current span. With neither, the call is a run of its own.
        """
        parent = self._parent(parent)
        if not (report := self._reporter(parent)):
            return _NO_OP_TOOL_SPAN
        span = ToolSpan(f"execute_tool {name}", report)
        span.user = user
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            **tool_attributes(name, server),
            "gen_ai.tool.call.id": call_id,
            "gen_ai.conversation.id": thread,
            "gen_ai.tool.call.arguments": snapshot(arguments),
            "user.id": user,
        }
        return span.start(parent, attributes)

    def model_request(
        self,
        model: str,
        provider: str | None,
        messages: Callable[[], Sequence[Any]],
        *,
        parent: Span | None = None,
        convert: Callable[[Any], Json] = dict,
    ) -> ModelSpan:
        """Start the span of a model request, to be used in a `with` block.

        `messages` is called only if tracing is on, and only the messages that are new to the run are kept. `convert`
        turns each of those into a chat message (`role`, `content`, `tool_calls`, `tool_call_id`) or one with GenAI
        `parts`.
        """
        parent = self._parent(parent)
        if not (report := self._reporter(parent)):
            return _NO_OP_MODEL_SPAN
        first = True
        if parent and (run := parent.agent):
            first, run.has_request = not run.has_request, True
        span = ModelSpan(f"chat {model}", report)
        all_messages = messages()
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.conversation.id": parent.root.attributes.get("gen_ai.conversation.id") if parent else None,
            "gen_ai.input.messages": snapshot(new_messages(all_messages, convert, first=first)),
            "pegboard.message_count": len(all_messages),
        }
        return span.start(parent, attributes)

    def flush(self) -> None:
        """Wait until the spans so far are in the store.

        A collector is waited for only as long as it keeps answering.
        """
        for exporter in (*self.further_exporters, self._store_exporter, self._collector):
            if exporter:
                exporter.flush()

    def _parent(self, given: Span | None) -> Span | None:
        if given and self._owns(given):
            return given
        found = current.get()
        return found if found and self._owns(found) and found.root.recording else None

    def _owns(self, span: Span) -> bool:
        """Any other span belongs to a run in another store."""
        if span.report is None:
            return False
        return span.report == self._report or (span.agent is not None and span.agent.started_by is self)

    def _reporter(self, parent: Span | None) -> Callable[[Span], None] | None:
        return parent.report if parent else self._report if self.enabled else None

    def _calling_span(self, user: str | None) -> Span | None:
        """The tool call that is starting a run, unless the run is another user's or is kept in another store."""
        span = current.get()
        if not (isinstance(span, ToolSpan) and span.recording and span.root.recording) or user not in (None, span.user):
            return None
        ours, theirs = self._store, getattr(span.report, "__self__", self)._store
        is_kept_apart = ours is not None and ours is not theirs and (ours.in_memory or str(ours) != str(theirs))
        return None if is_kept_apart else span

    def _report(self, span: Span) -> None:
        if self._store_exporter:
            self._store_exporter.add(span)
        if span.ended is None:
            return
        for exporter in self.further_exporters:
            exporter.add(span)
        # The application's provider reads the same variables as our exporter, so using both would send the collector
        # each span twice.
        if span.context.uses_provider:
            from pegboard.tracing.conversion import end_in_provider

            end_in_provider(span, content=self._provider_gets_content)
        elif self._collector and span.context.ids.trace_flags.sampled:
            self._collector.add(span)


def _captures_content(*, default: bool) -> bool:
    value = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower()
    return value not in ("false", "no_content") if value else default
