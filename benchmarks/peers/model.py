"""The scripted model: OpenAI's Chat Completions and Responses on loopback, with no latency, the same for every client.

The question is the script. `Add 1 to 70, 9 times.` makes nine calls, each on the result of the last, so the answer is
right only if every result came back. `What comes after 70?` makes one such call, without naming the tool.
`Follow: [[["tool", "{}"], ...], ...]` makes those turns of calls, and answers with the results that it was shown.
"""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from pydantic_core import from_json

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def add_up(start, times, messages, offered):
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    sums = [call for call in calls if "search" not in call["function"]["name"]]
    total = start
    if sums:
        result = next(message for message in reversed(messages) if message.get("tool_call_id") == sums[-1]["id"])
        total = int(re.search(r"\d+", text_of(result))[0])
    if len(sums) == times:
        return f"The total is {total}."
    arguments = {"a": total, "b": 1}
    if name := next((name for name in offered if name == "add" or name.endswith("_add")), None):
        return [(name, json.dumps(arguments))]
    # Like a real model, it can use only a tool that it has been told of, and otherwise has to search.
    told = next(filter(None, (re.search(r"\b\w+_add\b", text_of(message)) for message in messages)), None)
    if told and "call_tool" in offered:
        through = "call_read_tool" if "call_read_tool" in offered else "call_tool"
        return [(through, json.dumps({"name": told[0], "arguments": arguments}))]
    if calls:
        return "I found no tool that adds."
    name, schema = next((name, schema) for name, schema in offered.items() if "search" in name)
    argument, kind = next(iter(schema["properties"].items()))
    return [(name, json.dumps({argument: ["add numbers"] if kind.get("type") == "array" else "add numbers"}))]


def follow(turns, messages, offered):
    done = sum(message["role"] == "assistant" for message in messages)
    if done < len(turns):
        return [
            (next((name for name in offered if re.search(pattern, name)), pattern), arguments)
            for pattern, arguments in turns[done]
        ]
    results = [text_of(message) for message in messages if message["role"] == "tool"]
    return json.dumps([{"text": text[:300], "size": len(text)} for text in results])


def decide(request):
    functions = [tool["function"] for tool in request.get("tools") or ()]
    offered = {function["name"]: function.get("parameters") for function in functions}
    last = max(index for index, message in enumerate(request["messages"]) if message["role"] == "user")
    messages = request["messages"][last:]
    question = text_of(messages[0])
    if script := re.search(r"Add 1 to (\d+), (\d+) times", question):
        return add_up(int(script[1]), int(script[2]), messages, offered)
    if script := re.search(r"What comes after (\d+)\?", question):
        return add_up(int(script[1]), 1, messages, offered)
    if len(offered) < len(functions) or not all(map(NAME.fullmatch, offered)):
        raise ValueError("Tool names must be distinct, and match ^[a-zA-Z0-9_-]{1,64}$.")
    return follow(json.JSONDecoder().raw_decode(question.partition("Follow: ")[2])[0], messages, offered)


def complete(request):
    """The content type and body of the reply."""
    move, turn = decide(request), len(request["messages"])
    message, reason = {"role": "assistant", "content": move}, "stop"
    if isinstance(move, list):
        calls = [
            {"index": i, "id": f"call_{turn}_{i}", "type": "function", "function": {"name": name, "arguments": text}}
            for i, (name, text) in enumerate(move)
        ]
        message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
    stream = request.get("stream")
    body = json.dumps(
        {
            "id": f"reply-{uuid4().hex}",
            "object": "chat.completion.chunk" if stream else "chat.completion",
            "created": 1,
            "model": "scripted",
            "choices": [{"index": 0, "delta" if stream else "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20},
        }
    )
    return ("text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n") if stream else ("application/json", body)


def as_message(item):
    """An item of a Responses request, in Chat Completions' form."""
    if item.get("type") == "function_call":
        return {"role": "assistant", "tool_calls": [{"id": item["call_id"], "function": item}]}
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}
    return item


def respond(request):
    """The content type and body of the reply to a Responses request."""
    tools = [{"function": tool} for tool in request.get("tools") or ()]
    move = decide({"messages": [as_message(item) for item in request["input"]], "tools": tools})
    turn, items = len(request["input"]), []
    if isinstance(move, list):
        for i, (name, text) in enumerate(move):
            items.append({"type": "function_call", "call_id": f"call_{turn}_{i}", "name": name, "arguments": text})
    else:
        content = [{"type": "output_text", "text": move, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    response = {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": "completed",
        "output": [{"id": f"item_{uuid4().hex}", "status": "completed", **item} for item in items],
        "usage": {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20, **details},
    }
    if request.get("stream"):
        return "text/event-stream", f"data: {json.dumps({'type': 'response.completed', 'response': response})}\n\n"
    return "application/json", json.dumps(response)


async def converse(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        while True:
            size = int(re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1])
            request = from_json(await reader.readexactly(size))
            try:
                status, (kind, body) = "200 OK", respond(request) if "input" in request else complete(request)
            except Exception as error:
                status, kind, body = "400 Refused", "application/json", json.dumps({"error": {"message": repr(error)}})
            writer.write(
                f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
    writer.close()


@asynccontextmanager
async def serving():
    """Gives the base URL."""
    server = await asyncio.start_server(converse, "127.0.0.1", 0, limit=2**24)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    finally:
        server.close()
