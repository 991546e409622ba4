"""The board as the gateway sees it: its current menu, and the servers that are still to be heard from."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from pegboard.board import Board
from pegboard.gateway import cycles
from pegboard.gateway.tool_list import ToolList
from pegboard.redaction.secrets import get_logger
from pegboard.servers.loop import detach

log = get_logger(__name__)

# How long a request waits for slow servers before it is answered without them. Hosts give up from 10 s on.
HANDSHAKE_SECONDS, LISTING_SECONDS = 5, 20


@dataclass(frozen=True, kw_only=True)
class Options:
    all_tools: bool = False
    prefix: bool = True
    reads_only: bool = False
    """Writes are hidden and refused, since anyone may connect."""
    many_hosts: bool = False
    stateless: bool = False
    max_calls: int = 512
    grace_seconds: float = 60


class BoardView:
    """Building one starts the servers that have no stored catalog."""

    def __init__(self, board: Board, options: Options) -> None:
        self.board, self.catalog, self._options = board, board.calls.catalog, options
        self._id = cycles.board_id(self.catalog.sources.entries)
        self.on_change: Callable[[], None] = lambda: None
        self._menu: ToolList | None = None
        self._began = time.monotonic()
        self._first_listing = detach(self._list())
        self._retry: asyncio.Task[None] | None = None
        loop = asyncio.get_running_loop()
        self.catalog.sources.on_change = lambda: loop.call_soon_threadsafe(lambda: self.on_change())

    @property
    def menu(self) -> ToolList:
        if self._menu is None or self._menu.listing is not self.catalog.known:
            for name, catalog in self.catalog.known.catalogs.items():
                if self._id in cycles.boards_behind(catalog):
                    detach(self.catalog.server(name).close())
                    leave_out(self.board, name)
            options = self._options
            offer = self.board.offer_of(self.catalog.known)
            self._menu = ToolList(
                offer, all_tools=options.all_tools, prefix=options.prefix, reads_only=options.reads_only
            )
        return self._menu

    @property
    def boards(self) -> list[str]:
        behind = {board for catalog in self.menu.listing.catalogs.values() for board in cycles.boards_behind(catalog)}
        # Gateways with no servers all have one id, and cannot be in a loop.
        return [self._id, *sorted(behind)] if self.catalog.sources.entries else []

    async def settle(self, seconds: float) -> None:
        """Wait for the first listing, until this long after the start. A slower server's tools come as a change."""
        if not self._first_listing.done():
            await asyncio.wait([self._first_listing], timeout=max(self._began + seconds - time.monotonic(), 0))
        elif self._retry is None or self._retry.done():
            self._retry = detach(self._try_again())

    async def _list(self) -> None:
        await self.board.alist_tools()
        for status in self.board.status().values():
            if status.error:
                log.warning("%s", status.error)

    async def _try_again(self) -> None:
        await self.board.aoffer()


def leave_out(board: Board, server: str) -> None:
    log.warning("Left out server %r, which leads back to this gateway. Remove it from the config.", server)
    board.calls.catalog.sources.drop(server)
