"""What each provider refuses, for the stand-ins. The wording is the provider's where users have reported it."""

import base64
import hashlib
import io
import json
import re
from itertools import pairwise
from typing import NamedTuple

_NAME = re.compile(r"[a-zA-Z0-9_-]+")
_UNSIGNED = "skip_thought_signature_validator"
_IMAGE_TOKENS = 1000
_MEGABYTE = 1024 * 1024


class Refusal(NamedTuple):
    message: str
    status: int = 400
    details: dict = {"type": "invalid_request_error"}  # noqa: RUF012


class Rules:
    """One service's memory of the reasoning that it has signed, and the limits of the model behind it."""

    def __init__(self):
        self.window = None
        """In tokens, at four characters each. None is no limit."""
        self.takes_images = True
        self.signed = {}
        """By signature: the kind of service, the model, the reasoning and what came before it."""
        self.thoughts = {}
        """By a call's id: its turn's reasoning and signature."""

    def forget(self):
        self.thoughts.clear()

    def sign(self, kind, body, reasoning, ids):
        signature = base64.b64encode(f"signed-{len(self.signed):05}".encode()).decode()
        self.signed[signature] = (kind, body["model"], reasoning, _prefix(body, body.get("messages", [])))
        self.thoughts.update({id: (reasoning, signature) for id in ids if reasoning})
        return signature

    def check(self, kind, body):
        if fault := next(_FAULTS.get(kind, _chat_faults)(kind, body, self), None):
            return Refusal(fault)
        if not self.takes_images and images_in(body):
            return Refusal(_NO_IMAGES.get(kind, "Invalid content type. image_url is only supported by certain models."))
        if self.window and (size := tokens(body)) > self.window:
            return _overflow(kind, self.window, size)
        return None

    def is_own(self, signature, kind, body):
        return self.signed.get(signature, ())[:2] == (kind, body["model"])

    def expects(self, call_id, kind, body, index):
        """Whether the turn at this index had reasoning that is still valid, and so must not be left out."""
        _, signature = self.thoughts.get(call_id, ("", None))
        if not self.is_own(signature, kind, body):
            return False
        return self.signed[signature][3] == _prefix(body, body["messages"][:index])


def tokens(body):
    images = images_in(body)
    return (len(json.dumps(body, ensure_ascii=False)) - sum(map(len, images))) // 4 + _IMAGE_TOKENS * len(images)


_NO_IMAGES = {
    "deepseek": "Failed to deserialize the JSON body: messages[3]: unknown variant `image_url`, expected `text`",
    "groq": "messages[3].content must be a string",
    "openrouter": "No endpoints found that support image input",
    "vllm": "test is not a multimodal model",
    "ollama": "this model is missing data required for image input",
    "bedrock": "This model doesn't support the image content block that you provided.",
}


def _overflow(kind, window, size):
    if kind == "groq":
        said = f"Request too large for model `test` on tokens per minute (TPM): Limit {window}, Requested {size}, "
        return Refusal(f"{said}please reduce your message size and try again.", 413, {"code": "rate_limit_exceeded"})
    if kind == "responses":
        said = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return Refusal(said, details={"code": "context_length_exceeded"})
    gemini = f"The input token count ({size}) exceeds the maximum number of tokens allowed ({window})."
    said = {
        "anthropic": f"prompt is too long: {size} tokens > {window} maximum",
        "bedrock": "Input is too long for requested model.",
        "gemini": gemini,
        "google": gemini,
        "mistral": f"Prompt contains {size} tokens, too large for model with {window} maximum context length",
        "ollama": "the input length exceeds the context length",
    }
    usual = f"This model's maximum context length is {window} tokens. However, you requested {size} tokens."
    return Refusal(said.get(kind, usual))


