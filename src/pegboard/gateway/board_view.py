"""The gateway's view of its board: starting the servers, and keeping the tool list current."""

import asyncio
import time
from collections.abc import Callable

from pegboard.board import Board, HostToolset
from pegboard.gateway import cycles
from pegboard.gateway.options import Options
from pegboard.gateway.tool_list import ToolList
from pegboard.redaction.secrets import get_logger
from pegboard.servers.loop import detach

log = get_logger(__name__)

# How long a handshake and a list request wait for slow servers. Some hosts give up on a handshake after 10 s.
HANDSHAKE_SECONDS = 5
LISTING_SECONDS = 20


class BoardView:
    """The board's toolset and servers, and the tool list that hosts are shown of them.

    Build it on the board's loop. That starts, in the background, the servers that have no stored catalog.
    """

    def __init__(self, board: Board, options: Options) -> None:
        self._options = options
        self.use(board)
        self.on_change: Callable[[], None] = lambda: None
        """Called on the board's loop whenever the servers or their tools may have changed."""
        self._board_id = cycles.board_id(self.directory.entries)
        self._tool_list: ToolList | None = None
        self._listed_version: object = None
        self._started_at = time.monotonic()
        self._first_listing = detach(_list_servers(board))
        self._retry: asyncio.Task[None] | None = None

    def use(self, board: Board) -> None:
        """Show this board from now on."""
        self.toolset = HostToolset(board, all_tools=self._options.all_tools, reads_only=self._options.reads_only)
        self.directory = self.toolset.directory

    @property
    def tool_list(self) -> ToolList:
        """What hosts are shown now. This is the same object until the board changes."""
        if self._tool_list is None or self._listed_version is not self.directory.version:
            self._drop_cycles()
            self._listed_version = self.directory.version
            self._tool_list = ToolList(self.toolset, prefix=self._options.prefix)
        return self._tool_list

    def board_ids(self) -> list[str]:
        """Return the ids of this board and of those behind it, by which other gateways detect a cycle."""
        self._drop_cycles()
        if not self.directory.entries:
            return []  # All boards without servers have the same id, and none of them can be part of a cycle.
        behind = {board for catalog in self.directory.catalogs.values() for board in cycles.boards_behind(catalog)}
        return [self._board_id, *sorted(behind)]

    async def wait_for_servers(self, seconds: float) -> None:
        """Wait for the servers' first listing, but no longer than `seconds` after the gateway started.

        Hosts learn of a slower server's tools from a notification. Once the first listing is over, this does not
        wait: it tries any failed servers again in the background.
        """
        if not self._first_listing.done():
            remaining = max(self._started_at + seconds - time.monotonic(), 0)
            await asyncio.wait([self._first_listing], timeout=remaining)
        elif self._retry is None or self._retry.done():
            self._retry = detach(self.toolset.list_missing_servers())

    def _drop_cycles(self) -> None:
        for name, catalog in self.directory.catalogs.items():
            if self._board_id in cycles.boards_behind(catalog):
                detach(self.directory.server(name).close())
                cycles.leave_out(self.directory, name)


async def _list_servers(board: Board) -> None:
    await board.alist_tools()
    for status in board.status().values():
        if status.error:
            log.warning("%s", status.error)
