"""LangChain's messages in the Chat Completions form."""

import json
import re

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages

from pegboard.tools.tool import Json

_ROLES = {"human": "user", "system": "system"}
# A call's name is whatever the model wrote. If the provider refused it, every later request in the thread would fail.
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def to_wire(message: BaseMessage, origin: str) -> Json:
    """Convert a message to a Chat Completions message for the model `origin`, given as `provider:name`.

    Reasoning and signatures are included only if that model wrote them, since any other would refuse them.
    """
    kind, content = message.type, message.content
    if kind == "tool":
        text = content if isinstance(content, str) else message.text
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}  # type: ignore[attr-defined]
    if kind in _ROLES and isinstance(content, str):
        return {"role": _ROLES[kind], "content": content}
    if not isinstance(message, AIMessage):
        return convert_to_openai_messages(message)

    wire: Json = {"role": "assistant", "content": content if isinstance(content, str) else message.text}
    replay = message.additional_kwargs.get("replay", {}).get(origin, {})
    calls = [(call["id"], call["name"], _to_json(call["args"])) for call in message.tool_calls]
    # Servers that parse the history fail on broken JSON, so an invalid call is sent with no arguments. The model still
    # sees what it wrote, quoted in the call's result.
    calls += [(call["id"], call["name"] or "", "{}") for call in message.invalid_tool_calls]
    if calls:
        extras = replay.get("calls", {})
        wire["content"] = wire["content"] or None
        wire["tool_calls"] = [
            {
                "id": id,
                "type": "function",
                "function": {"name": _UNSAFE.sub("_", name)[:64] or "unnamed", "arguments": arguments},
                **extras.get(id, {}),
            }
            for id, name, arguments in calls
        ]
    return {**wire, **replay.get("message", {})}