def _nodes(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _nodes(child)


def images_in(body):
    """The base64 of each image in a request of any format."""
    found = []
    for node in _nodes([body.get(key) for key in ("messages", "input", "contents")]):
        url = node.get("image_url") or ""
        found += re.findall(r"^data:.*?,(.*)", url["url"] if isinstance(url, dict) else url)
        found += node.get("images") or []
        if node.get("type") == "base64" and node["media_type"].startswith("image/"):
            found.append(node["data"])
        if "image" in node:
            found.append(node["image"]["source"]["bytes"])
        if "inlineData" in node:
            found.append(node["inlineData"]["data"])
    return found


def _image_faults(body, *, most, side=None, largest=20 * _MEGABYTE, together=50 * _MEGABYTE):
    from PIL import Image, UnidentifiedImageError

    images = images_in(body)
    if len(images) > most:
        yield f"Too many images in the request: {len(images)} > {most}."
    if sum(map(len, images)) > together:
        yield "Request exceeds the maximum size."
    for data in images:
        if len(data) > largest:
            yield f"image exceeds the maximum: {len(data)} bytes > {largest} bytes"
        try:
            image = Image.open(io.BytesIO(base64.b64decode(data.replace("-", "+").replace("_", "/"))))
        except (UnidentifiedImageError, ValueError):
            yield "Could not process image"
        if image.format not in ("PNG", "JPEG", "WEBP", "GIF"):
            yield f"Unsupported image format {image.format}."
        if side and max(image.size) > (allowed := side if len(images) <= 20 else 2000):
            yield f"At least one of the image dimensions exceed max allowed size: {allowed} pixels"


def _tool_faults(tools, longest=64):
    names = [name for name, _ in tools]
    if len(set(names)) < len(names):
        yield "Tool names must be unique."
    for name, schema in tools:
        if not _NAME.fullmatch(name) or len(name) > longest:
            yield f"Invalid tool name {name!r}."
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}:
            yield f"Invalid schema for {name!r}: the root must be a plain object."
        if any(node.get("type") == "array" and "items" not in node for node in _nodes(schema)):
            yield f"Invalid schema for {name!r}: array schema missing items."


def _call_faults(calls, longest_id, id_form=".+"):
    """`calls` has the id and the name of each call in the request."""
    if len({id for id, _ in calls}) < len(calls):
        yield "Tool call ids must be unique."
    for id, name in calls:
        if not id or len(id) > longest_id or not re.fullmatch(id_form, id):
            yield f"Tool call id was {id!r} but must match {id_form}, with a length of {longest_id} at most."
        if not _NAME.fullmatch(name) or len(name) > 64:
            yield f"Invalid name {name!r} in the call {id!r}."


def _alternation_faults(roles, first="user"):
    if roles[0] != first or roles[-1] != first or any(one == next for one, next in pairwise(roles)):
        yield f"A conversation must start and end with a user message, and alternate: {roles}."


def _chat_faults(kind, body, rules):
    tools, messages = [tool["function"] for tool in body.get("tools", [])], body["messages"]
    if body.get("tools") == [] or len(tools) > 128:
        yield "'tools' must have 1 to 128 items: array_above_max_length."
    if "tool_choice" in body and not tools:
        yield "'tool_choice' is only allowed when 'tools' are specified."
    yield from _tool_faults([(tool["name"], tool.get("parameters", {"type": "object"})) for tool in tools])
    calls = [(made["id"], made["function"]["name"]) for each in messages for made in each.get("tool_calls", [])]
    yield from _call_faults(calls, *((9, "[a-zA-Z0-9]{9}") if kind == "mistral" else (40,)))
    yield from _image_faults(body, most={"groq": 5, "mistral": 8}.get(kind, 50))
    waiting = []
    for message in messages:
        content = message.get("content")
        parts = {part["type"] for part in content} if isinstance(content, list) else set()
        known = {"role", "content", "name", "tool_calls", "tool_call_id", *(["reasoning"] if kind == "groq" else [])}
        if kind in ("groq", "mistral") and message.keys() - known:
            yield f"A property of {sorted(message)} is unsupported."
        if parts - ({"text", "image_url", "file", "input_audio"} if message["role"] == "user" else {"text"}):
            yield f"A {message['role']} message cannot hold {sorted(parts)}."
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield f"The tool message {message['tool_call_id']!r} answers no open call."
            waiting.remove(message["tool_call_id"])
            if parts and kind == "groq":
                yield "A tool message takes only text."
            continue
        if waiting:
            yield f"These tool_call_ids did not have response messages: {waiting}."
        if not content and not message.get("tool_calls"):
            yield "A message needs content or tool_calls."
        waiting = [made["id"] for made in message.get("tool_calls", [])]
        if any(not isinstance(made["function"]["arguments"], str) for made in message.get("tool_calls", [])):
            yield "A call's arguments must be a string."
    if waiting:
        yield f"These tool_call_ids did not have response messages: {waiting}."
    if kind in ("mistral", "vllm"):
        yield from _template_faults(messages)
    yield from _chat_reasoning_faults(kind, body, rules)


