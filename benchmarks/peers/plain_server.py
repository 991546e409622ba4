"""A server that costs next to nothing, so that what is timed is the client. Some of its tools misbehave.

    python plain_server.py [--http] [--filler N] [--folder FOLDER] [--label TEXT] TOOL ...

It serves the tools that are named, and N more that are never called. With --http it prints its URL.
"""

import argparse
import json
import os
import sys
import threading
import time
import uuid
from functools import cache
from itertools import count, islice, product
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("tools", nargs="+")
parser.add_argument("--http", action="store_true")
parser.add_argument("--filler", type=int, default=0)
parser.add_argument("--folder", type=Path)
parser.add_argument("--label", default="")
options = parser.parse_args()
TOOLS, sessions, counter = {}, set(), count(1)


def tool(description, name=None, writes=False, **types):
    def register(function):
        properties = {argument: {"type": kind} for argument, kind in types.items()}
        definition = {
            "name": name or function.__name__,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": list(types)},
            "annotations": {"readOnlyHint": not writes},
        }
        TOOLS[definition["name"]] = definition, function
        return function

    return register


@tool("Add two numbers.", a="integer", b="integer")
def add(a, b):
    return a + b


@tool("Multiply two numbers.", a="integer", b="integer")
def multiply(a, b):
    return a * b


@tool("Count one up.", writes=True)
def increment():
    return f"count {next(counter)}"


@tool("Add a word to the document.", writes=True, word="string")
def edit(word):
    path = options.folder / "document"
    before = path.read_text() if path.exists() else ""
    time.sleep(0.5)
    path.write_text(f"{before}{word}\n")
    return "edited"


@tool("Answer, and then die.")
def leave():
    threading.Timer(0.2, os._exit, [1]).start()
    return "leaving"


@tool("Die the first time, and answer the second.")
def fragile():
    if not (mark := options.folder / "died").exists():
        mark.touch()
        os._exit(1)
    return "survived"


@tool("Append a line, and die before answering.", writes=True)
def append():
    with (options.folder / "document").open("a") as file:
        file.write("line\n")
    os._exit(1)


@tool("Forget every session, as a restart would.")
def forget():
    sessions.clear()
    return "forgotten"


@tool("Say which server this is.")
def whoami():
    return options.label


@tool("A name that MCP allows and providers refuse.", name="files.dotted")
def dotted():
    return "reached"


@tool("Give a long log.", size="integer")
@cache
def large(size):
    return "".join(f"Line {number:07} of a long log.\n" for number in range(size // 28))


@tool("Give structured content and no text.")
def structured():
    return {"content": [], "structuredContent": {"colour": "vermilion"}}


def filler():
    """Tools of about 170 tokens, the mean of LiveMCPBench's."""
    things = "invoice ticket contact album branch meeting parcel recipe sensor playlist lease flight course patient"
    verbs = "list get create update delete archive restore export share copy tag watch merge approve print"
    for copy in count():
        for thing, verb in product(things.split(), verbs.split()):
            properties = {
                f"{thing}_id": {"type": "string", "description": f"The id of the {thing} to {verb}."},
                "fields": {"type": "array", "items": {"type": "string"}, "description": "The fields to give back."},
                "order": {"type": "string", "enum": ["newest", "oldest", "name"], "description": "How to sort."},
                "limit": {"type": "integer", "minimum": 1, "maximum": 100, "description": "How many at most."},
            }
            yield {
                "name": f"{verb}_{thing}{copy or ''}",
                "description": f"{verb.title()} a {thing} in the current workspace, and give back the {thing} as it "
                "then stands, with its owner, its labels and the time of its last change.",
                "inputSchema": {"type": "object", "properties": properties, "required": [f"{thing}_id"]},
            }


def respond(message):
    method, params = message["method"], message.get("params", {})
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "tools/list":
        result = CATALOG
    elif method == "tools/call":
        value = TOOLS[params["name"]][1](**(params.get("arguments") or {}))
        result = value if isinstance(value, dict) else {"content": [{"type": "text", "text": str(value)}]}
    elif method == "ping":
        result = {}
    else:
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No method"}})
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})


def serve_stdio():
    def answer(message):
        sys.stdout.write(respond(message) + "\n")
        sys.stdout.flush()

    for message in map(json.loads, sys.stdin):
        if "id" in message and "edit" in options.tools:  # Calls overlap, as they do on the SDKs' servers.
            threading.Thread(target=answer, args=[message]).start()
        elif "id" in message:
            answer(message)


def serve_http():
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

        def send(self, status, body="", session=None):
            self.send_response_only(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            if session:
                self.send_header("mcp-session-id", session)
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self):
            self.send(405)

        def do_DELETE(self):
            self.send(200)

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            session = self.headers["mcp-session-id"]
            if message["method"] == "initialize":
                sessions.add(session := uuid.uuid4().hex)
            if session not in sessions:
                self.send(404 if session else 400)
            elif "id" in message:
                self.send(200, respond(message), session)
            else:
                self.send(202)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()


CATALOG = {"tools": [*(TOOLS[name][0] for name in options.tools), *islice(filler(), options.filler)]}
serve_http() if options.http else serve_stdio()
