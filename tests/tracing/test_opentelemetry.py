"""Collectors, MCP servers and an application's own provider."""

import os
import socket
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pegboard.redaction.secrets import remember
from pegboard.tools.result import ToolResult
from pegboard.tracing import Tracer
from support.outside import free_port, listening, program, wait_until
from support.stores import record_run

pytestmark = pytest.mark.slow


ONE_CALL = """
from pegboard.store import Store
from pegboard.tracing import Tracer
with Tracer(Store()).tool_call("add", {}):
    pass
"""


@pytest.fixture
def received(monkeypatch):
    """What a collector on loopback has been sent."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield requests
        server.shutdown()


@pytest.fixture
def application(monkeypatch):
    """The spans of an application's own provider. The real setter works only once in a process."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def spans_in(received):
    return [span for resource in received for scope in resource.scope_spans for span in scope.spans]


def test_a_collector_gets_the_tree_without_secrets(received, store, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    remember(secret := f"secret-{uuid.uuid4().hex}")
    id = record_run(store, f"Use {secret} \ud800", fails=["forecast"])

    request, call, run = wait_until(lambda: len(spans := spans_in(received)) == 3 and spans)
    assert [run.name, request.name, call.name] == ["invoke_agent pegboard", "chat gpt-4o", "execute_tool forecast"]
    assert request.parent_span_id == call.parent_span_id == run.span_id
    assert run.trace_id.hex() == store.traces.get(id).trace_id
    assert (call.status.code, call.status.message) == (call.status.STATUS_CODE_ERROR, "No such city.")
    attributes = {each.key: each.value for each in request.attributes}
    assert attributes["gen_ai.usage.cache_read.input_tokens"].int_value == 400
    assert "Use " in attributes["gen_ai.input.messages"].string_value
    assert secret not in str(received) and '"shop"' in str(received[0].resource)
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_content_can_be_kept_from_a_collector(received, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "false")
    record_run(None, "Private", fails=["forecast"])

    wait_until(lambda: len(spans_in(received)) == 3)
    assert not any(words in str(received) for words in ("Private", "Oslo", "Sunny", "No such city"))


@pytest.mark.parametrize("switch", [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")])
def test_opentelemetrys_own_switches_are_honoured(received, monkeypatch, switch):
    assert Tracer(None).enabled
    monkeypatch.setenv(*switch)
    assert not Tracer(None).enabled


def test_spans_are_flushed_at_exit(received, store):
    done = subprocess.run([sys.executable, "-c", ONE_CALL], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert [span.name for span in spans_in(received)] == ["execute_tool add"]
    assert [run.status for run in store.traces.list()] == ["ok"]


@pytest.mark.parametrize("state", ["refusing", "silent"])
def test_exit_does_not_wait_for_a_collector_that_is_down(store, monkeypatch, state):
    # Left to itself, the exporter would go on trying for longer than this test may take.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    patient = "from pegboard.tracing import collector; collector.FLUSH_SECONDS = 600"
    if state == "refusing":
        patient += "; collector.ANSWER_SECONDS = 600"
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if state == "silent":
            listener.listen()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{listener.getsockname()[1]}")
        done = subprocess.run([sys.executable, "-c", patient + ONE_CALL], capture_output=True, text=True, timeout=100)

    [warning] = done.stderr.splitlines()
    assert "collector" in warning
    assert ("Transient error" if state == "refusing" else "no answer") in warning
    assert len(store.traces.list()) == 1


def test_spans_join_an_applications_trace(application, received, tracer, store):
    with trace.get_tracer("shop").start_as_current_span("POST /ask"):
        with tracer.tool_call("add", {"a": 1}), trace.get_tracer("shop").start_as_current_span("SELECT"):
            pass
        with tracer.tool_call("add", {}):
            pass
    tracer.flush()

    query, call, _, request = application()
    assert (call.parent.span_id, query.parent.span_id) == (request.context.span_id, call.context.span_id)
    assert call.attributes["gen_ai.tool.call.arguments"] == '{"a": 1}'
    assert [run.trace_id for run in store.traces.list()] == [f"{request.context.trace_id:032x}"] * 2
    assert received == []


def test_an_application_that_did_not_ask_for_traces_gets_no_content(application):
    with Tracer(None).tool_call("read", {"path": "diary.txt"}) as span:
        span.finish(ToolResult.of("Dear diary"))

    [call] = application()
    assert call.name == "execute_tool read"
    assert "diary" not in call.to_json()


@pytest.mark.anyio
async def test_trace_context_travels_to_a_server(tracer, store):
    from mcp import Client
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("echo")

    @server.tool()
    def parent(context: Context) -> str:
        return context.request_context.meta["traceparent"]

    async with Client(server, mode="legacy") as client:
        with tracer.tool_call("parent", {}, server="echo"):
            result = await client.call_tool("parent", {})
    tracer.flush()

    [run] = store.traces.list()
    assert result.content[0].text == f"00-{run.trace_id}-{run.id}-01"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_otel_tui_shows_the_run(monkeypatch, protocol):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    if protocol == "grpc":
        pytest.importorskip("opentelemetry.exporter.otlp.proto.grpc")
    ports = {"http/protobuf": free_port(), "grpc": free_port()}
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{ports[protocol]}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    options = ["--host", "127.0.0.1", "--http", ports["http/protobuf"], "--grpc", ports["grpc"]]
    command = [program("setsid"), "--ctty", program("otel-tui"), *map(str, options), "--disable-internal-metrics"]
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, 250))
    os.set_blocking(screen, False)

    with (
        os.fdopen(screen, "rb", buffering=0) as output,
        os.fdopen(terminal, "r+b", buffering=0) as tty,
        subprocess.Popen(command, stdin=tty, stdout=tty, stderr=tty, env={**os.environ, "TERM": "xterm"}) as viewer,
    ):
        shown = bytearray()

        def look():
            shown.extend(output.read(2**20) or b"")
            return shown

        try:
            wait_until(lambda: look() and listening(ports[protocol]))
            record_run(None)
            wait_until(lambda: b"invoke_agent" in look())
            os.write(screen, b"\r")  # From the list of traces to this one's timeline.
            wait_until(lambda: b"gpt-4o" in look() and b"forecast" in shown)
        finally:
            viewer.kill()
