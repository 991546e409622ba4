"""A stdio server whose tools are the JSON in `$TOOLS`. Each answers with its name, arguments and environment."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            info = {"name": "echo", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            reply = {
                "result": {
                    "tools": json.loads(
                        os.environ.get("TOOLS", '[{"name": "echo", "inputSchema": {"type": "object"}}]')
                    )
                }
            }
        case "tools/call":
            seen = {"name": request["params"]["name"], "arguments": request["params"].get("arguments", {})}
            seen["env"] = {name: os.environ[name] for name in ("WHO", "KEY", "NODE_OPTIONS") if name in os.environ}
            reply = {"result": {"content": [], "structuredContent": seen}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
