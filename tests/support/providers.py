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

KEY = "sk-stand-in-0123456789abcdef"
PATHS = {
    "/v1/chat/completions": "openai",
    "/openai/v1/chat/completions": "groq",
    "/api/v1/chat/completions": "openrouter",
    "/v1beta/openai/chat/completions": "gemini",
    "/v1/messages": "anthropic",
    "/api/chat": "ollama",
}
SIGNATURE = "c2lnbmVk"


@dataclass(frozen=True)
class Turn:
    text: str = ""
    calls: tuple = ()
    """Pairs of a name and arguments. A string of arguments is sent as it is, so it may be broken JSON."""
    reasoning: str = ""
    finish: str | None = None
    status: int = 200
    error: dict | None = None
    headers: dict = field(default_factory=dict)
    hold: threading.Event | None = None
    """A stream stops after its first word until this is set."""
    cut: bool = False
    """A stream ends early, with no reason given."""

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
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else json.dumps(content)


class Provider:
    def __init__(self, script=(), *, default="Done.", key=KEY):
        self.script, self.default, self.key = list(script), default, key
        self.requests, self.headers, self.refusals, self.connections = [], [], [], 0
        self._ids, self._thoughts, self._lock = itertools.count(), {}, threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def env(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GROQ_BASE_URL": self.url,
            "OPENROUTER_API_BASE": f"{self.url}/api/v1",
            "OLLAMA_HOST": self.url,
            **{f"{name}_API_KEY": KEY for name in ("OPENAI", "ANTHROPIC", "GROQ", "OPENROUTER")},
        }

    def apply(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return self

    def forget_reasoning(self):
        """Be a service that has not seen the earlier turns, and so expects none of their reasoning back."""
        self._thoughts.clear()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _answer(self, kind, body, key):
        """Give the next turn, and ids for its calls."""
        with self._lock:
            self.requests.append(body)
            if kind != "ollama" and key != self.key:
                return fail(401, f"Incorrect API key provided: {key}"), []
            rules = {"anthropic": _anthropic_faults, "ollama": _ollama_faults}.get(kind, _chat_faults)
            if fault := next(rules(kind, body, self._thoughts), None):
                self.refusals.append(fault)
                return fail(400, fault, type="invalid_request_error"), []
            step = self.script.pop(0) if self.script else self.default
        step = step(body) if callable(step) else step
        turn = say(step) if isinstance(step, str) else step
        if kind == "groq":
            turn = _check_like_groq(turn, body)
        ids = [f"call_{next(self._ids)}" for _ in turn.calls]
        self._thoughts.update(dict.fromkeys(ids, turn.reasoning))
        return turn, ids


# What the services refuse.


def _tool_faults(tools, longest=64):
    names = [name for name, _ in tools]
    if len(set(names)) < len(names):
        yield "Tool names must be unique."
    for name, schema in tools:
        if not re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{longest}}}", name):
            yield f"Invalid tool name {name!r}."
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}:
            yield f"Invalid schema for {name!r}: the root must be a plain object."
        if _has_bare_array(schema):
            yield f"Invalid schema for {name!r}: array schema missing items."


def _has_bare_array(node):
    if isinstance(node, dict):
        return (node.get("type") == "array" and "items" not in node) or _has_bare_array(list(node.values()))
    return isinstance(node, list) and any(map(_has_bare_array, node))


