"""Reading a server's paged lists, and deciding when to list its tools again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header

from pegboard.redaction.secrets import get_logger, redact, redact_json, redact_keeping_names
from pegboard.servers.catalog import Catalog, split_callable
from pegboard.servers.connection import Connection
from pegboard.servers.incoming import to_wire
from pegboard.servers.loop import detach
from pegboard.servers.request import RequestFailed
from pegboard.servers.result_repair import LISTING, mirrors_headers

log = get_logger(__name__)

MAX_ITEMS = 10_000
MAX_PAGES_WITH_NOTHING_NEW = 20
SUBSCRIBE_SECONDS = 0.25
# A listing is trusted for this many times as long as it took, so that checking costs little on any server.
TRUST_RATIO, MIN_TRUST_SECONDS, MAX_TRUST_SECONDS = 100, 0.2, 60


async def read_pages(server: str, fetch: Callable[..., Awaitable[Any]], field: str, key: str) -> list[Any]:
    """Return each item of a paged list once, even if the pages overlap, repeat in a cycle or never end.

    `field` is where a page keeps its items, and `key` is what identifies an item.
    """
    items: dict[str, Any] = {}
    cursor, seen_cursors, pages_with_nothing_new = None, set(), 0
    while True:
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if cursor == "" and type(error) is MCPError:  # To some servers an empty cursor means the end.
                break
            raise
        before = len(items)
        # `result_repair` moves a page of tools into `_meta`, where the SDK does not validate it.
        listed = page.meta[LISTING] if LISTING in (page.meta or ()) else to_wire(page)[field]
        for item in listed:
            items.setdefault(repr(item.get(key) if isinstance(item, dict) else None), item)
        if len(items) > MAX_ITEMS:
            raise RequestFailed(server, f"lists more than {MAX_ITEMS:,} {field}, which is the limit for one server.")
        cursor = page.next_cursor
        pages_with_nothing_new = 0 if len(items) > before else pages_with_nothing_new + 1
        is_cycle = pages_with_nothing_new > 0 and cursor in seen_cursors
        if cursor is None or is_cycle or pages_with_nothing_new > MAX_PAGES_WITH_NOTHING_NEW:
            break
        seen_cursors.add(cursor)
    return list(items.values())


class CatalogRefresher:
    """Keeps one connection's catalog current, whether or not its server announces changes."""

    def __init__(self, connection: Connection, timeout: float, publish: Callable[[Catalog], None]) -> None:
        self._connection, self._timeout, self._publish = connection, timeout, publish
        self._listed: list[Any] | None = None
        self._fresh_until = 0.0
        self.unchecked = False
        """Whether a call has been answered since the last listing began."""
        self._invalidations = 0
        self._task: asyncio.Task[RequestFailed | None] | None = None
        # Tools whose writes were seen to leave the list unchanged, and those that the next listing will tell about.
        self._known_to_keep_tools: set[str] = set()
        self._writes_to_check: set[str] = set()
        self._change_announced = False
        """Whether the server has announced a change that no listing has picked up yet."""
        connection.incoming.on_tools_changed = self._on_tools_changed

    @property
    def stale(self) -> bool:
        """Whether the next request should wait for the tools to be listed again."""
        if self._change_announced or self._task is not None:
            return True
        # A busy server may be slow to list, so age alone does not hold up a call while others are under way.
        return time.monotonic() > self._fresh_until and not self._connection.incoming.attempts

    def _on_tools_changed(self) -> None:
        self._change_announced = True
        self.invalidate()

    def invalidate(self) -> None:
        """List the tools again in the background. If a listing is under way, another follows it."""
        self._invalidations += 1
        self._task = self._task or detach(self._relist())

    async def refresh(self) -> RequestFailed | None:
        """List the tools, or join the listing that is under way. A failure is returned, not raised."""
        self._task = self._task or detach(self._relist())
        return await asyncio.shield(self._task)

    def expire(self) -> None:
        """Mark the catalog as stale, without listing the tools yet."""
        self._fresh_until = 0

    async def after_call(self, tool: str, *, wrote: bool, failed: bool) -> None:
        """List the tools again if a call that was just answered may have changed them.

        An error may mean that the tool is gone. A write may add or remove tools, so each writing tool is checked until
        one of its calls leaves the list unchanged.
        """
        self.unchecked = True
        if wrote and tool not in self._known_to_keep_tools:
            self._writes_to_check.add(tool)
            self.invalidate()
        elif failed:
            self.invalidate()
        if self._task:
            await asyncio.wait([self._task], timeout=0.25)

    async def subscribe(self) -> None:
        """Ask for change notifications, which from revision 2026-07-28 are sent only on request.

        Call this before the first listing. Subscribing afterwards costs a second listing.
        """
        subscribed = asyncio.get_running_loop().create_future()
        listening = self._connection.attach(self._listen(subscribed))
        await asyncio.wait([subscribed, listening], timeout=SUBSCRIBE_SECONDS, return_when=asyncio.FIRST_COMPLETED)

    async def _listen(self, subscribed: asyncio.Future[None]) -> None:
        client = self._connection.client
        offered = to_wire(client.server_capabilities)
        tools, prompts, resources = (
            bool(offered.get(kind, {}).get("listChanged")) for kind in ("tools", "prompts", "resources")
        )
        if not (tools or prompts or resources):
            return
        try:
            while self._connection.usable:
                with suppress(SubscriptionLost):
                    async with client.listen(
                        tools_list_changed=tools, prompts_list_changed=prompts, resources_list_changed=resources
                    ) as notices:
                        if self._task or self._listed is not None:
                            self.invalidate()  # A change made before this subscription began was not announced.
                        if not subscribed.done():
                            subscribed.set_result(None)
                        async for _ in notices:
                            pass  # `Incoming` receives each notification too, and handles it.
                self.expire()
                await asyncio.sleep(5)
        except Exception as error:
            log.debug("%s sends no notices: %s", self._connection.transport.name, error)

    async def _relist(self) -> RequestFailed | None:
        began, invalidations = time.monotonic(), self._invalidations
        writes_to_check, self._writes_to_check, self.unchecked = self._writes_to_check, set(), False
        try:
            listed = await self._connection.request(lambda _: self._read(), self._timeout)
        except RequestFailed as failure:
            return failure
        finally:
            self._task = None
            took = time.monotonic() - began
            self._fresh_until = began + took + min(max(took * TRUST_RATIO, MIN_TRUST_SECONDS), MAX_TRUST_SECONDS)
        invalidated_meanwhile = invalidations != self._invalidations
        if not invalidated_meanwhile:
            self._change_announced = False
        if listed == self._listed:
            self._known_to_keep_tools |= writes_to_check
        else:
            self._listed = listed
            self._publish(self._catalog(listed))
        if invalidated_meanwhile:
            # List again after a pause, so that a server which announces changes constantly is not listed constantly.
            self.expire()
            asyncio.get_running_loop().call_later(took * 2, self._recheck)
        return None

    def _recheck(self) -> None:
        if self._connection.usable and not self._fresh_until:
            self._task = self._task or detach(self._relist())

    async def _read(self) -> list[Any]:
        client = self._connection.client
        try:
            return await read_pages(self._connection.transport.name, client.list_tools, "tools", "name")
        except MCPError as error:
            # Every server is asked, since some have tools without declaring the capability. Others refuse.
            if type(error) is MCPError and client.server_capabilities.tools is None:
                return []
            raise

    def _catalog(self, listed: list[Any]) -> Catalog:
        client = self._connection.client
        user = self._connection.incoming.user
        tools, left_out = split_callable(listed)
        tools, left_out = redact_keeping_names(tools, user), {name: redact(why, user) for name, why in left_out.items()}
        for tool in filter(mirrors_headers, tools) if self._connection.modern else ():
            if reason := find_invalid_x_mcp_header(tool["inputSchema"]):
                left_out[tool["name"]] = f"Its x-mcp-header is invalid: {reason}."
        return Catalog(
            [tool for tool in tools if tool["name"] not in left_out],
            redact_json(client.instructions, user),
            client.protocol_version,
            redact_keeping_names(to_wire(client.server_capabilities), user),
            left_out,
        )
