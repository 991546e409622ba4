"""A host, which is the program that connects to the gateway, and what can be asked of it."""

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

from pegboard.redaction.secrets import get_logger
from pegboard.servers.incoming import to_wire
from pegboard.tools import Json

Context = ServerRequestContext[Any, Any]

log = get_logger(__name__)

ROOTS_SECONDS = 10
DECLINED = {"action": "decline"}
_REQUESTS: TypeAdapter[types.InputRequest] = TypeAdapter(types.InputRequest)
_RESULTS: dict[str, type[types.Result]] = {
    "elicitation/create": types.ElicitResult,
    "roots/list": types.ListRootsResult,
    "sampling/createMessage": types.CreateMessageResultWithTools,
}


class Host:
    """Before 2026-07-28 a host lasts as long as its session. From then on, and with no session, for one request."""

    def __init__(self, ctx: Context) -> None:
        self.modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        declared = ctx.session.client_capabilities
        wire = to_wire(declared) if declared else {}
        self.abilities: Json = {name: wire[name] for name in ("elicitation", "roots", "sampling") if name in wire}
        self.log_level = (ctx.meta or {}).get(types.LOG_LEVEL_META_KEY) if self.modern else "info"
        self._roots: tuple[str, ...] | None = None
        self._asking_for_roots = asyncio.Lock()

    @classmethod
    def of(cls, ctx: Context) -> "Host":
        state = connection_of(ctx).state
        host: Host = state.get("host") or state.setdefault("host", cls(ctx))
        return host

    def can_answer(self, question: Json) -> bool:
        modes = self.abilities.get("elicitation")
        return modes is not None and question.get("mode", "form") in (modes or ["form"])

    async def ask(self, ctx: Context, request: Json) -> Json:
        """Put a server's request for input to a host of an older revision."""
        if request["method"] == "roots/list":
            return {"roots": [{"uri": uri} for uri in await self.roots(ctx)]}
        if request["method"] != "elicitation/create":
            return await _send(ctx, request)
        question = request["params"]
        if not self.can_answer(question):
            return DECLINED
        if question.get("mode") == "url":  # Only the older revisions have an id, and they require it.
            question = {"elicitationId": str(ctx.request_id)} | question
        try:
            return await _send(ctx, request | {"params": question})
        except (MCPError, ValidationError) as error:
            log.info("A host could not answer a question: %s", error)
            return {"action": "cancel"}

    async def roots(self, ctx: Context) -> tuple[str, ...]:
        """The roots of a host of an older revision, which is asked once until it says that they changed."""
        if "roots" not in self.abilities:
            return ()
        async with self._asking_for_roots:
            if self._roots is None:
                try:
                    async with asyncio.timeout(ROOTS_SECONDS):
                        self._roots = uris((await _send(ctx, {"method": "roots/list"}))["roots"])
                except (MCPError, TimeoutError, ValidationError) as error:
                    log.warning("A host did not give its roots: %r", error)
                    self._roots = ()
            return self._roots

    async def forget_roots(self) -> None:
        async with self._asking_for_roots:
            self._roots = None


def uris(roots: Iterable[Json]) -> tuple[str, ...]:
    return tuple(root["uri"] for root in roots)


def connection_of(ctx: Context) -> Connection:
    """The SDK gives a handler no public way to a session's state, or to its end."""
    return ctx.session._connection


async def _send(ctx: Context, request: Json) -> Json:
    on_this_stream = ServerMessageMetadata(related_request_id=ctx.request_id)
    typed, result_type = _REQUESTS.validate_python(request), _RESULTS[request["method"]]
    answer = to_wire(await ctx.session.send_request(typed, result_type, metadata=on_this_stream))
    return {key: value for key, value in answer.items() if key != "resultType"}
