"""One loopback stand-in for every model provider. It follows a script, and refuses what the real service refuses.

    with Provider([call("add", a=1, b=2), say("3")]) as provider:
        subprocess.run(["pegboard", "ask", "-m", "openai:test", "1 + 2?"], env=os.environ | provider.env)
        provider.requests  # the JSON bodies, in order

A step is a `Turn` (`say`, `call`, `call(...) + call(...)`, `fail`), a string, or a function from the request's body to
one of those. Once the script is used up, `default` answers. In a test's own process: `provider.apply(monkeypatch)`.
"""

import itertools
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support.provider_replies import CHAT, FORMATS
from support.provider_rules import Rules

KEY = "sk-stand-in-0123456789abcdef"
PATHS = {
    "/v1/chat/completions": "openai",
    "/openai/v1/chat/completions": "groq",
    "/api/v1/chat/completions": "openrouter",
    "/v1beta/openai/chat/completions": "gemini",
    "/deepseek/v1/chat/completions": "deepseek",
    "/mistral/v1/chat/completions": "mistral",
    "/vllm/v1/chat/completions": "vllm",
    "/openai/deployments/(?P<model>[^/]+)/chat/completions": "azure",
    "/(v1|openai|openai/v1)/responses": "responses",
    "/v1/messages": "anthropic",
    "/model/(?P<model>.+)/converse(?P<stream>-stream)?": "bedrock",
    "/v1beta/models/(?P<model>.+):(generateContent|(?P<stream>streamGenerateContent))": "google",
    "/api/chat": "ollama",
}
"""Patterns of paths, each with its kind of service. A model that the path names is recorded in the request's body."""
_AWS_ERRORS = {400: "Validation", 403: "AccessDenied", 404: "ResourceNotFound", 429: "Throttling"}


@dataclass(frozen=True)
class Bill:
    """The tokens that Chat Completions, Responses or Anthropic reports. No token is in two of these."""

    fresh: int = 12
    read: int = 8
    written: int = 0
    written_for_an_hour: int = 0
    output: int = 5

    @property
    def input(self):
        return self.fresh + self.read + self.written + self.written_for_an_hour


@dataclass(frozen=True)
class Turn:
    text: str = ""
    calls: tuple = ()
    """Pairs of a name and arguments. A string of arguments is sent as it is, so it may be broken JSON."""
    reasoning: str = ""
    finish: str | None = None
    bill: Bill = Bill()
    status: int = 200
    error: dict | None = None
    headers: dict = field(default_factory=dict)
    hold: threading.Event | None = None
    """A stream stops after its first word until this is set."""
    pace: float = 0
    """Seconds between the events of a stream."""
    cut: bool = False
    """A stream ends early, with no reason given."""
    silent: bool = False
    """The request is taken and never answered."""
    pings: bool = False
    """While it is silent, a stream sends comments and a whole answer sends blanks, as OpenRouter does."""
    raw: object = None
    """Sent in place of the answer: a list as a stream's events, bytes as they are, anything else as JSON."""

    def __add__(self, other):
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls)


def say(text, **options):
    return Turn(text, **options)


def call(name, /, **arguments):
    return Turn(calls=((name, arguments),))


def fail(status, message="Refused.", *, retry_after=None, **details):
    """With status 200 the error comes inside the body, or the stream. Clients try a 429 or a 5xx three times."""
    headers = {"retry-after-ms": "1"} if retry_after is None else {"retry-after": str(retry_after)}
    return Turn(status=status, error={"message": message, **details}, headers=headers)


def echo(body):
    """Repeat the last message: the question, or a tool's result."""
    last = (body.get("messages") or body["input"])[-1]
    content = last.get("content", last.get("output"))
    return content if isinstance(content, str) else json.dumps(content)


