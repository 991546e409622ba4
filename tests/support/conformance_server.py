"""What the official conformance suite expects of a server, in every revision: `python conformance_server.py [PORT]`."""

import base64
import json
import sys
import warnings

import anyio
import mcp_types as types
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata

warnings.simplefilter("ignore")

BYTES = base64.b64encode(b"not much to see or hear").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
STRING = {"type": "string"}
COMPLETE = {"resultType": "complete"}
LISTED = COMPLETE | {"ttlMs": 0, "cacheScope": "private"}
ROOTS = {"method": "roots/list"}
SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": {"type": "text", "text": "Say hello"}}], "maxTokens": 100},
}
SCHEMAS = {
    "test_sampling": {"properties": {"prompt": STRING}},
    "test_elicitation": {"properties": {"message": STRING}},
    "test_header": {"properties": {"region": STRING | {"x-mcp-header": "Region"}}},
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": STRING}}},
        "properties": {"name": STRING, "address": {"$ref": "#/$defs/address"}, "phone": STRING, "email": STRING},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["name"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}
bus = InMemorySubscriptionBus()
added = []


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded"}}


def form(**fields):
    schema = {"type": "object", "properties": fields}
    return {"method": "elicitation/create", "params": {"message": "Please fill this in", "requestedSchema": schema}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


CONTENT = {
    "test_simple_text": [text("This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Several kinds"), IMAGE, embedded("test://mixed-content-resource")],
}
NAME = form(name=STRING)
# For each tool, what it asks for in each round.
ROUNDS = {
    "test_sampling": [{"words": SAMPLE}],
    "test_missing_capability": [{"words": SAMPLE}],
    "test_streaming_elicitation": [{"name": NAME}],
    "test_elicitation": [{"user": form(username=STRING, email=STRING)}],
    "test_elicitation_sep1034_defaults": [
        {
            "user": form(
                name=STRING | {"default": "John Doe"},
                age={"type": "integer", "default": 30},
                score={"type": "number", "default": 95.5},
                status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
                verified={"type": "boolean", "default": True},
            )
        }
    ],
    "test_elicitation_sep1330_enums": [
        {
            "choices": form(
                untitledSingle=STRING | {"enum": ["option1", "option2"]},
                titledSingle=STRING | {"oneOf": titled("value1", "value2")},
                legacyEnum=STRING | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
                untitledMulti={"type": "array", "items": STRING | {"enum": ["option1", "option2"]}},
                titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
            )
        }
    ],
    "test_input_required_result_elicitation": [{"user_name": NAME}],
    "test_input_required_result_sampling": [{"capital_question": SAMPLE}],
    "test_input_required_result_list_roots": [{"client_roots": ROOTS}],
    "test_input_required_result_request_state": [{"confirm": form(ok={"type": "boolean"})}],
    "test_input_required_result_tampered_state": [{"confirm": form(ok={"type": "boolean"})}],
    "test_input_required_result_multiple_inputs": [{"user_name": NAME, "greeting": SAMPLE, "client_roots": ROOTS}],
    "test_input_required_result_multi_round": [{"step1": NAME}, {"step2": form(color=STRING)}],
    "test_input_required_result_capabilities": [{"greeting": SAMPLE}],
}
OTHERS = ["test_error_handling", "test_tool_with_logging", "test_logging_tool", "test_tool_with_progress"]
OTHERS += ["test_trigger_tool_change", "test_trigger_prompt_change", "test_reconnection"]
PROMPTS = ["test_simple_prompt", "test_prompt_with_arguments", "test_prompt_with_embedded_resource"]
PROMPTS += ["test_prompt_with_image", "test_input_required_result_prompt"]


async def play(ctx, rounds, finish):
    """Get the input of each round in the way of the client's revision, then finish with the last answers."""
    if ctx.session.can_send_request:
        [request] = rounds[0].values()
        if request is SAMPLE:
            return finish(await ctx.session.send_request(*asked(ctx, types.CreateMessageRequest, request)))
        return finish(await ctx.session.send_request(*asked(ctx, types.ElicitRequest, request)))
    if SAMPLE in rounds[0].values() and ctx.session.client_capabilities.sampling is None:
        needs = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "This needs sampling", needs)
    states, answers = [f"round {number}" for number in range(len(rounds))], ctx.params.get("inputResponses") or {}
    if (state := ctx.params.get("requestState", states[0])) not in states:
        raise MCPError(types.INVALID_PARAMS, "That state is not ours")
    turn = states.index(state)
    turn += rounds[turn].keys() <= answers.keys()
    if turn == len(rounds):
        return finish(answers)
    return {"resultType": "input_required", "inputRequests": rounds[turn], "requestState": states[turn]}


def asked(ctx, kind, request):
    result = types.ElicitResult if kind is types.ElicitRequest else types.CreateMessageResult
    return kind.model_validate(request), result, None, ServerMessageMetadata(related_request_id=ctx.request_id)


async def list_tools(ctx, params):
    names = dict.fromkeys([*CONTENT, *ROUNDS, *OTHERS, *SCHEMAS, *added])
    tools = [{"name": n, "description": n, "inputSchema": {"type": "object"} | SCHEMAS.get(n, {})} for n in names]
    return LISTED | {"tools": tools}


async def call_tool(ctx, params):
    name = params.name
    if name in ROUNDS:
        return await play(ctx, ROUNDS[name], lambda got: COMPLETE | {"content": [text(f"state-ok: {got}")]})
    for step in range(3) if "logging" in name or "progress" in name else ():
        await anyio.sleep(0.05 if step else 0)
        await ctx.session.report_progress(step * 50, 100)
        await ctx.session.send_log_message("info", f"Step {step}", related_request_id=ctx.request_id)
    if "trigger" in name:
        added.append(f"added_{len(added)}")
        await bus.publish(ToolsListChanged() if "tool" in name else PromptsListChanged())
    return COMPLETE | {"content": CONTENT.get(name, [text(name)]), "isError": name == "test_error_handling"}


async def list_resources(ctx, params):
    names = ["static-text", "static-binary", "watched-resource"]
    return LISTED | {"resources": [{"uri": f"test://{name}", "name": name, "description": name} for name in names]}


async def list_templates(ctx, params):
    return LISTED | {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "template"}]}


async def read_resource(ctx, params):
    uri = params.uri
    if not uri.startswith(("test://static-", "test://template/")):
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": uri})
    body = {"mimeType": "image/png", "blob": BYTES} if "binary" in uri else {"mimeType": "text/plain", "text": uri}
    return LISTED | {"contents": [{"uri": uri, **body}]}


async def list_prompts(ctx, params):
    return LISTED | {"prompts": [{"name": name, "description": name} for name in [*PROMPTS, *added]]}


async def get_prompt(ctx, params):
    def finish(*blocks):
        return COMPLETE | {"messages": [{"role": "user", "content": block} for block in blocks]}

    arguments = params.arguments or {}
    if "input_required" in params.name:
        return await play(ctx, [{"user_context": form(context=STRING)}], lambda got: finish(text(str(got))))
    if "resourceUri" in arguments:
        return finish(embedded(arguments["resourceUri"]))
    return finish(IMAGE if "image" in params.name else text(json.dumps(arguments)))


async def complete(ctx, params):
    return COMPLETE | {"completion": {"values": [f"{params.argument.value}is"]}}


async def agree(ctx, params):
    return {}


server = Server(
    "fixture",
    version="1",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=agree,
    on_unsubscribe_resource=agree,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=agree,
)


async def on_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if not sys.argv[1:]:
    anyio.run(on_stdio)
else:
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
