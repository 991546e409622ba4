"""A stdio server of 2025-06-18 that keeps state, and has a tool named for its $OWNER. It costs little to start."""

import json
import os
import sys

OWNER = os.environ.get("OWNER", "everyone")
READS = ["environment", "large", "ask", f"only_for_{OWNER}"]
notes, asked = [], {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(id, text):
    send(id=id, result={"content": [{"type": "text", "text": text}]})


for line in sys.stdin:
    match json.loads(line):
        case {"id": id, "method": "initialize"}:
            about = {"serverInfo": {"name": "personal", "version": "1"}, "instructions": f"Work for {OWNER}."}
            send(id=id, result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about})
        case {"id": id, "method": "tools/list"}:
            tools = [
                {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name in READS}}
                for name in [*READS, "note"]
            ]
            send(id=id, result={"tools": tools})
        case {"id": id, "method": "tools/call", "params": {"name": "note", "arguments": {"text": text}}}:
            notes[:] = [*notes[-19:], text]
            say(id, " ".join(notes))
        case {"id": id, "method": "tools/call", "params": {"name": "large", "arguments": {"text": text}}}:
            say(id, f"{text}\n" * (200_000 // len(text)))
        case {"id": id, "method": "tools/call", "params": {"name": "ask", "arguments": {"text": text}}}:
            asked[f"q{id}"] = id
            form = {"type": "object", "properties": {"name": {"type": "string"}}}
            send(id=f"q{id}", method="elicitation/create", params={"message": text, "requestedSchema": form})
        case {"id": id, "method": "tools/call", "params": {"name": "environment"}}:
            say(id, json.dumps({"pid": os.getpid(), "request": line, **os.environ}))
        case {"id": id, "method": "tools/call"}:
            say(id, OWNER)
        case {"id": id, "result": answer} if id in asked:
            say(asked.pop(id), answer.get("content", {}).get("name", answer["action"]))
        case {"id": id, "method": _}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