def _template_faults(messages):
    """The checks of Mistral's API, and of the chat templates of Mistral, Gemma and Qwen."""
    roles = [message["role"] for message in messages]
    if "system" in roles[1:]:
        yield "System message must be at the beginning."
    if ("tool", "user") in pairwise(roles):
        yield "Unexpected role 'user' after role 'tool'"
    if roles[-1] not in ("user", "tool"):
        yield f"Expected last role User or Tool but got {roles[-1]}"
    spoken = [each["role"] for each in messages if each["role"] in ("user", "assistant") and not each.get("tool_calls")]
    if spoken[:1] != ["user"] or any(one == next for one, next in pairwise(spoken)):
        yield "After the optional system message, conversation roles must alternate user/assistant/user/assistant/..."
    if ("assistant", "assistant") in pairwise(roles):
        yield "Unexpected role 'assistant' after role 'assistant'"


def _chat_reasoning_faults(kind, body, rules):
    messages = body["messages"]
    question = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        first = (message.get("tool_calls") or [{}])[0]
        thought, signature = rules.thoughts.get(first.get("id"), ("", None))
        own = rules.is_own(signature, kind, body)
        if kind == "deepseek" and body.get("tools"):
            sent = message.get("reasoning_content")
            if sent is None or (own and sent != thought):
                yield "The `reasoning_content` in the thinking mode must be passed back to the API."
        if kind == "gemini" and first and index > question:
            sent = first.get("extra_content", {}).get("google", {}).get("thought_signature")
            if sent != _UNSIGNED and not rules.is_own(sent, kind, body):
                yield "Function call is missing a thought_signature."
        if (
            kind == "openrouter"
            and "reasoning_details" not in message
            and rules.expects(first.get("id"), kind, body, index)
        ):
            yield "reasoning_details must come back unchanged."
        if kind == "openrouter" and (details := message.get("reasoning_details")):
            known = rules.signed.get(details[0].get("signature"), ())
            if len(details) > 1 or known[:3] != (kind, body["model"], details[0].get("text")):
                yield "reasoning_details must come back unchanged."
            if "claude" in body["model"] and known[3] != _prefix(body, messages[:index]):
                yield _STALE


