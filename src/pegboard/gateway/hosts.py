"""A host, which is a program that connects to the gateway, and the requests that can be sent to it.

A host or server is *modern* if it speaks MCP revision 2026-07-28 or later, and *legacy* otherwise.
"""

import asyncio
from collections.abc import Iterable
from typing import Any

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError
from starlette.requests import Request

from pegboard.redaction.secrets import get_logger
from pegboard.servers.connection import CLIENT
from pegboard.servers.incoming import to_wire
from pegboard.tools import Json

Context = ServerRequestContext[Any, Any]

log = get_logger(__name__)

ROOTS_TIMEOUT_SECONDS = 10
DECLINED = {"action": "decline"}
_REQUEST_TYPES: TypeAdapter[types.InputRequest] = TypeAdapter(types.InputRequest)
_RESULT_TYPES: dict[str, type[types.Result]] = {
    "elicitation/create": types.ElicitResult,
    "roots/list": types.ListRootsResult,
    "sampling/createMessage": types.CreateMessageResultWithTools,
}


class Host:
    """What the gateway knows of one host: its revision, capabilities, log level and roots.

    For a legacy host this lasts as long as the session. With a modern host, or in stateless mode, there is no session,
    so it lasts for one request.
    """

    def __init__(self, ctx: Context) -> None:
        self.is_modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        said = ctx.session.client_params
        self.name = (said and said.client_info.name) or (ctx.request and http_client_name(ctx.request))
        """What the host calls itself. Nothing checks it."""
        self.is_board = self.name == CLIENT.name
        """Whether the host is Pegboard. That changes the form of what it gets, and never what it may do."""
        declared = ctx.session.client_capabilities
        wire = to_wire(declared) if declared else {}
        self.capabilities: Json = {name: wire[name] for name in ("elicitation", "roots", "sampling") if name in wire}
        self.log_level = (ctx.meta or {}).get(types.LOG_LEVEL_META_KEY) if self.is_modern else "info"
        self._roots: tuple[str, ...] | None = None
        self._roots_lock = asyncio.Lock()

    @classmethod
    def of(cls, ctx: Context) -> "Host":
        """Return the host that made this request, creating it on the connection's first request."""
        state = connection_of(ctx).state
        host: Host = state.get("host") or state.setdefault("host", cls(ctx))
        return host

    def can_answer(self, question: Json) -> bool:
        """Whether the host supports the mode, form or URL, of this elicitation."""
        declared = self.capabilities.get("elicitation")
        if declared is None:
            return False
        modes = declared or ["form"]  # In MCP, an empty elicitation capability means forms only.
        return question.get("mode", "form") in modes

    async def ask(self, ctx: Context, request: Json) -> Json:
        """Send a server's request for input to a legacy host, and return the answer. Both are in wire form.

        A question that the host does not support is declined, and one that it fails to answer is cancelled.
        """
        if request["method"] == "roots/list":
            return {"roots": [{"uri": uri} for uri in await self.roots(ctx)]}
        if request["method"] != "elicitation/create":
            return await _send(ctx, request)
        question = request["params"]
        if not self.can_answer(question):
            return DECLINED
        if question.get("mode") == "url":
            # Legacy revisions require an `elicitationId`, which a modern server does not send.
            question = {"elicitationId": str(ctx.request_id)} | question
        try:
            return await _send(ctx, request | {"params": question})
        except (MCPError, ValidationError) as error:
            log.info("A host could not answer a question: %s", error)
            return {"action": "cancel"}

    async def roots(self, ctx: Context) -> tuple[str, ...]:
        """Return a legacy host's root URIs. It is asked once, and then again only after it reports a change."""
        if "roots" not in self.capabilities:
            return ()
        async with self._roots_lock:
            if self._roots is None:
                try:
                    async with asyncio.timeout(ROOTS_TIMEOUT_SECONDS):
                        self._roots = root_uris((await _send(ctx, {"method": "roots/list"}))["roots"])
                except (MCPError, TimeoutError, ValidationError) as error:
                    log.warning("A host did not give its roots: %r", error)
                    self._roots = ()
            return self._roots

    async def forget_roots(self) -> None:
        """Drop the cached roots, because the host has reported that they changed."""
        async with self._roots_lock:
            self._roots = None


def http_client_name(request: Request) -> str | None:
    """Name a host that has not named itself: by the OAuth client that its token is for, or else by its User-Agent."""
    user = request.scope.get("user")
    return (user and user.access_token.client_id) or request.headers.get("user-agent")


def root_uris(roots: Iterable[Json]) -> tuple[str, ...]:
    """Return the URIs of roots that are in wire form."""
    return tuple(root["uri"] for root in roots)


def connection_of(ctx: Context) -> Connection:
    """Return the SDK's connection for a request, which holds the session's state and its clean-up callbacks.

    The SDK gives handlers no public way to it. This private attribute is one reason for the narrow range on `mcp`.
    """
    return ctx.session._connection


async def _send(ctx: Context, request: Json) -> Json:
    # Naming the host's request sends this on that request's HTTP stream, which is sure to be open.
    metadata = ServerMessageMetadata(related_request_id=ctx.request_id)
    typed, result_type = _REQUEST_TYPES.validate_python(request), _RESULT_TYPES[request["method"]]
    answer = to_wire(await ctx.session.send_request(typed, result_type, metadata=metadata))
    return {key: value for key, value in answer.items() if key != "resultType"}
