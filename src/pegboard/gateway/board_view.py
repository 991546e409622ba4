"""The gateway's view of its board: starting the servers, and keeping the tool list current."""

import asyncio
import glob
import time
import weakref

from pegboard.board import Board, HostToolset
from pegboard.config.references import uses_user_variables
from pegboard.gateway import cycles
from pegboard.gateway.hosts import Host
from pegboard.gateway.options import Options
from pegboard.gateway.tool_list import ToolList
from pegboard.redaction.secrets import get_logger
from pegboard.servers import Server
from pegboard.servers.loop import detach
from pegboard.servers.parallel_start import failure_of

log = get_logger(__name__)

LISTING_SECONDS = 20
"""How long after a server's start a list request still waits for it, unless its entry is `required`."""


class BoardView:
    """The board's toolset and servers, and the tool list that hosts are shown of them.

    Build it on the board's loop. That starts, in the background, the servers that have no stored catalog.
    """

    def __init__(self, board: Board, options: Options) -> None:
        self._options = options
        self._tool_lists: dict[bool, ToolList] = {}
        self._listed_version: object = None
        # Every id that the board has had, since a cycle may have been listed before the config last changed.
        self._board_ids: set[str] = set()
        self._met = weakref.WeakSet[Server]()
        self._deadlines: dict[asyncio.Task[None], float] = {}
        self._reported: set[str] = set()
        self._retry: asyncio.Task[None] | None = None
        self.use(board)
        self._unshown: object = self.directory.configured
        self.list_new_servers()

    def use(self, board: Board) -> None:
        """Show this board from now on."""
        self.board, self.user = board, board.user
        self._configured: object = None
        self._show_without([])

    def _show_without(self, servers: list[str]) -> None:
        self._own_cycles = servers
        board = self.board.restrict(deny=[f"{glob.escape(name)}__*" for name in servers]) if servers else self.board
        self.toolset = HostToolset(board, all_tools=self._options.all_tools, reads_only=self._options.reads_only)
        self.directory = self.toolset.directory

    @property
    def tool_list(self) -> ToolList:
        """What hosts are shown now. This is the same object until the board changes."""
        return self._tool_list(to_board=False)

    def tool_list_for(self, host: Host) -> ToolList:
        """Return what this host is shown now. Another board, such as a personal gateway, is shown every tool."""
        return self._tool_list(to_board=host.is_board)

    def board_ids(self) -> list[str]:
        """Return the ids of this board and of those behind it, by which other gateways detect a cycle."""
        self._drop_cycles()
        if not self.directory.entries:
            return []  # All boards without servers have the same id, and none of them can be part of a cycle.
        behind = {board for catalog in self.directory.catalogs.values() for board in cycles.boards_behind(catalog)}
        return [cycles.board_id(self.directory.configured), *sorted(behind)]

    @property
    def is_warming_up(self) -> bool:
        """Whether the first servers are being listed and no host has had a list, so that none needs to be told."""
        return bool(self._deadlines) and self._unshown is self.directory.configured

    @property
    def has_servers_to_list(self) -> bool:
        """Whether there is a server with no catalog that `list_new_servers` has not met."""
        return any(server.catalog is None and server not in self._met for server in self.directory.servers().values())

    def list_new_servers(self) -> None:
        """Begin listing the servers that are new here and have no catalog, not even in another folder."""
        if self._configured is self.directory.configured:
            return
        self._configured = configured = self.directory.configured
        if self._own_cycles:
            self._show_without([])  # Their entries may have been mended.
        self._board_ids.add(cycles.board_id(configured))
        for server in self.directory.servers().values():
            server.borrow_catalog()
            if server.catalog is None and server not in self._met:
                self._met.add(server)
                listing = detach(self._list(server))
                entry = self.directory.entries.get(server.name)
                seconds = entry.startup_timeout_seconds if entry and entry.required else LISTING_SECONDS
                self._deadlines[listing] = time.monotonic() + seconds
                listing.add_done_callback(self._deadlines.pop)

    async def wait_for_servers(self) -> None:
        """Wait for the servers that are being listed for the first time, but for none past its deadline.

        Hosts learn of a slower server's tools from a notification. With nothing to wait for, this tries any failed
        servers again in the background.
        """
        await self.directory.areload()
        self.list_new_servers()
        if not self._deadlines and (self._retry is None or self._retry.done()):
            self._retry = detach(self.toolset.list_missing_servers())
        for listing, deadline in list(self._deadlines.items()):
            await asyncio.wait([listing], timeout=max(deadline - time.monotonic(), 0))
        self._unshown = None
        if self._configured is not self.directory.configured:
            await self.wait_for_servers()

    def _tool_list(self, *, to_board: bool) -> ToolList:
        if self._listed_version is not self.directory.version:
            self._drop_cycles()
            self._listed_version, self._tool_lists = self.directory.version, {}
        if to_board not in self._tool_lists:
            self._tool_lists[to_board] = ToolList(self.toolset, prefix=self._options.prefix, to_board=to_board)
        return self._tool_lists[to_board]

    async def _list(self, server: Server) -> None:
        await failure_of(server.learn_catalog())
        if self._options.many_hosts and self.user is None and server.source.lacks_user_value:
            return  # Nothing is wrong: each user sends their own.
        if (error := server.error) and error not in self._reported:
            self._reported.add(error)
            log.warning("%s", error)

    def _drop_cycles(self) -> None:
        for name, catalog in self.directory.catalogs.items():
            if self._board_ids.isdisjoint(cycles.boards_behind(catalog)):
                continue
            if self.user is not None and (entry := self.directory.entries.get(name)) and uses_user_variables(entry):
                # It may be this user's own value that leads back here, so the others keep the server.
                log.warning("Left out server %r for user %r, for whom it leads back to this gateway.", name, self.user)
                self._show_without([*self._own_cycles, name])
            else:
                cycles.leave_out(self.directory, name)
