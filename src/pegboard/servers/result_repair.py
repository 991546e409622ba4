"""Repairing results that break the MCP specification, so that the SDK accepts whatever can be read of them."""

import re
from collections.abc import Callable
from typing import Any

import mcp_types as types
from pydantic import BaseModel, ValidationError

from pegboard.tools.result import as_json
from pegboard.tools.structured import without_binary
from pegboard.tools.tool import Json

LISTING = "pegboard/listing"
"""The key of `_meta` under which a page of tools passes through the SDK without being validated."""
BARE_RESULT = "toolResult"
"""The key that held a tool's value before revision 2024-11-05. A result that is not an object is put there too."""

_OLDEST_REVISION = "2024-11-05"
# Hand-written servers give "1.0", or the date of the draft that came before the oldest revision.
_REVISION = re.compile(r"(?!2024-10-07)\d{4}-\d\d-\d\d")
_DATA_URI = re.compile(r"data:([^;,]*)[^,]*,")
_IMAGE_SIGNATURES = {"iVBOR": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_UNKNOWN_TYPE = "application/octet-stream"


def repair_result(method: str, params: Json, result: Json) -> Json:
    """Return a valid form of the result that a server gave for a request with this method and these params."""
    if method not in _REPAIRS or result.get("resultType") not in (None, "complete"):
        return result
    # Go writes null for an empty list, Java for a field that is not set, and PHP writes [] for an empty object.
    present = {key: value for key, value in result.items() if value is not None}
    if not isinstance(present.get("_meta", {}), dict):
        del present["_meta"]
    if not isinstance(cursor := present.get("nextCursor", ""), str):
        present["nextCursor"] = str(cursor) if type(cursor) is int else None
    return _REPAIRS[method](present, params)


def mirrors_headers(tool: object) -> bool:
    """Whether a tool's schema asks, with `x-mcp-header`, for arguments to be copied into HTTP headers."""
    match tool:
        case {"name": str(), "inputSchema": dict(schema)}:
            return "'x-mcp-header'" in repr(schema)
    return False


def _handshake(result: Json, params: Json) -> Json:
    if not result.keys() & {"protocolVersion", "capabilities", "serverInfo"}:
        return result  # Whatever answered is no MCP server.
    offered = {
        name: _object(value)
        for name, value in _object(result.get("capabilities")).items()
        if value in ({}, []) or value
    }
    revision = str(result.get("protocolVersion"))
    identity = {"name": "", "version": ""}
    return {
        "protocolVersion": revision if _REVISION.fullmatch(revision) else _OLDEST_REVISION,
        "capabilities": _valid(types.ServerCapabilities, offered) or {},
        "serverInfo": _valid(types.Implementation, identity | _object(result.get("serverInfo"))) or identity,
        "instructions": _text(result["instructions"]) if result.get("instructions") else None,
    }


def _tool_result(result: Json, params: Json) -> Json:
    match result:
        case {"toolResult": {"content": list()} as inner} if "content" not in result:
            return repair_result("tools/call", params, inner)
    repaired = {key: result[key] for key in ("resultType", "structuredContent", "_meta") if key in result}
    if "content" in result:
        content = _items(result["content"])
    elif BARE_RESULT in result:
        content = [_text(result[BARE_RESULT])]
    else:  # The server's own fields stand where the content should be.
        own = {key: value for key, value in result.items() if key not in (*repaired, "isError", "is_error")}
        content = [_text(without_binary(own))] if own else []
    is_modern = types.PROTOCOL_VERSION_META_KEY in params.get("_meta", ())
    if not (is_modern or isinstance(data := repaired.get("structuredContent", {}), dict)):
        repaired["structuredContent"] = {"result": data}
    is_error = result.get("isError", result.get("is_error")) in (True, "true", "True")
    return repaired | {"content": [_block(item) for item in content if item is not None], "isError": is_error}


def _tools(result: Json, params: Json) -> Json:
    # The SDK refuses a whole page for one bad tool, so the page travels past it in `_meta`.
    # The SDK sees only the tools that it needs to know: those whose arguments it must copy into headers.
    tools = _listed(result, "tools")
    shown = [
        {"name": tool["name"], "inputSchema": {**tool["inputSchema"], "type": "object"}}
        for tool in filter(mirrors_headers, tools)
    ]
    return result | {"tools": shown, "_meta": {LISTING: tools}}


def _page(field: str, model: type[BaseModel], key: str) -> Callable[[Json, Json], Json]:
    """Return the repair for a page of a list, which drops the items that cannot be made valid."""

    def repair(result: Json, params: Json) -> Json:
        items = [_object(item) for item in _listed(result, field)]
        return result | {field: [*filter(None, (_valid(model, {"name": item.get(key)} | item) for item in items))]}

    return repair


def _resource(result: Json, params: Json) -> Json:
    items = _listed(result, "contents") or _listed(result, "content")
    return result | {"contents": [_contents(item, params["uri"]) for item in items]}


def _prompt(result: Json, params: Json) -> Json:
    messages = [item if isinstance(item, dict) else {"content": item} for item in _listed(result, "messages")]
    return result | {
        "messages": [
            {"role": "assistant" if message.get("role") == "assistant" else "user", "content": _block(item)}
            for message in messages
            for item in _items(message.get("content"))
        ]
    }


def _block(block: Any) -> Json:
    """Return a valid content block. One of an unknown kind becomes text."""
    if not isinstance(block, dict):
        return {"type": "text", "text": _text(block)}
    match block:
        case {"type": "text", "text": str()} if len(block) == 2:
            return block
        case {"type": "text", "text": text} if text is not None:
            valid = _valid(types.TextContent, block | {"text": _text(text)})
        case {"type": "image" | "audio", "data": str()} | {"type": "image", "source": {"data": str()}}:
            valid = _valid(types.ImageContent if block["type"] == "image" else types.AudioContent, _media(block))
        case {"type": "resource", "resource": {"text": _} | {"blob": str()} as contents}:
            valid = _valid(types.EmbeddedResource, block | {"resource": _contents(contents, "")})
        case {"type": "resource", "text": _} | {"type": "resource", "blob": str()}:
            valid = {"type": "resource", "resource": _contents(block, "")}
        case {"type": "resource_link", "uri": str(uri)}:
            valid = _valid(types.ResourceLink, {"name": uri} | block)
        case _:
            valid = None
    if valid:
        return valid
    fields = {key: value for key, value in block.items() if value is not None}
    own = [value for key, value in fields.items() if key != "type"]
    if fields.get("type") == "text" and not own:
        return _block("")
    is_wrapper = len(own) == 1 and (fields.get("type") in ("json", "text") or "text" in fields)
    return _block(_text(without_binary(own[0] if is_wrapper else fields)))


def _media(block: Json) -> Json:
    holder = block if isinstance(block.get("data"), str) else block["source"]
    data, kind = holder["data"], holder.get("mimeType") or holder.get("mime_type") or holder.get("media_type")
    kind = kind if isinstance(kind, str) else None
    if uri := _DATA_URI.match(data):
        data, kind = data[uri.end() :], kind or uri[1]
    kind = kind or next((kind for start, kind in _IMAGE_SIGNATURES.items() if data.startswith(start)), _UNKNOWN_TYPE)
    return {key: value for key, value in block.items() if key != "source"} | {"data": data, "mimeType": kind}


def _contents(item: Any, uri: str) -> Json:
    """Return a resource's contents in valid form, with `uri` if they have none of their own."""
    fields = {key: value for key, value in _object(item).items() if value is not None and key != "type"}
    fields["uri"] = str(fields.get("uri", uri))
    if isinstance(fields.get("blob"), str) and not fields.get("text"):
        fields.pop("text", None)
        return _valid(types.BlobResourceContents, fields) or fields
    return _valid(types.TextResourceContents, fields | {"text": _text(fields.get("text", item))}) or fields


def _valid(model: type[BaseModel], fields: Json) -> Json | None:
    """Return the fields without the invalid ones, or None if a required one is invalid."""
    try:
        model.model_validate(fields, by_name=False, strict=True)
    except ValidationError as error:
        wrong = {each["loc"][0] for each in error.errors(include_input=False)}
        rest = {key: value for key, value in fields.items() if key not in wrong}
        return _valid(model, rest) if len(rest) < len(fields) else None
    return fields


def _listed(result: Json, field: str) -> list[Any]:
    return _items(result.get(field, result.get(BARE_RESULT)))


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


_REPAIRS: dict[str, Callable[[Json, Json], Json]] = {
    "initialize": _handshake,
    "tools/call": _tool_result,
    "tools/list": _tools,
    "resources/list": _page("resources", types.Resource, "uri"),
    "resources/templates/list": _page("resourceTemplates", types.ResourceTemplate, "uriTemplate"),
    "resources/read": _resource,
    "prompts/list": _page("prompts", types.Prompt, "name"),
    "prompts/get": _prompt,
}