def _chat_faults(kind, body, thoughts):
    tools = [tool["function"] for tool in body.get("tools", [])]
    if body.get("tools") == [] or len(tools) > 128:
        yield "'tools' must have 1 to 128 items: array_above_max_length."
    if "tool_choice" in body and not tools:
        yield "'tool_choice' is only allowed when 'tools' are specified."
    yield from _tool_faults([(tool["name"], tool.get("parameters", {"type": "object"})) for tool in tools])
    waiting = []
    for message in body["messages"]:
        content = message.get("content")
        if kind == "groq" and message.keys() - {"role", "content", "name", "tool_calls", "tool_call_id", "reasoning"}:
            yield f"A property of {sorted(message)} is unsupported."
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield f"The tool message {message['tool_call_id']!r} answers no open call."
            waiting.remove(message["tool_call_id"])
            if not isinstance(content, str) and (kind == "groq" or any(part["type"] != "text" for part in content)):
                yield "A tool message takes only text."
            continue
        if waiting:
            yield f"These tool_call_ids did not have response messages: {waiting}."
        if content is None and not message.get("tool_calls"):
            yield "A message needs content or tool_calls."
        for number, made in enumerate(message.get("tool_calls", [])):
            waiting.append(made["id"])
            if len(made["id"]) > 40 or not re.fullmatch(r"[a-zA-Z0-9_-]+", made["function"]["name"]):
                yield f"Invalid id or name in the call {made['id']!r}."
            if not isinstance(made["function"]["arguments"], str):
                yield "A call's arguments must be a string."
            if kind == "gemini" and number == 0 and made.get("extra_content") != _GOOGLE:
                yield "Function call is missing a thought_signature."
            thought = thoughts.get(made["id"])
            if kind == "openrouter" and thought and message.get("reasoning_details") != [_detail(thought, SIGNATURE)]:
                yield "reasoning_details must come back unchanged."
    if waiting:
        yield f"These tool_call_ids did not have response messages: {waiting}."


def _anthropic_faults(kind, body, thoughts):
    if "max_tokens" not in body:
        yield "max_tokens: Field required."
    if json.dumps(body).count('"cache_control":') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    yield from _tool_faults([(tool["name"], tool["input_schema"]) for tool in body.get("tools", [])], 128)
    waiting = []
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "Text content blocks must be non-empty."
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(waiting) or any(b["type"] != "tool_result" for b in blocks[: len(results)]):
            yield f"Each tool_use needs its tool_result at the start of the next message: {waiting}."
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for id in waiting:
            if not re.fullmatch(r"[a-zA-Z0-9_-]+", id):
                yield f"Invalid tool_use id {id!r}."
            if thoughts.get(id) and blocks[0] != _thinking(thoughts[id]):
                yield "Thinking blocks must come back unchanged."
    if waiting:
        yield f"Each tool_use needs its tool_result: {waiting}."


def _ollama_faults(kind, body, thoughts):
    # Ollama loses these in silence. The stand-in refuses them, so that a test notices.
    if '"$ref"' in json.dumps(body.get("tools", [])):
        yield "A $ref would be dropped."
    if len(json.dumps(body)) // 4 > body.get("options", {}).get("num_ctx", 4096):
        yield "The prompt would be cut to fit the context."
    for message in body["messages"]:
        if any(not isinstance(made["function"]["arguments"], dict) for made in message.get("tool_calls") or []):
            yield "A call's arguments must be an object."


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


# What they answer: each gives the whole body, and the events of the same answer as a stream.

_replies = itertools.count()
_GOOGLE = {"google": {"thought_signature": SIGNATURE}}


def _detail(text, signature=None):
    detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": text}
    return detail | ({"signature": signature} if signature else {})


