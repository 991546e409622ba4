"""A scripted turn in each provider's wire format: the whole body, the same answer as a stream, and its errors."""

import itertools
import json
import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

_replies = itertools.count()


class Format(NamedTuple):
    answer: Callable
    """From the kind, the request, the turn, its calls' ids and its signature to the whole body and the events."""
    error: Callable
    """From a status and an error to the body."""
    error_event: Callable
    """From an error to the event that carries it inside a stream."""
    frame: Callable
    """From an event to its bytes."""
    content_type: str = "text/event-stream"


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _data(event):
    return f"data: {_json(event)}\n\n".encode()


def _named_data(event):
    return f"event: {event['type']}\n".encode() + _data(event)


def _line(event):
    return f"{_json(event)}\n".encode()


def _aws_frame(event):
    [(name, payload)] = event.items()
    kind = "exception" if name.endswith("Exception") else "event"
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in named.items()
    )
    data = json.dumps(payload).encode()
    frame = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def _cache_details(bill):
    return {"cached_tokens": bill.read} | ({"cache_write_tokens": bill.written} if bill.written else {})


def _chat(kind, body, turn, ids, signature):
    def detail(text, **more):
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": text, **more}

    message, deltas = {"role": "assistant", "content": turn.text or None}, []
    if turn.reasoning:
        name = "reasoning" if kind in ("groq", "openrouter") else "reasoning_content"
        message[name] = turn.reasoning
        deltas = [{name: word} for word in _words(turn.reasoning)]
        if kind == "openrouter":
            message["reasoning_details"] = [detail(turn.reasoning, signature=signature)]
            deltas = [delta | {"reasoning_details": [detail(delta[name])]} for delta in deltas]
            deltas.append({"reasoning_details": [detail("", signature=signature)]})
    deltas += [{"content": word} for word in _words(turn.text)]
    for index, (id, (name, arguments)) in enumerate(zip(ids, turn.calls, strict=True)):
        text = _json(arguments)
        made = {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
        message.setdefault("tool_calls", []).append(made)
        if kind == "gemini":  # Whole calls with no index, and a signature on the first.
            made.update({} if index else {"extra_content": {"google": {"thought_signature": signature}}})
            deltas.append({"tool_calls": [made]})
        else:
            deltas.append({"tool_calls": [made | {"index": index, "function": {"name": name, "arguments": text[:3]}}]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text[3:]}}]})
    finish = turn.finish or ("tool_calls" if ids else "stop")
    head = {"id": f"chatcmpl-{next(_replies)}", "created": 1, "model": body["model"], "object": "chat.completion"}
    bill = turn.bill
    usage = {"prompt_tokens": bill.input, "completion_tokens": bill.output, "total_tokens": bill.input + bill.output}
    usage["prompt_tokens_details"] = _cache_details(bill)
    whole = head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    head["object"] = "chat.completion.chunk"
    choices = [{"delta": {"role": "assistant"} | delta, "finish_reason": None} for delta in deltas]
    events = [
        head | {"choices": [{"index": 0} | choice]} for choice in [*choices, {"delta": {}, "finish_reason": finish}]
    ]
    if body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return whole, [*events, "[DONE]"]


