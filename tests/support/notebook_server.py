"""A stdio server with `read`, `write` and `wipe`, which logs each call: `notebook_server.py NAME LOG MORE_TOOLS`."""

import json
import sys

name, log, more = sys.argv[1:]
tools = [
    {"name": tool, "description": f"{tool} a note", "inputSchema": {"type": "object", "properties": {}}}
    | {"annotations": {"readOnlyHint": tool == "read"}}
    for tool in ("read", "write", "wipe", *(f"other_{number}" for number in range(int(more))))
]

for line in sys.stdin:
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            info = {"name": name, "version": "1"}
            reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            reply = {"result": {"tools": tools}}
        case "tools/call":
            called = f"{name}.{request['params']['name']}"
            with open(log, "a") as file:  # noqa: PTH123 (pathlib would double the time to start)
                print(called, file=file)
            reply = {"result": {"content": [{"type": "text", "text": f"result of {called}"}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
