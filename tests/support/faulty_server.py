"""An MCP server of the handshake revisions that misbehaves on request. With no SDK to import, it starts in a moment.

    python faulty_server.py FOLDER [PORT]

With a port it serves streamable HTTP at /mcp and 2024-11-05 SSE at /sse; without, stdio. It reads how to behave from
FOLDER/mode.json each time that it needs to, and adds a line to FOLDER/starts, FOLDER/calls and so on as things happen.
"""

import json
import os
import queue
import random
import signal
import sys
import threading
import time
import uuid
from pathlib import Path

FOLDER = Path(sys.argv[1])
TOOLS = {}
local = threading.local()
counts, answers, roots = {}, {}, []


def mode(key, default=None):
    path = FOLDER / "mode.json"
    return json.loads(path.read_text()).get(key, default) if path.exists() else default


def record(name, line):
    with (FOLDER / name).open("a") as file:
        file.write(f"{line}\n")


def wait_for(name):
    while not (FOLDER / name).exists():
        time.sleep(0.005)


def tool(read_only=False):
    def add(function):
        hints = {"readOnlyHint": read_only}
        definition = {"name": function.__name__, "inputSchema": {"type": "object"}, "annotations": hints}
        TOOLS[function.__name__] = definition, function
        return function

    return add


def ask(method, params):
    answers[id := uuid.uuid4().hex] = queue.Queue()
    local.send({"id": id, "method": method, "params": params})
    return answers[id].get()


@tool()
def increment():
    counts[local.session] = counts.get(local.session, 0) + 1
    return counts[local.session]


@tool(read_only=True)
def echo(text=""):
    return text


@tool(read_only=True)
def pid():
    return os.getpid()


@tool(read_only=True)
def whoami():
    return local.token


@tool(read_only=True)
def meta():
    return json.dumps(local.meta)


@tool(read_only=True)
def environment():
    return json.dumps(dict(os.environ))


@tool(read_only=True)
def read(until, then=None):
    if then:
        (FOLDER / then).touch()
    wait_for(until)
    return "read"


@tool()
def write(until, then=None):
    read(until, then)
    return "written"


@tool()
def edit(word, seconds=0.02):
    path = FOLDER / "document"
    before = path.read_text() if path.exists() else ""
    time.sleep(seconds)
    path.write_text(f"{before}{word}\n")
    return "edited"


@tool()
def append(line, die=False):
    record("appended", line)
    return os._exit(7) if die else "appended"


@tool(read_only=True)
def fragile(deaths):
    record("tries", "try")
    return os._exit(7) if len((FOLDER / "tries").read_text().split()) <= deaths else "survived"


@tool(read_only=True)
def work(steps, seconds):
    for step in range(steps):
        time.sleep(seconds)
        report = {"progressToken": local.meta["progressToken"], "progress": step + 1, "total": steps}
        local.send({"method": "notifications/progress", "params": report})
    return "worked"


@tool(read_only=True)
def noise(stdout="", stderr=0):
    os.write(1, stdout.encode())
    sys.stderr.write("x" * stderr)
    sys.stderr.flush()
    return "quiet again"


@tool(read_only=True)
def large(size):
    return "x" * size


@tool(read_only=True)
def verbatim(result):
    return json.loads(result)


@tool()
def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)
    wait_for("never")  # The signal may reach this thread only after it has answered.


@tool()
def change(to, notify=False):
    # Another thread may be reading the file, and would die of finding it empty.
    (FOLDER / "changed").write_text(json.dumps(to))
    (FOLDER / "changed").replace(FOLDER / "mode.json")
    if notify:
        local.send({"method": "notifications/tools/list_changed"})
    return "changed"


@tool(read_only=True)
def question(message="Your name?", until=".", then=None):
    wait_for(until)
    form = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}}}
    answer = json.dumps(ask("elicitation/create", {"message": message, "requestedSchema": form}))
    if then:
        record(then, answer)
    return answer


@tool(read_only=True)
def known_roots():
    return json.dumps(roots)


def list_tools(cursor):
    extra = mode("extra", [])
    hidden = [*mode("hide", []), *(item.get("name") for item in extra if isinstance(item, dict))]
    tools = [definition for name, (definition, _) in TOOLS.items() if name not in hidden] + extra
    if count := mode("count"):
        tools = [{"name": f"tool_{number}", "inputSchema": {"type": "object"}} for number in range(count)]
    if mode("shuffle"):
        tools = [dict(random.sample(list(item.items()), len(item))) for item in random.sample(tools, len(tools))]
    if not (paging := mode("paging")):
        return {"tools": tools}
    if cursor == "":
        raise LookupError("Invalid cursor")
    start = int(cursor or 0)
    after = start + (40 if paging == "overlapping" else 50)
    last = {"circular": "0", "stuck": cursor, "endless": str(after), "empty": ""}.get(paging)
    following = str(after) if after < len(tools) else last
    return {"tools": tools[start : start + 50]} | ({} if following is None else {"nextCursor": following})


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2024-11-05" if local.sse else mode("protocol", "2025-11-25"),
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "faulty", "version": "1"},
            "instructions": mode("instructions", "Expect trouble."),
        }
    if method == "tools/list":
        return list_tools(params.get("cursor"))
    if method != "tools/call":
        raise LookupError("Method not found")
    record("calls", name := params["name"])
    local.meta = params.get("_meta", {})
    value = TOOLS[name][1](**params.get("arguments", {})) if name in TOOLS else name
    return value if isinstance(value, dict) else {"content": [{"type": "text", "text": str(value)}]}