def _responses(kind, body, turn, ids, signature):
    number, items = next(_replies), []  # Each is the whole item, its empty form, and the events that fill it.
    if turn.reasoning:
        item = {"type": "reasoning", "id": f"rs_{number}"}
        item["summary"] = [{"type": "summary_text", "text": turn.reasoning}]
        if "reasoning.encrypted_content" in body.get("include", []):
            item["encrypted_content"] = signature
        delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        items.append((item, {"summary": []}, [delta | {"delta": word} for word in _words(turn.reasoning)]))
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [part]}
        item["phase"] = "commentary" if ids else "final_answer"
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        items.append((item, {"content": []}, [delta | {"delta": word} for word in _words(turn.text)]))
    for id, (name, arguments) in zip(ids, turn.calls, strict=True):
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": _json(arguments)}
        deltas = [{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
        items.append((item | {"status": "completed"}, {"arguments": ""}, deltas))
    bill = turn.bill
    usage = {"input_tokens": bill.input, "output_tokens": bill.output, "total_tokens": bill.input + bill.output}
    usage |= {"input_tokens_details": _cache_details(bill), "output_tokens_details": {"reasoning_tokens": 2}}
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"], "error": None}
    whole = head | {"status": "completed", "output": [item for item, _, _ in items], "usage": usage}
    if turn.finish:
        reason = {"length": "max_output_tokens"}.get(turn.finish, turn.finish)
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, (item, empty, deltas) in enumerate(items):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        events += [delta | {"output_index": index, "item_id": item["id"]} for delta in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _responses_error(status, error):
    if status != 200:
        return {"error": error}
    error = {"code": "server_error", **error}
    return {"id": "resp_failed", "object": "response", "status": "failed", "output": [], "error": error}


def _anthropic(kind, body, turn, ids, signature):
    blocks = []  # Each is the whole block, its empty form, and its deltas.
    if turn.reasoning:
        block = {"type": "thinking", "thinking": turn.reasoning, "signature": signature}
        deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(turn.reasoning)]
        deltas.append({"type": "signature_delta", "signature": signature})
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if turn.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(turn.text)]
        blocks.append(({"type": "text", "text": turn.text}, {"text": ""}, deltas))
    for id, (name, arguments) in zip(ids, turn.calls, strict=True):
        deltas = [{"type": "input_json_delta", "partial_json": _json(arguments)}]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": arguments}, {"input": {}}, deltas))
    bill = turn.bill
    usage = {"input_tokens": bill.fresh, "output_tokens": bill.output, "cache_read_input_tokens": bill.read}
    written = {"ephemeral_5m_input_tokens": bill.written, "ephemeral_1h_input_tokens": bill.written_for_an_hour}
    if any(written.values()):
        usage |= {"cache_creation_input_tokens": sum(written.values()), "cache_creation": written}
    head = {"id": f"msg_{next(_replies)}", "type": "message", "role": "assistant", "model": body["model"]}
    head["usage"] = usage
    stop = {"stop_reason": turn.finish or ("tool_use" if ids else "end_turn"), "stop_sequence": None}
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    totals = {key: count for key, count in usage.items() if key != "cache_creation"}  # Only the start splits them.
    events += [{"type": "message_delta", "delta": stop, "usage": totals}, {"type": "message_stop"}]
    return head | stop | {"content": [block for block, _, _ in blocks]}, events


def _bedrock(kind, body, turn, ids, signature):
    blocks = []  # Each is the whole block, what starts it, and its deltas.
    if turn.reasoning:
        block = {"reasoningContent": {"reasoningText": {"text": turn.reasoning, "signature": signature}}}
        pieces = [*({"text": word} for word in _words(turn.reasoning)), {"signature": signature}]
        blocks.append((block, None, [{"reasoningContent": piece} for piece in pieces]))
    if turn.text:
        blocks.append(({"text": turn.text}, None, [{"text": word} for word in _words(turn.text)]))
    for id, (name, arguments) in zip(ids, turn.calls, strict=True):
        use = {"toolUseId": id, "name": name}
        deltas = [{"toolUse": {"input": _json(arguments)}}]
        blocks.append(({"toolUse": use | {"input": arguments}}, {"toolUse": use}, deltas))
    stop = {"stopReason": turn.finish or ("tool_use" if ids else "end_turn")}
    usage = {"inputTokens": 12, "outputTokens": 5, "totalTokens": 25, "cacheReadInputTokens": 8}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (_, start, deltas) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        events += [{"contentBlockStart": place | {"start": start}}] if start else []
        events += [*({"contentBlockDelta": place | {"delta": delta}} for delta in deltas), {"contentBlockStop": place}]
    message = {"role": "assistant", "content": [block for block, _, _ in blocks]}
    return {"output": {"message": message}} | stop | metadata, [*events, {"messageStop": stop}, {"metadata": metadata}]


def _google(kind, body, turn, ids, signature):
    def chunk(parts, **end):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **end}
        return {"candidates": [candidate], "modelVersion": body["model"]}

    thoughts = [{"text": turn.reasoning, "thought": True}] if turn.reasoning else []
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]
    if calls:
        calls[0]["thoughtSignature"] = signature
    end = {"finishReason": turn.finish or "STOP"}
    usage = {"promptTokenCount": 20, "candidatesTokenCount": 5, "totalTokenCount": 25, "cachedContentTokenCount": 8}
    events = [chunk([part]) for part in [*thoughts, *({"text": word} for word in _words(turn.text))]]
    events.append(chunk(calls or [{"text": ""}], **end) | {"usageMetadata": usage})
    parts = [*thoughts, *([{"text": turn.text}] if turn.text else []), *calls]
    return chunk(parts, **end) | {"usageMetadata": usage}, events


def _google_error(status, error):
    names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
    return {"error": {**error, "code": status, "status": names.get(status, "UNAVAILABLE")}}


def _ollama(kind, body, turn, ids, signature):
    def line(text, **more):
        return {"model": body["model"], "message": {"role": "assistant", "content": text, **more}, "done": False}

    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in turn.calls]
    end = {"done": True, "done_reason": turn.finish or "stop", "prompt_eval_count": 20, "eval_count": 5}
    events = [*(line("", thinking=word) for word in _words(turn.reasoning)), *map(line, _words(turn.text))]
    thinking = {"thinking": turn.reasoning} if turn.reasoning else {}
    return line(turn.text, tool_calls=calls, **thinking) | end, [*events, line("", tool_calls=calls) | end]


def _typed_error(error):
    return {"type": "error", "error": error}


CHAT = Format(_chat, lambda _, error: {"error": error}, lambda error: {"error": error}, _data)
FORMATS = {
    "responses": Format(_responses, _responses_error, lambda error: {**error, "type": "error"}, _named_data),
    "anthropic": Format(_anthropic, lambda _, error: _typed_error(error), _typed_error, _named_data),
    "bedrock": Format(
        _bedrock,
        lambda _, error: {"message": error["message"]},
        lambda error: {"modelStreamErrorException": {"message": error["message"]}},
        _aws_frame,
        "application/vnd.amazon.eventstream",
    ),
    "google": Format(_google, _google_error, lambda error: _google_error(503, error), _data),
    "ollama": Format(
        _ollama,
        lambda _, error: {"error": error["message"]},
        lambda error: {"error": error["message"]},
        _line,
        "application/x-ndjson",
    ),
}
"""By the kind of service. Every other kind speaks Chat Completions."""
