"""Telling hosts that a list or a resource has changed."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, suppress

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
    event_to_notification,
)

from pegboard.errors import ServerError
from pegboard.gateway.board_view import BoardView
from pegboard.gateway.hosts import Context, connection_of
from pegboard.gateway.resources import Resources
from pegboard.servers import Server
from pegboard.servers.incoming import to_wire
from pegboard.servers.loop import detach
from pegboard.servers.server import covers
from pegboard.tools import Json

LISTS: dict[str, ServerEvent] = {"resources": ResourcesListChanged(), "prompts": PromptsListChanged()}


class Notifications:
    """A host of 2026-07-28 listens on a stream of its own. An older one is told on its session."""

    def __init__(self, front: BoardView, shelves: Resources) -> None:
        self._front, self._shelves = front, shelves
        self._bus = InMemorySubscriptionBus()
        self.streams = ListenHandler(self._bus)
        self._watched: dict[str, Server] = {}
        self._watchers = Counter[str]()
        self._watching = asyncio.Lock()
        self._shown = front.menu
        front.on_change = self._compare
        for server in front.catalog.servers().values():
            server.on_list_changed = lambda kind: self._publish(LISTS[kind])

    async def greet(self, ctx: Context, _: object) -> None:
        self._session(ctx)

    async def listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        async with AsyncExitStack() as stack:
            honoured = []
            for uri in params.notifications.resource_subscriptions or ():
                with suppress(MCPError):
                    await self._watch(uri)
                    stack.callback(self._release, uri)
                    honoured.append(uri)
            params.notifications.resource_subscriptions = honoured
            return await self.streams(ctx, params)
        raise AssertionError("The stack swallows nothing.")

    async def subscribe(self, ctx: Context, params: types.SubscribeRequestParams) -> Json:
        session = self._session(ctx)
        await self._watch(params.uri)
        if params.uri in session.uris:
            self._release(params.uri)
        session.uris.add(params.uri)
        return {}

    async def unsubscribe(self, ctx: Context, params: types.UnsubscribeRequestParams) -> Json:
        if params.uri in (session := self._session(ctx)).uris:
            session.uris.remove(params.uri)
            self._release(params.uri)
        return {}

    def _session(self, ctx: Context) -> "_Session":
        connection = connection_of(ctx)
        if "notices" not in connection.state:
            new = connection.state["notices"] = _Session(connection)
            connection.exit_stack.callback(self._bus.subscribe(new.hear))
            connection.exit_stack.callback(lambda: self._release(*new.uris))
        session: _Session = connection.state["notices"]
        return session

    def _compare(self) -> None:
        before, self._shown = self._shown, self._front.menu
        if before.definitions != self._shown.definitions:
            self._publish(ToolsListChanged())
        for kind, event in LISTS.items():
            if before.listing.offering(kind) != self._shown.listing.offering(kind):
                self._publish(event)

    def _publish(self, event: ServerEvent) -> None:
        detach(self._bus.publish(event))

    def _updated(self, uri: str) -> None:
        self._publish(ResourceUpdated(uri))

    async def _watch(self, uri: str) -> None:
        """A server is subscribed to once, however many hosts watch."""
        server = self._front.catalog.server(await self._shelves.owner(uri))
        async with self._watching:
            if uri not in self._watched:
                try:
                    await server.subscribe(uri, self._updated)
                except ServerError as error:
                    raise MCPError(types.INTERNAL_ERROR, str(error)) from None
                self._watched[uri] = server
            self._watchers[uri] += 1

    def _release(self, *uris: str) -> None:
        async def release(uri: str) -> None:
            async with self._watching:
                self._watchers -= Counter([uri])
                if uri not in self._watchers:
                    await self._watched.pop(uri).unsubscribe(uri, self._updated)

        for uri in uris:
            detach(release(uri))


class _Session:
    """Notices that repeat are merged while they wait, so a host that reads slowly costs little and delays no other."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.uris: set[str] = set()
        self._waiting: set[ServerEvent] = set()
        self._sender: asyncio.Task[None] | None = None

    def hear(self, event: ServerEvent) -> None:
        if not isinstance(event, ResourceUpdated) or any(covers(uri, event.uri) for uri in self.uris):
            self._waiting.add(event)
            if self._sender is None or self._sender.done():
                self._sender = detach(self._send())

    async def _send(self) -> None:
        while self._waiting:
            notice = to_wire(event_to_notification(self._waiting.pop(), {}))
            await self._connection.notify(notice["method"], notice["params"])
