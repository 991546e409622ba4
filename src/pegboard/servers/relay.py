"""From 2026-07-28 a server asks for input by answering early. A gateway hands that answer on to its host."""

from dataclasses import replace
from typing import Any

from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import MCPError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, INVALID_PARAMS

from pegboard.servers.request import current_attempt
from pegboard.tools.tool import Json

_EMPTY: dict[str, Json] = {
    "tools/call": {"content": []},
    "prompts/get": {"messages": []},
    "resources/read": {"contents": [], "ttlMs": 0, "cacheScope": "private"},
}


async def relay_round(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Client middleware that serves `Listener.relay`, where the SDK would otherwise play every round itself."""
    attempt = current_attempt.get()
    relay = attempt.listener.relay if attempt else None
    if relay is None or message.method not in _EMPTY:
        return await call_next(message)
    relayed = relay.capabilities is not None and CLIENT_CAPABILITIES_META_KEY in message.meta
    if relayed:
        meta = {**message.meta, CLIENT_CAPABILITIES_META_KEY: relay.capabilities}
        message = replace(message, params={**message.params, **relay.answers, "_meta": meta})
    elif "requestState" in relay.answers:  # This server would take a later round for a new call.
        raise MCPError(INVALID_PARAMS, "It was replaced by an older version in the middle of the request.")
    try:
        result = await call_next(message)
    except MCPError as error:
        relay.error = error.error.model_dump(exclude_none=True)
        raise
    relay.error = None
    if not (relayed and result.get("resultType") == "input_required"):
        return result
    relay.wanted = {key: result[key] for key in ("inputRequests", "requestState") if result.get(key) is not None}
    return {"resultType": "complete", **_EMPTY[message.method]}


def spare_plain_requests(client: Client) -> None:
    """Let a request with no relay pass the middleware by, which would add a third to its time.

    The SDK skips its private list of layers when that is empty. Should it stop doing so, calls only get slower.
    """
    if isinstance(layers := getattr(client.session, "_layers", None), list):
        client.session._layers = _EmptyWithoutRelay(layers)


class _EmptyWithoutRelay(list[Any]):
    def __bool__(self) -> bool:
        attempt = current_attempt.get()
        return attempt is not None and attempt.listener.relay is not None