def _responses_faults(kind, body, rules):
    tools = [tool for tool in body.get("tools", []) if tool["type"] == "function"]
    yield from _tool_faults([(tool["name"], tool.get("parameters") or {"type": "object"}) for tool in tools], 128)
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    if not items:
        yield "One of 'input' or 'previous_response_id' must be provided."
    calls = [(item["call_id"], item["name"]) for item in items if item.get("type") == "function_call"]
    yield from _call_faults(calls, 64)
    yield from _image_faults(body, most=500)
    waiting = []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        form = item.get("type", "message")
        content = item.get("content" if form == "message" else "output")
        parts = {part["type"] for part in content} if isinstance(content, list) else set()
        said = item.get("role") == "assistant"
        if parts - ({"output_text", "refusal"} if said else {"input_text", "input_image", "input_file"}):
            yield f"Invalid value: {sorted(parts)} in a {item.get('role', form)} item."
        if form == "function_call":
            waiting.append(item["call_id"])
            if not item.get("id", "fc").startswith("fc"):
                yield f"Invalid 'id': {item['id']!r}. Expected an ID that begins with 'fc'."
        elif form == "function_call_output":
            if item["call_id"] not in waiting:
                yield f"No tool call found for function call output with call_id {item['call_id']}."
            waiting.remove(item["call_id"])
        elif form == "reasoning":
            if "encrypted_content" not in item and body.get("store") is False:
                yield f"Item with id {item.get('id')!r} not found. Items are not persisted when `store` is false."
            if "encrypted_content" in item and not rules.is_own(item["encrypted_content"], kind, body):
                yield f"The encrypted content for item {item.get('id')} could not be verified."
            if following.get("role", following.get("type")) not in ("assistant", "function_call", "reasoning"):
                yield f"Item {item.get('id')!r} of type 'reasoning' was provided without its required following item."
        elif form == "message" and waiting and not said:
            break
    if waiting:
        yield f"No tool output found for function call {waiting[0]}."


_STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def _prefix(body, messages):
    """What Claude's thinking is bound to. Cache marks and earlier thinking are no part of it."""

    def plain(node):
        if isinstance(node, list):
            skipped = ("cachePoint", "reasoningContent")
            kept = [
                each for each in node if not (isinstance(each, dict) and (each.keys() & skipped or "signature" in each))
            ]
            return list(map(plain, kept))
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key not in ("cache_control", "reasoning_details")}
        texts = {
            key: [{"type": "text", "text": node[key]}]
            for key in ("content", "system")
            if isinstance(node.get(key), str)
        }
        return {key: plain(value) for key, value in (node | texts).items()}

    before = {key: body.get(key) for key in ("system", "tools", "toolConfig")} | {"messages": messages}
    return hashlib.sha256(json.dumps(plain(before), sort_keys=True).encode()).hexdigest()


def _thinking_faults(kind, body, rules, index, text, signature):
    known = rules.signed.get(signature, ())
    if known[:3] != (kind, body["model"], text):
        yield "Invalid `signature` in `thinking` block"
    if known[3] != _prefix(body, body["messages"][:index]):
        yield _STALE


_ANTHROPIC_BLOCKS = {"text", "image", "document", "thinking", "redacted_thinking", "tool_use", "tool_result"}


def _anthropic_faults(kind, body, rules):
    if "max_tokens" not in body:
        yield "max_tokens: Field required."
    if json.dumps(body).count('"cache_control":') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    yield from _tool_faults([(tool["name"], tool["input_schema"]) for tool in body.get("tools", [])], 128)
    yield from _image_faults(body, most=100, side=8000, largest=5 * _MEGABYTE, together=32 * _MEGABYTE)
    if body["messages"][-1]["role"] != "user":
        yield "This model does not support assistant message prefill. The conversation must end with a user message."
    waiting, calls = [], []
    for index, message in enumerate(body["messages"]):
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "Text content blocks must be non-empty."
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(waiting) or any(b["type"] != "tool_result" for b in blocks[: len(results)]):
            yield f"Each tool_use needs its tool_result at the start of the next message: {waiting}."
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        calls += [(block["id"], block["name"]) for block in blocks if block["type"] == "tool_use"]
        if waiting and blocks[0]["type"] != "thinking" and rules.expects(waiting[0], kind, body, index):
            yield "Thinking blocks must come back unchanged."
        for block in blocks:
            if block["type"] not in _ANTHROPIC_BLOCKS:
                yield f"Input tag {block['type']!r} does not match any of the expected tags."
            if block["type"] == "thinking":
                yield from _thinking_faults(kind, body, rules, index, block["thinking"], block.get("signature"))
            if block.get("is_error") and (not block["content"] or images_in({"messages": block})):
                yield "All content must be type `text`, and not empty, if `is_error` is true."
    yield from _call_faults(calls, 128, _NAME.pattern)


