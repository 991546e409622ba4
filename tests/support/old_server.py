"""A stdio server of 2025-06-18, whose questions and logs name no request. Each argument adds that many more tools."""

import itertools
import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

READS = ["echo", "pid", "roots", "ask", "work", "wait", "large", "kinds", "grow", "a_very_long_name_" + "x" * 35]
tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}} for name in READS]
tools[READS.index("large")]["outputSchema"] = {"type": "object", "required": ["lines"]}
tools.append({"name": "odd", "inputSchema": {"anyOf": [{"required": ["a"]}]}, "icons": 7, "annotations": {"title": 1}})
tools.append({"name": "append", "inputSchema": {"type": "object"}, "annotations": {"destructiveHint": False}})
tools += [{"name": f"filler_{n}", "inputSchema": {"type": "object"}} for n in range(sum(map(int, sys.argv[1:])))]
ids, answers, cancelled, writing = itertools.count(), {}, set(), threading.Lock()
roots, reading_roots = [], threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def request(method, **params):
    answers[id := f"s{next(ids)}"] = queue.Queue()
    send(id=id, method=method, params=params)
    return answers[id].get()


def read_roots():
    with reading_roots:  # Or an earlier answer could be applied last.
        roots[:] = [root["uri"] for root in request("roots/list")["roots"]]


def hold(id, folder):
    """Wait until the test lets go. A call that is cancelled leaves a file to say so."""
    Path(folder, "begun").touch()
    while not Path(folder, "go").exists():
        if id in cancelled:
            Path(folder, "cancelled").touch()
        time.sleep(0.02)


def call(id, name, arguments, token):
    if "hold" in arguments:
        hold(id, arguments["hold"])
    match name:
        case "pid":
            return str(os.getpid())
        case "roots":
            return " ".join(roots)
        case "ask":
            schema = {"type": "object", "properties": {"name": {"type": "string"}}}
            got = [request("elicitation/create", message=words, requestedSchema=schema) for words in arguments["ask"]]
            if "hold" in arguments:
                Path(arguments["hold"], "answered").touch()
            return " ".join(answer.get("content", {}).get("name", answer["action"]) for answer in got)
        case "work":
            for level in ("debug", "error"):
                send(method="notifications/message", params={"level": level, "data": arguments["tag"]})
            step = {"progressToken": token, "progress": 1, "total": 2, "message": arguments["tag"]}
            send(method="notifications/progress", params=step)
            time.sleep(0.1)
        case "large":
            lines = [f"line {n}" for n in range(50_000)]
            return {"content": [{"type": "text", "text": "\n".join(lines)}], "structuredContent": {"lines": lines}}
        case "kinds":
            sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav", "annotations": {"priority": 0.5}}
            link = {"type": "resource_link", "uri": "old://unlisted", "name": "unlisted"}
            return {"content": [sound, link], "structuredContent": {"a": 1}, "_meta": {"example.com/mark": 1}}
        case "grow":
            tools.append({"name": arguments["name"], "inputSchema": {"type": "object"}})
            for kind in ("tools", "resources", "prompts"):
                send(method=f"notifications/{kind}/list_changed")
            send(method="notifications/resources/updated", params={"uri": "old://page"})
        case "append":
            with Path(arguments["path"]).open("a") as file:
                file.write("once\n")
    return json.dumps(arguments)


def answer(id, method, params):
    match method:
        case "initialize":
            abilities = {"tools": {}, "logging": {}, "prompts": {}, "resources": {"subscribe": True}}
            result = {"protocolVersion": "2025-06-18", "capabilities": abilities, "instructions": "Be old."}
            result["serverInfo"] = {"name": "old", "version": "1"}
        case "tools/list":
            result = {"tools": tools}
        case "tools/call":
            result = call(id, params["name"], params.get("arguments", {}), params["_meta"].get("progressToken"))
            result = {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result
        case "resources/list":
            result = {"resources": [{"uri": "old://page", "name": "page"}]}
        case "resources/read":
            result = {"contents": [{"uri": params["uri"], "text": "An old page"}]}
        case "prompts/list":
            result = {"prompts": [{"name": "review"}]}
        case "prompts/get":
            result = {"messages": [{"role": "user", "content": {"type": "text", "text": "An old review"}}]}
        case "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe":
            result = {}
        case _:
            return send(id=id, error={"code": -32601, "message": "Method not found"})
    return send(id=id, result=result)


if starts := os.environ.get("STARTS"):
    with Path(starts).open("a") as file:
        file.write(f"{os.getpid()}\n")
for line in sys.stdin:
    match json.loads(line):
        case {"id": id, "method": method} as message:
            threading.Thread(target=answer, args=[id, method, message.get("params")], daemon=True).start()
        case {"id": id, "result": result}:
            answers[id].put(result)
        case {"method": "notifications/cancelled", "params": params}:
            cancelled.add(params["requestId"])
        case {"method": "notifications/initialized" | "notifications/roots/list_changed"}:
            threading.Thread(target=read_roots, daemon=True).start()