class Provider:
    def __init__(self, script=(), *, default="Done.", key=KEY):
        self.script, self.default, self.key, self.rules = list(script), default, key, Rules()
        self.requests, self.headers, self.paths, self.refusals, self.connections = [], [], [], [], 0
        self.closed = threading.Event()
        self._ids, self._lock = itertools.count(), threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def env(self):
        keyed = ("OPENAI", "ANTHROPIC", "GROQ", "OPENROUTER", "AZURE_OPENAI", "GOOGLE")
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GROQ_BASE_URL": self.url,
            "OPENROUTER_API_BASE": f"{self.url}/api/v1",
            "OLLAMA_HOST": self.url,
            "AZURE_OPENAI_ENDPOINT": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": "made-up-0123456789",
            "AWS_EC2_METADATA_DISABLED": "true",
            **{f"{name}_API_KEY": KEY for name in keyed},
        }

    def apply(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return self

    def forget_reasoning(self):
        """Be a service that has not seen the earlier turns, and so expects none of their reasoning back."""
        self.rules.forget()

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _answer(self, kind, body, key):
        """Give the next turn, ids for its calls, and the signature of its reasoning."""
        with self._lock:
            self.requests.append(body)
            if kind != "ollama" and key != self.key:
                return _wrong_key(kind, key), [], None
            if refusal := self.rules.check(kind, body):
                self.refusals.append(refusal.message)
                return fail(refusal.status, refusal.message, **refusal.details), [], None
            step = self.script.pop(0) if self.script else self.default
        step = step(body) if callable(step) else step
        turn = say(step) if isinstance(step, str) else step
        if kind == "groq":
            turn = _check_like_groq(turn, body)
        with self._lock:
            ids = [f"call{next(self._ids):05}" if kind == "mistral" else f"call_{next(self._ids)}" for _ in turn.calls]
            return turn, ids, None if turn.error else self.rules.sign(kind, body, turn.reasoning, ids)


def _wrong_key(kind, key):
    if kind == "bedrock":
        return fail(403, "The security token included in the request is invalid.")
    if kind == "google":
        return fail(400, "API key not valid. Please pass a valid API key.")
    return fail(401, f"Incorrect API key provided: {key}")


def _check_like_groq(turn, body):
    from jsonschema import Draft202012Validator

    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in body.get("tools", [])}
    for name, arguments in turn.calls:
        if name in schemas:
            problem = next((e.message for e in Draft202012Validator(schemas[name]).iter_errors(arguments)), None)
        else:
            problem = None if body.get("disable_tool_validation") else f"{name!r} was not in request.tools"
        if problem:
            attempt = json.dumps({"name": name, "arguments": arguments})
            status = 200 if body.get("stream") else 400
            message = f"Tool call validation failed: {problem}"
            return fail(status, message, code="tool_use_failed", failed_generation=attempt)
    return turn


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.provider.connections += 1
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        provider, body = self.server.provider, json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = unquote(urlsplit(self.path).path)
        found = [(kind, match.groupdict()) for form, kind in PATHS.items() if (match := re.fullmatch(form, path))]
        if not found:
            return self.send(404, {"error": {"message": f"Unknown path {self.path}"}})
        [(kind, named)] = found
        if "model" in named:
            body["model"] = named["model"]
        provider.headers.append(self.headers)
        provider.paths.append(self.path)
        turn, ids, signature = provider._answer(kind, body, self.key())
        form, streaming = FORMATS.get(kind, CHAT), named.get("stream") or body.get("stream", kind == "ollama")
        if turn.silent:
            return self.stay_silent(form, streaming, turn.pings)
        if turn.raw is not None:
            return self.stream(form, turn.raw) if isinstance(turn.raw, list) else self.send(turn.status, turn.raw)
        if turn.error and turn.status == 200 and streaming:
            return self.stream(form, [form.error_event(turn.error)])
        if turn.error:
            name = {"x-amzn-errortype": f"{_AWS_ERRORS.get(turn.status, 'ServiceUnavailable')}Exception"}
            headers = turn.headers | (name if kind == "bedrock" else {})
            return self.send(turn.status, form.error(turn.status, turn.error), headers)
        whole, events = form.answer(kind, body, turn, ids, signature)
        return (
            self.stream(form, events[:1] if turn.cut else events, turn.hold, turn.pace)
            if streaming
            else self.send(200, whole)
        )

    def key(self):
        own = next(filter(None, map(self.headers.get, ("x-api-key", "api-key", "x-goog-api-key"))), None)
        authorization = self.headers.get("authorization", "")
        signed = re.search(r"Credential=([^/]+)", authorization)
        return own or (signed[1] if signed else authorization.removeprefix("Bearer "))

    def send(self, status, body, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.start(status, {"content-type": "application/json", "content-length": str(len(data)), **dict(headers)})
        self.wfile.write(data)

    def stream(self, form, events, hold=None, pace=0):
        self.start(200, {"content-type": form.content_type, "transfer-encoding": "chunked"})
        for event in events:
            self.chunk(data := event if isinstance(event, bytes) else form.frame(event))
            if hold and re.search(rb'"(content|text|delta)": "[^"]', data):
                hold.wait(120)
            if pace:
                self.server.provider.closed.wait(pace)
        self.chunk(b"")

    def stay_silent(self, form, streaming, pings):
        if pings:
            content_type = form.content_type if streaming else "application/json"
            self.start(200, {"content-type": content_type, "transfer-encoding": "chunked"})
        while not self.server.provider.closed.wait(0.05):
            if pings:
                self.chunk(b": ping\n\n" if content_type == "text/event-stream" else b" ")
        self.close_connection = True

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