def _thinking(text):
    return {"type": "thinking", "thinking": text, "signature": SIGNATURE}


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(kind, body, turn, ids):
    message, deltas = {"role": "assistant", "content": turn.text or None}, []
    if turn.reasoning:
        name = "reasoning_content" if kind == "openai" else "reasoning"
        message[name] = turn.reasoning
        deltas = [{name: word} for word in _words(turn.reasoning)]
        if kind == "openrouter":
            message["reasoning_details"] = [_detail(turn.reasoning, SIGNATURE)]
            deltas = [delta | {"reasoning_details": [_detail(delta[name])]} for delta in deltas]
            deltas.append({"reasoning_details": [_detail("", SIGNATURE)]})
    deltas += [{"content": word} for word in _words(turn.text)]
    for index, (id, (name, arguments)) in enumerate(zip(ids, turn.calls, strict=True)):
        text = _json(arguments)
        made = {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
        message.setdefault("tool_calls", []).append(made)
        if kind == "gemini":  # Whole calls with no index, and a signature on the first.
            made.update({} if index else {"extra_content": _GOOGLE})
            deltas.append({"tool_calls": [made]})
        else:
            deltas.append({"tool_calls": [made | {"index": index, "function": {"name": name, "arguments": text[:3]}}]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text[3:]}}]})
    finish = turn.finish or ("tool_calls" if ids else "stop")
    head = {"id": f"chatcmpl-{next(_replies)}", "created": 1, "model": body["model"], "object": "chat.completion"}
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
    usage["prompt_tokens_details"] = {"cached_tokens": 8}
    whole = head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    head["object"] = "chat.completion.chunk"
    choices = [{"delta": {"role": "assistant"} | delta, "finish_reason": None} for delta in deltas]
    events = [
        head | {"choices": [{"index": 0} | choice]} for choice in [*choices, {"delta": {}, "finish_reason": finish}]
    ]
    if body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return whole, [*(f"data: {json.dumps(event)}\n\n" for event in events), "data: [DONE]\n\n"]


def _anthropic(kind, body, turn, ids):
    blocks = []  # Each is the whole block, its empty form, and its deltas.
    if turn.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(turn.reasoning)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        blocks.append((_thinking(turn.reasoning), {"thinking": "", "signature": ""}, deltas))
    if turn.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(turn.text)]
        blocks.append(({"type": "text", "text": turn.text}, {"text": ""}, deltas))
    for id, (name, arguments) in zip(ids, turn.calls, strict=True):
        deltas = [{"type": "input_json_delta", "partial_json": _json(arguments)}]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": arguments}, {"input": {}}, deltas))
    usage = {"input_tokens": 12, "output_tokens": 5, "cache_read_input_tokens": 8}
    head = {
        "id": f"msg_{next(_replies)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "usage": usage,
    }
    stop = {"stop_reason": turn.finish or ("tool_use" if ids else "end_turn"), "stop_sequence": None}
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    whole = head | stop | {"content": [block for block, _, _ in blocks]}
    return whole, [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


def _ollama(kind, body, turn, ids):
    def line(text, **more):
        return {"model": body["model"], "message": {"role": "assistant", "content": text, **more}, "done": False}

    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in turn.calls]
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 20, "eval_count": 5}
    events = [*map(line, _words(turn.text)), line("", tool_calls=calls) | end]
    return line(turn.text, tool_calls=calls) | end, [json.dumps(event) + "\n" for event in events]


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
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        kind = PATHS.get(self.path.partition("?")[0])
        if kind is None:
            return self.send(404, {"error": {"message": f"Unknown path {self.path}"}})
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")
        self.server.provider.headers.append(self.headers)
        turn, ids = self.server.provider._answer(kind, body, key)
        streaming = body.get("stream", kind == "ollama")
        if turn.error:
            error = {"error": turn.error["message"]} if kind == "ollama" else {"type": "error", "error": turn.error}
            if turn.status != 200 or not streaming:
                return self.send(turn.status, error, turn.headers)
            prefix = {"ollama": "", "anthropic": "event: error\ndata: "}.get(kind, "data: ")
            return self.stream([prefix + json.dumps(error) + "\n\n"])
        whole, events = {"anthropic": _anthropic, "ollama": _ollama}.get(kind, _chat)(kind, body, turn, ids)
        return self.stream(events[:1] if turn.cut else events, turn.hold) if streaming else self.send(200, whole)

    def send(self, status, body, headers=()):
        data = json.dumps(body).encode()
        self.start(status, {"content-type": "application/json", "content-length": str(len(data)), **dict(headers)})
        self.wfile.write(data)

    def stream(self, events, hold=None):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in [*events, ""]:
            data = event.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if hold and re.search(r'"(content|text)": "[^"]', event):
                hold.wait(120)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
