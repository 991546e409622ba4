"""Reading a server's lists, and knowing when its tools are worth reading again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header

from pegboard.redaction.secrets import get_logger, redact, redact_json, redact_keeping_names
from pegboard.servers.catalog import Catalog, sort_out
from pegboard.servers.connection import Connection
from pegboard.servers.incoming import to_wire
from pegboard.servers.loop import detach
from pegboard.servers.request import RequestFailed
from pegboard.servers.result_repair import LISTING, mirrors_headers

log = get_logger(__name__)

MAX_ITEMS = 10_000
MAX_BARREN_PAGES = 20
SUBSCRIBE_SECONDS = 0.25
# A listing is trusted for this many times as long as it took, so that checking costs little on any server.
TRUST_RATIO, MIN_TRUST_SECONDS, MAX_TRUST_SECONDS = 100, 0.2, 60


async def read_pages(server: str, fetch: Callable[..., Awaitable[Any]], field: str, key: str) -> list[Any]:
    """Every item once, also where pages overlap, go in a circle or never end."""
    items: dict[str, Any] = {}
    cursor, cursors, barren = None, set(), 0
    while True:
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if cursor == "" and type(error) is MCPError:  # To some servers an empty cursor means the end.
                break
            raise
        before = len(items)
        for item in page.meta[LISTING] if LISTING in (page.meta or ()) else to_wire(page)[field]:
            items.setdefault(repr(item.get(key) if isinstance(item, dict) else None), item)
        if len(items) > MAX_ITEMS:
            raise RequestFailed(server, f"lists more than {MAX_ITEMS:,} {field}, which is the limit for one server.")
        cursor, barren = page.next_cursor, 0 if len(items) > before else barren + 1
        if cursor is None or (barren and cursor in cursors) or barren > MAX_BARREN_PAGES:
            break
        cursors.add(cursor)
    return list(items.values())


class Lister:
    """Keeps one connection's catalog current, whether or not its server announces changes."""

    def __init__(self, connection: Connection, seconds: float, publish: Callable[[Catalog], None]) -> None:
        self._connection, self._seconds, self._publish = connection, seconds, publish
        self._listed: list[Any] | None = None
        self._trusted_until = 0.0
        self.unchecked = False
        """A call has been answered since the last listing began."""
        self._doubts = 0
        self._task: asyncio.Task[RequestFailed | None] | None = None
        self._harmless: set[str] = set()
        self._on_trial: set[str] = set()
        self._announced = False
        """A change was announced, and no listing has succeeded since."""
        connection.inbox.on_tools_changed = self._on_notice

    @property
    def stale(self) -> bool:
        # While calls overlap, a busy server's slow listing would hold up the next call; only a notice is worth that.
        return (
            self._announced
            or self._task is not None
            or (time.monotonic() > self._trusted_until and not self._connection.inbox.attempts)
        )

    def _on_notice(self) -> None:
        self._announced = True
        self.doubt()

    def doubt(self) -> None:
        self._doubts += 1
        self._task = self._task or detach(self._relist())

    async def refresh(self) -> RequestFailed | None:
        self._task = self._task or detach(self._relist())
        return await asyncio.shield(self._task)

    def expire(self) -> None:
        self._trusted_until = 0

    async def after_call(self, tool: str, *, wrote: bool, failed: bool) -> None:
        """An error may mean that a tool is gone; a write may switch tools on, until it is seen not to."""
        self.unchecked = True
        if wrote and tool not in self._harmless:
            self._on_trial.add(tool)
            self.doubt()
        elif failed:
            self.doubt()
        if self._task:
            await asyncio.wait([self._task], timeout=0.25)

    async def subscribe(self) -> None:
        """From 2026-07-28, notices come only to a client that asks for them. Asking before listing saves a listing."""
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
                            self.doubt()  # A change since that listing was announced to no one.
                        if not subscribed.done():
                            subscribed.set_result(None)
                        async for _ in notices:
                            pass  # The inbox gets each one too.
                self.expire()
                await asyncio.sleep(5)
        except Exception as error:
            log.debug("%s sends no notices: %s", self._connection.link.name, error)

    async def _relist(self) -> RequestFailed | None:
        began, doubts = time.monotonic(), self._doubts
        on_trial, self._on_trial, self.unchecked = self._on_trial, set(), False
        try:
            listed = await self._connection.request(lambda _: self._read(), self._seconds)
        except RequestFailed as failure:
            return failure
        finally:
            self._task = None
            took = time.monotonic() - began
            self._trusted_until = began + took + min(max(took * TRUST_RATIO, MIN_TRUST_SECONDS), MAX_TRUST_SECONDS)
        self._announced &= doubts != self._doubts
        if listed == self._listed:
            self._harmless |= on_trial
        else:
            self._listed = listed
            self._publish(self._catalog(listed))
        if doubts != self._doubts:  # News came meanwhile. Pausing keeps a chatty server from taking all our time.
            self.expire()
            asyncio.get_running_loop().call_later(took * 2, self._recheck)
        return None

    def _recheck(self) -> None:
        if self._connection.usable and not self._trusted_until:
            self._task = self._task or detach(self._relist())

    async def _read(self) -> list[Any]:
        client = self._connection.client
        try:
            return await read_pages(self._connection.link.name, client.list_tools, "tools", "name")
        except MCPError as error:
            # Some servers have tools and do not declare them, so all are asked.
            if type(error) is MCPError and client.server_capabilities.tools is None:
                return []
            raise

    def _catalog(self, listed: list[Any]) -> Catalog:
        client = self._connection.client
        user = self._connection.inbox.user
        tools, left_out = sort_out(listed)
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