def handle(message, send, session=None, token=None, sse=False):
    local.send = lambda reply: send(json.dumps({"jsonrpc": "2.0", **reply}))
    local.session, local.token, local.sse = session, token or os.environ.get("TOKEN"), sse
    method, params = message.get("method"), message.get("params", {})
    if method in mode("replies", {}):
        for text in mode("replies")[method] if send else ():
            send(text.replace("$ID", json.dumps(message.get("id"))))
    elif method is None:
        answers[message["id"]].put(message.get("result") or message["error"])
    elif method == "notifications/cancelled":
        record("cancelled", params["requestId"])
    elif method in ("notifications/initialized", "notifications/roots/list_changed") and session is None:
        roots[:] = [root["uri"] for root in ask("roots/list", {})["roots"]]
    elif "id" in message:
        try:
            local.send({"id": message["id"], "result": answer(method, params)})
        except LookupError as error:
            local.send({"id": message["id"], "error": {"code": -32601, "message": str(error)}})


def serve_stdio():
    writing = threading.Lock()

    def send(line):
        with writing:
            print(line, flush=True)

    print(mode("banner", ""), end="", flush=True)
    for line in sys.stdin:
        if mode("dies_of") and mode("dies_of") in line:
            os._exit(1)
        threading.Thread(target=handle, args=[json.loads(line), send], daemon=True).start()
        if mode("deaf_after") and mode("deaf_after") in line:
            wait_for("never")
    if mode("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        wait_for("never")
    os._exit(0)


def serve_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    sessions = {}

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def begin(self, status, body="", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body.encode())

        def event(self, data, kind="message"):
            self.wfile.write(f"event: {kind}\ndata: {data}\n\n".encode())

        def do_GET(self):
            if self.path != "/sse":
                return self.begin(405)
            self.begin(200, content_type="text/event-stream")
            sessions[session := uuid.uuid4().hex] = self.event
            self.event(f"/messages?session={session}", "endpoint")
            return wait_for("never")

        def do_DELETE(self):
            record("goodbyes", self.headers["mcp-session-id"])
            self.begin(200)

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            method, token = message.get("method"), self.headers.get("authorization", "").removeprefix("Bearer ")
            path, _, query = self.path.partition("?")
            session = query.removeprefix("session=") if path == "/messages" else self.headers["mcp-session-id"]
            if path == "/page":
                return self.begin(200, "<html>Hello</html>", content_type="text/html")
            if path not in ("/mcp", "/messages"):
                return self.begin(405 if path == "/sse" else 404)
            if (status := mode("status")) and method == mode("refuse", "tools/call"):
                return self.begin(status, f"No, {token}, not at {self.path}", retry_after="7")
            if method == "initialize" and path == "/mcp":
                sessions[session := uuid.uuid4().hex] = None
            if session not in sessions or session in mode("forget", []):
                return self.begin(mode("forgotten_status", 404) if session else 400, "No valid session ID")
            if method == "initialize":
                record("sessions", session)
            if path == "/messages":
                self.begin(202, content_length="0")
                return handle(message, sessions[session], session, token, sse=True)
            if method is None or "id" not in message:
                handle(message, None, session)
                return self.begin(202)
            if mode("gzip"):
                import gzip

                self.begin(200, content_type="application/json", content_encoding="gzip", mcp_session_id=session)
                return handle(message, lambda line: self.wfile.write(gzip.compress(line.encode())), session, token)
            if mode("json"):
                kind = mode("content_type", "application/json")
                self.begin(200, content_type=kind, mcp_session_id=session)
                return handle(message, lambda line: self.wfile.write(line.encode()), session, token)
            self.begin(200, content_type="text/event-stream", mcp_session_id=session)
            return handle(message, self.event, session, token)

    class Listener(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            pass  # Clients hang up on purpose.

    Listener(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    record("starts", os.getpid())
    if words := mode("crash"):
        print(words.format(**os.environ), file=sys.stderr)
        sys.exit(3)
    if mode("slow"):
        wait_for("go")
    serve_http(int(sys.argv[2])) if sys.argv[2:] else serve_stdio()
