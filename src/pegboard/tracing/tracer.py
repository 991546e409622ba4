"""Where spans begin."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pegboard.store import Store
from pegboard.store.records import new_run_id
from pegboard.tools.tool import Json
from pegboard.tracing.collector import Collector
from pegboard.tracing.content import new_messages, snapshot
from pegboard.tracing.spans import ModelSpan, RunSpan, Span, ToolSpan, current, tool_attributes
from pegboard.tracing.store_exporter import Local

_IDLE_TOOL, _IDLE_MODEL = ToolSpan(), ModelSpan()


class Tracer:
    """Makes spans for whichever of these there is: a store, an OTLP collector, the application's tracer provider."""

    def __init__(self, store: Store | None) -> None:
        self._local = Local(store) if store else None
        self._collector = Collector.from_environment(content=_captures_content(default=True))
        # An application that traces its web requests has not thereby asked to send its users' words along.
        self._shares_content = _captures_content(default=store is not None)

    @property
    def enabled(self) -> bool:
        if self._local or self._collector:
            return True
        if "opentelemetry.trace" not in sys.modules:
            return False
        from pegboard.tracing.context import application_traces

        return application_traces()

    def start_run(
        self,
        question: str,
        *,
        thread: str | None = None,
        user: str | None = None,
        model: str | None = None,
        run_id: str | None = None,
    ) -> RunSpan:
        """Begin a run, or go on with the one that has `run_id`. Pass it as `parent`, and end it with `finish`."""
        run = RunSpan("invoke_agent pegboard", self._report if self.enabled else None)
        run.run_id, run.question, run.user = str(run_id or new_run_id()), question, user
        if not run.recording:
            return run
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "pegboard",
            "gen_ai.conversation.id": None if thread is None else str(thread),
            "gen_ai.request.model": model,
            "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": question}]}],
            "user.id": user,
        }
        return run.start(None, attributes)

    def tool_call(
        self,
        name: str,
        arguments: Any,
        *,
        server: str | None = None,
        call_id: str | None = None,
        user: str | None = None,
        parent: Span | None = None,
    ) -> ToolSpan:
        """A span for `with`, under `parent` or the current span. With neither, the call is a run of its own."""
        if not self.enabled:
            return _IDLE_TOOL
        span = ToolSpan(f"execute_tool {name}", self._report)
        span.user = user
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            **tool_attributes(name, server),
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": snapshot(arguments),
            "user.id": user,
        }
        return span.start(self._parent(parent), attributes)

    def model_request(
        self,
        model: str,
        provider: str | None,
        messages: Callable[[], Sequence[Any]],
        *,
        parent: Span | None = None,
        convert: Callable[[Any], Json] = dict,
    ) -> ModelSpan:
        """A span for `with`. Of the request's messages, only those that are new to the run are converted and kept.

        `convert` gives a chat message (`role`, `content`, `tool_calls`, `tool_call_id`) or one with GenAI `parts`.
        """
        if not self.enabled:
            return _IDLE_MODEL
        parent = self._parent(parent)
        first = True
        if parent and isinstance(run := parent.root, RunSpan):
            first, run.has_request = not run.has_request, True
        span = ModelSpan(f"chat {model}", self._report)
        everything = messages()
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.conversation.id": parent.root.attributes.get("gen_ai.conversation.id") if parent else None,
            "gen_ai.input.messages": snapshot(new_messages(everything, convert, first=first)),
            "pegboard.message_count": len(everything),
        }
        return span.start(parent, attributes)

    def flush(self) -> None:
        """Wait until the spans so far are in the store, and briefly for a collector."""
        for destination in (self._local, self._collector):
            if destination:
                destination.flush()

    def _parent(self, given: Span | None) -> Span | None:
        # A span of another tracer belongs to a run in another store.
        if given and given.report == self._report:
            return given
        found = current.get()
        return found if found and found.report == self._report and found.root.recording else None

    def _report(self, span: Span) -> None:
        if self._local:
            self._local.add(span)
        if span.ended is None:
            return
        # An application's provider reads the same variables, and the collector would get each span twice.
        if span.link.joined:
            span.link.end(span, content=self._shares_content)
        elif self._collector and span.link.context.trace_flags.sampled:
            self._collector.add(span)


def _captures_content(*, default: bool) -> bool:
    value = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower()
    return value not in ("false", "no_content") if value else default
