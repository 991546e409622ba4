"""All that can be asked of a connected server. This is the door to the SDK: it is imported at the first start."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPError

from pegboard.servers.catalog import Catalog
from pegboard.servers.connection import Connection
from pegboard.servers.incoming import Incoming, to_wire
from pegboard.servers.loop import detach
from pegboard.servers.refresh import Lister, read_pages
from pegboard.servers.request import NO_ONE, Attempt, Listener, RequestFailed, Timeout
from pegboard.servers.source import Source
from pegboard.servers.transport import ServerTransport
from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json

PULSE_SECONDS = 10
CATCH_UP_SECONDS = 1
LISTS = {
    "resources": (Client.list_resources, "resources", "uri"),
    "resourceTemplates": (Client.list_resource_templates, "resources", "uriTemplate"),
    "prompts": (Client.list_prompts, "prompts", "name"),
}


class Session(Connection):
    """Requests in wire form, over a connection whose catalog is kept current."""

    def __init__(
        self,
        source: Source,
        link: ServerTransport,
        roots: Sequence[str],
        publish: Callable[[Catalog], None],
        on_end: Callable[[Any], None],
    ) -> None:
        inbox = Incoming(source.name, roots, shared=source.shared, user=source.user)
        super().__init__(link, inbox, on_end, probe_seconds=source.startup_timeout / 3)
        self._source = source
        self._lister = Lister(self, max(source.startup_timeout, source.timeout), publish)
        self._watches: dict[str, asyncio.Task[None] | None] = {}
        self._silent = False
        self._calls = 0

    @property
    def holds_state(self) -> bool:
        """Whether a tool has run on a server that may remember it."""
        return self._calls > 0 and self.link.stateful

    @property
    def unchecked(self) -> bool:
        return self._lister.unchecked and self.usable and not self.inbox.attempts

    async def catch_up(self) -> None:
        await asyncio.wait([detach(self._lister.refresh())], timeout=CATCH_UP_SECONDS)

    async def start(self) -> None:
        await self.opened()
        if self.modern and not self._source.fixed:
            await self._lister.subscribe()
        if failure := await self._lister.refresh():
            raise failure
        if not self.modern:
            await self.inbox.let_roots_settle()

    def distrust_catalog(self) -> None:
        if not self._source.fixed:
            self._lister.doubt()

    async def prepare(self, listener: Listener) -> None:
        """Bring what the server and we know of each other up to date. The connection may turn out to be unusable."""
        if self._silent and not self.inbox.attempts:
            await self._feel_pulse()
        elif self._lister.stale and not self._source.fixed:
            await asyncio.wait([detach(self._lister.refresh())], timeout=min(self._source.timeout, PULSE_SECONDS))
        if self.usable and (roots := self._source.roots_for(listener)) not in (None, self.inbox.roots):
            with suppress(RequestFailed):
                change = partial(self.inbox.change_roots, self.client, roots or (), modern=self.modern)
                await self.request(lambda _: change(), PULSE_SECONDS)

    async def _feel_pulse(self) -> None:
        """After a timeout: only that call hung, or the whole server did."""
        self._silent = False
        try:
            await self.request(lambda _: self.client.list_tools(), min(self._source.timeout, PULSE_SECONDS))
        except Timeout:
            self.link.break_off()
        except RequestFailed:
            return

    async def call(self, name: str, arguments: Json, listener: Listener, *, read_only: bool) -> ToolResult:
        async def send(attempt: Attempt) -> types.CallToolResult:
            meta = await self._log_meta() if listener.log else None
            return await self.client.call_tool(name, arguments, progress_callback=attempt.progress, meta=meta)

        self._calls += 1
        try:
            wire = to_wire(await self.request(send, self._source.timeout, listener))
        except RequestFailed as failure:
            self._silent |= isinstance(failure, Timeout) and not self._source.fixed
            self._calls -= failure.outcome == "unsent" or failure.passing
            self._lister.expire()
            if failure.outcome == "answered":
                await self._after_call(name, wrote=not read_only, failed=True)
            raise
        meta = {key: value for key, value in wire.get("_meta", {}).items() if key != types.SERVER_INFO_META_KEY}
        result = ToolResult.from_wire(wire | {"_meta": meta or None})
        await self._after_call(name, wrote=not read_only, failed=result.is_error)
        return result

    async def _after_call(self, name: str, *, wrote: bool, failed: bool) -> None:
        if not self._source.fixed:
            await self._lister.after_call(name, wrote=wrote, failed=failed)

    async def _log_meta(self) -> Any:
        if self.modern:
            return {types.LOG_LEVEL_META_KEY: "debug"}
        await self.inbox.ask_for_logs(self.client)
        return None

    async def list_all(self, field: str) -> list[Json]:
        fetch, capability, key = LISTS[field]

        async def read() -> list[Json]:
            try:
                return await read_pages(self.link.name, partial(fetch, self.client), field, key)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND:
                    return []
                raise

        if getattr(self.client.server_capabilities, capability) is None:
            return []
        return await self.request(lambda _: read(), self._source.timeout)

    async def read_resource(self, uri: str, listener: Listener) -> Json:
        return await self._ask(lambda: self.client.read_resource(uri), listener)

    async def get_prompt(self, name: str, arguments: dict[str, str] | None, listener: Listener) -> Json:
        prompt = await self._ask(lambda: self.client.get_prompt(name, arguments), listener)
        return {key: prompt[key] for key in ("description", "messages") if key in prompt}

    async def complete(self, ref: Json, argument: dict[str, str], context: dict[str, str] | None) -> Json:
        if self.client.server_capabilities.completions is None:
            return {"completion": {"values": []}}
        kind = types.PromptReference if ref.get("type") == "ref/prompt" else types.ResourceTemplateReference
        return await self._ask(lambda: self.client.complete(kind.model_validate(ref), argument, context))

    async def watch(self, uri: str) -> None:
        """Have the server report changes of a resource to the inbox."""
        if uri in self._watches:
            return
        if not self.modern:
            await self._send(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)))
            self._watches[uri] = None
            return

        async def listen() -> None:
            with suppress(Exception):  # The stream ends with its connection.
                async with self.client.listen(resource_subscriptions=[uri]) as notices:
                    begun.set_result(None)
                    async for _ in notices:
                        pass  # The inbox gets each one too.

        begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        task = self.attach(listen())
        await asyncio.wait([begun, task], timeout=self._source.timeout, return_when=asyncio.FIRST_COMPLETED)
        if not begun.done():
            task.cancel()
            raise RequestFailed(self.link.name, f"does not report changes of {uri}.", "answered")
        self._watches[uri] = task

    async def unwatch(self, uri: str) -> None:
        if uri not in self._watches:
            return
        if task := self._watches.pop(uri):
            task.cancel()
        else:
            await self._send(types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri)))

    async def _send(self, request: types.ClientRequest) -> None:
        # The client's own methods for these warn that a newer revision has dropped them.
        await self._ask(lambda: self.client.session.send_request(request, types.EmptyResult))

    async def _ask(self, send: Callable[[], Awaitable[types.Result]], listener: Listener = NO_ONE) -> Json:
        return to_wire(await self.request(lambda _: send(), self._source.timeout, listener))
