"""Client middleware that lets a gateway pass a server's request for input on to its own host.

From revision 2026-07-28, a server that needs input returns an `input_required` result, and expects the request again
with the answers. Each such exchange is a round. The SDK's client plays all of the rounds itself, but a gateway has to
stop after each one, because only its host has the answers.
"""

from dataclasses import replace
from typing import Any

from mcp.client import ClientMiddleware, MCPMessage, SendNext
from mcp.shared.exceptions import MCPError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, INVALID_PARAMS

from pegboard.servers.request import current_attempt
from pegboard.tools.tool import Json

# The requests that may ask for input, each with the smallest result that the SDK accepts for it.
_EMPTY_RESULTS: dict[str, Json] = {
    "tools/call": {"content": []},
    "prompts/get": {"messages": []},
    "resources/read": {"contents": [], "ttlMs": 0, "cacheScope": "private"},
}

_enabled = False


def enable_relay() -> None:
    """Honour `Listener.relay` on every connection that this process opens from now on.

    Only a gateway calls this, before it starts any server. Other programs are spared the middleware's time.
    """
    global _enabled
    _enabled = True


def relay_middleware() -> list[ClientMiddleware]:
    """Return the middleware to give a new client: none, unless `enable_relay` has been called."""
    return [relay_round] if _enabled else []


async def relay_round(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Send one round of a request that has a `Relay`, and record in it what the server wants or how it failed."""
    attempt = current_attempt.get()
    relay = attempt.listener.relay if attempt else None
    if relay is None or message.method not in _EMPTY_RESULTS:
        return await call_next(message)

    # Only the revisions that have rounds carry the client's capabilities in each request.
    server_has_rounds = CLIENT_CAPABILITIES_META_KEY in message.meta
    is_relayed = server_has_rounds and relay.capabilities is not None
    if is_relayed:
        meta = {**message.meta, CLIENT_CAPABILITIES_META_KEY: relay.capabilities}
        message = replace(message, params={**message.params, **relay.answers, "_meta": meta})
    elif "requestState" in relay.answers:
        # A server without rounds would take this later round for a new call, and run it again.
        raise MCPError(INVALID_PARAMS, "It was replaced by an older version in the middle of the request.")

    try:
        result = await call_next(message)
    except MCPError as error:
        relay.error = error.error.model_dump(exclude_none=True)
        raise
    relay.error = None
    if not is_relayed or result.get("resultType") != "input_required":
        return result

    relay.wanted = {key: result[key] for key in ("inputRequests", "requestState") if result.get(key) is not None}
    # A complete result keeps the SDK from starting the next round.
    return {"resultType": "complete", **_EMPTY_RESULTS[message.method]}
