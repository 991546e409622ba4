"""The MCP requests that can be made of a connected server.

This module imports the MCP SDK, so it is itself imported only when a server first starts.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPError

from pegboard.servers.catalog import LIST_KINDS, Catalog
from pegboard.servers.connection import Connection
from pegboard.servers.incoming import Incoming, to_wire
from pegboard.servers.loop import detach
from pegboard.servers.refresh import CatalogRefresher, read_pages
from pegboard.servers.request import NO_LISTENER, Attempt, Listener, RequestFailed, Timeout
from pegboard.servers.source import Source
from pegboard.servers.transport import ServerTransport
from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json

HEALTH_CHECK_SECONDS = 10
CATCH_UP_SECONDS = 1
# For each field of a list result: the SDK's method, and the key that identifies an item.
LISTS = {
    "resources": (Client.list_resources, "uri"),
    "resourceTemplates": (Client.list_resource_templates, "uriTemplate"),
    "prompts": (Client.list_prompts, "name"),
}


class Session:
    """Makes MCP requests over one `Connection`, and keeps the server's catalog current.

    Results are in wire form. Nothing is retried here: a failure raises `RequestFailed`, and `Supervisor` decides what
    follows. `publish` is called with each new catalog, and `on_end` once the connection has ended.
    """

    def __init__(
        self,
        source: Source,
        transport: ServerTransport,
        roots: Sequence[str],
        publish: Callable[[Catalog], None],
        on_end: Callable[["Session"], None],
    ) -> None:
        self._source, self._transport = source, transport
        self.incoming = Incoming(source.name, roots, shared=source.shared, user=source.user)
        self._connection = Connection(
            transport, self.incoming, lambda: on_end(self), probe_seconds=source.startup_timeout / 3
        )
        self._refresher = CatalogRefresher(self._connection, max(source.startup_timeout, source.timeout), publish)
        self._watches: dict[str, asyncio.Task[None] | None] = {}
        self._timed_out = False
        self._call_count = 0
        self.called = False
        """Whether any call has been made, whatever came of it."""

    @property
    def _client(self) -> Client:
        return self._connection.client

    @property
    def usable(self) -> bool:
        """Whether a new request can be sent."""
        return self._connection.usable

    @property
    def holds_state(self) -> bool:
        """Whether a tool has run on a server that may remember it."""
        return self._call_count > 0 and self._transport.stateful

    @property
    def unchecked(self) -> bool:
        """Whether the session is idle, and a call has been answered since its tools were last listed."""
        return self._refresher.unchecked and self.usable and not self.incoming.attempts

    async def catch_up(self) -> None:
        """List the tools again, waiting at most `CATCH_UP_SECONDS` for the answer."""
        await asyncio.wait([detach(self._refresher.refresh())], timeout=CATCH_UP_SECONDS)

    async def start(self) -> None:
        """Wait for the handshake, then list the server's tools for the first time."""
        await self._connection.opened()
        if self._connection.modern and not self._source.fixed:
            await self._refresher.subscribe()
        if failure := await self._refresher.refresh():
            raise failure
        if not self._connection.modern:
            await self.incoming.let_roots_settle()

    async def close(self) -> None:
        """Close the connection, and wait until it has ended."""
        await self._connection.close()

    def invalidate_catalog(self) -> None:
        """Begin listing the tools again, so that the next request waits for the new catalog."""
        if not self._source.fixed:
            self._refresher.invalidate()

    async def prepare(self, listener: Listener) -> None:
        """Get ready for a request: check a server that timed out, refresh a stale catalog, and send new roots.

        The session may turn out to be broken, so check `usable` afterwards.
        """
        if self._timed_out and not self.incoming.attempts:
            await self._check_alive()
        elif self._refresher.stale and not self._source.fixed:
            await asyncio.wait(
                [detach(self._refresher.refresh())], timeout=min(self._source.timeout, HEALTH_CHECK_SECONDS)
            )
        roots = self._source.roots_for(listener)
        if self.usable and roots is not None and roots != self.incoming.roots:
            with suppress(RequestFailed):
                change = partial(self.incoming.change_roots, self._client, roots, modern=self._connection.modern)
                await self._connection.request(lambda _: change(), HEALTH_CHECK_SECONDS)

    async def _check_alive(self) -> None:
        """After a timeout, find out whether the whole server hangs or only that call did."""
        self._timed_out = False
        try:
            await self._connection.request(
                lambda _: self._client.list_tools(), min(self._source.timeout, HEALTH_CHECK_SECONDS)
            )
        except Timeout:
            self._transport.mark_broken()
        except RequestFailed:
            return

    async def call(self, name: str, arguments: Json, listener: Listener, *, read_only: bool) -> ToolResult:
        """Call a tool once, and list the tools again if the call may have changed them."""

        async def send(attempt: Attempt) -> types.CallToolResult:
            # The SDK's client takes it from here, and writes to the transport: `StdioTransport.send`, for stdio.
            meta = await self._log_meta() if listener.log else None
            return await self._client.call_tool(name, arguments, progress_callback=attempt.progress, meta=meta)

        self._call_count += 1
        self.called = True
        try:
            wire = to_wire(await self._connection.request(send, self._source.timeout, listener))
        except RequestFailed as failure:
            if isinstance(failure, Timeout) and not self._source.fixed:
                self._timed_out = True
            if failure.outcome == "unsent" or failure.transient:
                self._call_count -= 1  # Not counted towards `holds_state`.
            self._refresher.expire()
            if failure.outcome == "answered":
                await self._after_call(name, wrote=not read_only, failed=True)
            raise
        meta = {key: value for key, value in wire.get("_meta", {}).items() if key != types.SERVER_INFO_META_KEY}
        result = ToolResult.from_wire(wire | {"_meta": meta or None})
        await self._after_call(name, wrote=not read_only, failed=result.is_error)
        return result

    async def _after_call(self, name: str, *, wrote: bool, failed: bool) -> None:
        if not self._source.fixed:
            await self._refresher.after_call(name, wrote=wrote, failed=failed)

    async def _log_meta(self) -> Any:
        """Ask the server for its log messages, and return the `_meta` that the request needs for that."""
        if self._connection.modern:
            return {types.LOG_LEVEL_META_KEY: "debug"}
        await self.incoming.ask_for_logs(self._client)
        return None

    async def list_all(self, field: str) -> list[Json]:
        """Return the items of every page of a list. `field` is one of the keys of `LISTS`."""
        fetch, key = LISTS[field]

        async def read() -> list[Json]:
            try:
                return await read_pages(self._transport.name, partial(fetch, self._client), field, key)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    return []
                raise

        if getattr(self._client.server_capabilities, LIST_KINDS[field]) is None:
            return []
        return await self._connection.request(lambda _: read(), self._source.timeout)

    async def read_resource(self, uri: str, listener: Listener) -> Json:
        """Return the result of `resources/read`."""
        return await self._request(lambda: self._client.read_resource(uri), listener)

    async def get_prompt(self, name: str, arguments: dict[str, str] | None, listener: Listener) -> Json:
        """Return a prompt's `description` and `messages`."""
        prompt = await self._request(lambda: self._client.get_prompt(name, arguments), listener)
        return {key: prompt[key] for key in ("description", "messages") if key in prompt}

    async def complete(self, ref: Json, argument: dict[str, str], context: dict[str, str] | None) -> Json:
        """Return the result of `completion/complete`, which is empty if the server offers no completions."""
        if self._client.server_capabilities.completions is None:
            return {"completion": {"values": []}}
        kind = types.PromptReference if ref.get("type") == "ref/prompt" else types.ResourceTemplateReference
        return await self._request(lambda: self._client.complete(kind.model_validate(ref), argument, context))

    async def watch(self, uri: str) -> None:
        """Subscribe to a resource. Its changes are reported to `incoming.on_resource_updated`."""
        if uri in self._watches:
            return
        if not self._connection.modern:
            await self._send(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)))
            self._watches[uri] = None
            return

        async def listen() -> None:
            with suppress(Exception):  # The stream ends with its connection.
                async with self._client.listen(resource_subscriptions=[uri]) as notices:
                    listening.set_result(None)
                    async for _ in notices:
                        pass  # `Incoming` receives each notification too, and handles it.

        listening: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        task = self._connection.attach(listen())
        await asyncio.wait([listening, task], timeout=self._source.timeout, return_when=asyncio.FIRST_COMPLETED)
        if not listening.done():
            task.cancel()
            raise RequestFailed(self._transport.name, f"does not report changes of {uri}.", "answered")
        self._watches[uri] = task

    async def unwatch(self, uri: str) -> None:
        """End the subscription to a resource, if there is one."""
        if uri not in self._watches:
            return
        if task := self._watches.pop(uri):
            task.cancel()
        else:
            await self._send(types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri)))

    async def _send(self, request: types.ClientRequest) -> None:
        # The SDK's own methods for subscribing warn that a newer protocol revision has dropped them.
        await self._request(lambda: self._client.session.send_request(request, types.EmptyResult))

    async def _request(self, send: Callable[[], Awaitable[types.Result]], listener: Listener = NO_LISTENER) -> Json:
        return to_wire(await self._connection.request(lambda _: send(), self._source.timeout, listener))