def _bedrock_faults(kind, body, rules):
    tools = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
    yield from _tool_faults([(tool["name"], tool["inputSchema"]["json"]) for tool in tools])
    yield from _image_faults(body, most=20, side=8000, largest=5 * _MEGABYTE, together=20 * _MEGABYTE)
    yield from _alternation_faults([message["role"] for message in body["messages"]])
    if json.dumps(body).count('"cachePoint":') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    waiting, calls = [], []
    for index, message in enumerate(body["messages"]):
        blocks = [block for block in message["content"] if "cachePoint" not in block]
        if not blocks or any(not block.get("text", "x").strip() for block in blocks):
            yield f"The text field in the ContentBlock object at messages.{index} is blank."
        results = [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]
        if sorted(results) != sorted(waiting):
            yield f"Expected toolResult blocks at messages.{index}.content for the following Ids: {waiting}"
        if results and len(results) < len(blocks) and "claude" not in body["model"]:
            yield "Conversation blocks and tool result blocks cannot be provided in the same turn."
        made = [(block["toolUse"]["toolUseId"], block["toolUse"]["name"]) for block in blocks if "toolUse" in block]
        waiting, calls = [id for id, _ in made], calls + made
        for thought in (block["reasoningContent"]["reasoningText"] for block in blocks if "reasoningContent" in block):
            yield from _thinking_faults(kind, body, rules, index, thought["text"], thought.get("signature"))
    if calls and not tools:
        yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    yield from _call_faults(calls, 64, _NAME.pattern)


def _google_faults(kind, body, rules):
    yield from _image_faults(body, most=3000, together=20 * _MEGABYTE)
    turns, waiting = body["contents"], []
    question = max(
        (i for i, turn in enumerate(turns) if turn["role"] == "user" and "functionResponse" not in turn["parts"][0]),
        default=0,
    )
    if turns[-1]["role"] != "user":
        yield "Please ensure that single turn requests end with a user role."
    for index, turn in enumerate(turns):
        if not turn.get("parts") or all(part == {"text": ""} for part in turn["parts"]):
            yield "Unable to submit request because it must have a text parameter."
        results = [part["functionResponse"]["name"] for part in turn["parts"] if "functionResponse" in part]
        if results != waiting:
            yield "Please ensure that the function response parts match the function call parts of the turn before."
        if results and len(results) < len(turn["parts"]):
            yield "Mixing function response parts with other parts is not supported."
        calls = [part for part in turn["parts"] if "functionCall" in part]
        waiting = [part["functionCall"]["name"] for part in calls]
        if calls and (index == 0 or turns[index - 1]["role"] != "user"):
            yield "Please ensure that function call turn comes immediately after a user turn or a function response."
        if calls and index > question and "gemini-3" in body["model"] and "thoughtSignature" not in calls[0]:
            yield "Function call is missing a thought_signature in functionCall parts."
        for signature in filter(None, (part.get("thoughtSignature") for part in turn["parts"])):
            skipped = signature == _UNSIGNED or _UNSIGNED.encode() in base64.urlsafe_b64decode(signature + "==")
            if not skipped and not rules.is_own(signature, kind, body):
                yield "Corrupted thought signature."


def _ollama_faults(kind, body, rules):
    # Ollama loses these in silence. The stand-in refuses them, so that a test notices.
    if '"$ref"' in json.dumps(body.get("tools", [])):
        yield "A $ref would be dropped."
    if tokens(body) > body.get("options", {}).get("num_ctx", 4096):
        yield "The prompt would be cut to fit the context."
    if any(message["role"] == "system" for message in body["messages"][1:]):
        yield "A later system message would be moved or dropped by the model's template."
    yield from _image_faults(body, most=100)
    for message in body["messages"]:
        if any(not isinstance(made["function"]["arguments"], dict) for made in message.get("tool_calls") or []):
            yield "A call's arguments must be an object."


_FAULTS = {
    "responses": _responses_faults,
    "anthropic": _anthropic_faults,
    "bedrock": _bedrock_faults,
    "google": _google_faults,
    "ollama": _ollama_faults,
}
