"""Notifying hosts that a list or a resource has changed."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress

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
from pegboard.servers.subscriptions import covers
from pegboard.tools import Json

LIST_CHANGED: dict[str, ServerEvent] = {"resources": ResourcesListChanged(), "prompts": PromptsListChanged()}


class Notifications:
    """Publishes changes to every host, and subscribes to servers' resources on the hosts' behalf.

    A modern host opens a stream with `subscriptions/listen`. A legacy host is notified on its session.
    """

    def __init__(self, view: BoardView, resources: Resources) -> None:
        self._view, self._resources = view, resources
        self._bus = InMemorySubscriptionBus()
        self.streams = ListenHandler(self._bus)
        self._watched: dict[str, Server] = {}
        self._watcher_counts = Counter[str]()
        self._watch_lock = asyncio.Lock()
        self._tool_list = view.tool_list
        self._offering = self._servers_by_list()
        self._configured = view.directory.configured
        self._watch_lists()

    def on_list_changed(self, kind: str) -> None:
        """Notify hosts that a server's "resources" or "prompts" have changed."""
        self._publish(LIST_CHANGED[kind])

    def publish_all(self) -> None:
        """Notify hosts that the user's access has changed. Whether that changed their prompts is not known here."""
        self.publish_changes()
        for event in LIST_CHANGED.values():
            self._publish(event)

    def adopt_session(self, ctx: Context) -> None:
        """Take over a legacy session from the service that it began with, as when its user's variables have changed."""
        session: _LegacySession | None = connection_of(ctx).state.get("notifications")
        if session is None or session.owner is self:
            return
        uris = session.leave()
        self._join(session)
        for event in (ToolsListChanged(), *LIST_CHANGED.values()):
            session.enqueue(event)

        async def subscribe_again() -> None:
            for uri in uris:
                with suppress(MCPError):
                    await self._subscribe(session, uri)

        detach(subscribe_again())

    async def open_session(self, ctx: Context, _: object) -> None:
        """Handle `notifications/initialized`, by starting to notify this legacy host."""
        self._session(ctx)

    async def listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        """Handle `subscriptions/listen`, until the stream ends. Resources that cannot be watched are left out."""
        async with AsyncExitStack() as stack:
            accepted = []
            for uri in params.notifications.resource_subscriptions or ():
                with suppress(MCPError):
                    await self._watch(uri)
                    stack.callback(self._unwatch, uri)
                    accepted.append(uri)
            params.notifications.resource_subscriptions = accepted
            return await self.streams(ctx, params)
        raise AssertionError("Unreachable: the exit stack suppresses no exception.")

    async def subscribe(self, ctx: Context, params: types.SubscribeRequestParams) -> Json:
        """Handle a legacy host's `resources/subscribe`."""
        await self._subscribe(self._session(ctx), params.uri)
        return {}

    async def unsubscribe(self, ctx: Context, params: types.UnsubscribeRequestParams) -> Json:
        """Handle a legacy host's `resources/unsubscribe`."""
        session = self._session(ctx)
        if params.uri in session.uris:
            session.uris.remove(params.uri)
            self._unwatch(params.uri)
        return {}

    def _session(self, ctx: Context) -> "_LegacySession":
        connection = connection_of(ctx)
        if "notifications" not in connection.state:
            new = connection.state["notifications"] = _LegacySession(connection)
            self._join(new)
            connection.exit_stack.callback(new.leave)
        session: _LegacySession = connection.state["notifications"]
        return session

    def _join(self, session: "_LegacySession") -> None:
        session.owner = self
        session.on_leave.callback(self._bus.subscribe(session.enqueue))
        session.on_leave.callback(lambda: self._unwatch(*session.uris))

    async def _subscribe(self, session: "_LegacySession", uri: str) -> None:
        await self._watch(uri)
        if uri in session.uris or session.owner is not self:  # It was watching already, or has left meanwhile.
            self._unwatch(uri)
        else:
            session.uris.add(uri)

    def publish_changes(self) -> None:
        """Notify hosts of each list that differs from the last time that the board changed."""
        view = self._view
        if view.user is None:
            view.list_new_servers()
        # A user's own servers are started only if their host asks, or an edit would start one for everybody at once.
        may_have_more = self._configured is not view.directory.configured and view.has_servers_to_list
        self._configured = view.directory.configured
        old_tools, self._tool_list = self._tool_list, view.tool_list
        if not view.is_warming_up and (may_have_more or self._tool_list.differs_from(old_tools)):
            self._publish(ToolsListChanged())
        old_offering, self._offering = self._offering, self._servers_by_list()
        if old_offering != self._offering:
            self._resources.forget_prompts()
            self._watch_lists()
            detach(self._move_subscriptions())
        for kind, event in LIST_CHANGED.items():
            if not view.is_warming_up and old_offering[kind] != self._offering[kind]:
                self._publish(event)

    def _servers_by_list(self) -> dict[str, list[Server]]:
        directory = self._view.directory
        servers = directory.servers()
        return {kind: [servers[name] for name in directory.offering(kind) if name in servers] for kind in LIST_CHANGED}

    def _watch_lists(self) -> None:
        for servers in self._offering.values():
            for server in servers:
                server.list_watchers.add(self)

    async def _move_subscriptions(self) -> None:
        """Subscribe again at each server that has taken the place of one with subscriptions."""
        async with self._watch_lock:
            for uri, old in self._watched.items():
                if old.retired and (new := self._view.directory.servers().get(old.name)):
                    with suppress(ServerError):
                        await new.subscribe(uri, self._on_resource_updated)
                        self._watched[uri] = new
                        self._on_resource_updated(uri)

    def _publish(self, event: ServerEvent) -> None:
        detach(self._bus.publish(event))

    def _on_resource_updated(self, uri: str) -> None:
        # The user may have lost access to the server since they subscribed.
        owners = [server.name for watched, server in self._watched.items() if covers(watched, uri)]
        if any(map(self._view.directory.may_read_resources, owners)):
            self._publish(ResourceUpdated(uri))

    async def _watch(self, uri: str) -> None:
        """Count one more watcher of a resource. Only the first one subscribes at the server."""
        server = self._view.directory.server(await self._resources.owner(uri))
        async with self._watch_lock:
            if uri not in self._watched:
                try:
                    await server.subscribe(uri, self._on_resource_updated)
                except ServerError as error:
                    raise MCPError(types.INTERNAL_ERROR, str(error)) from None
                self._watched[uri] = server
            self._watcher_counts[uri] += 1

    def _unwatch(self, *uris: str) -> None:
        """Count one watcher fewer of each resource, in the background. The last one unsubscribes at the server."""

        async def unwatch(uri: str) -> None:
            async with self._watch_lock:
                self._watcher_counts -= Counter([uri])
                if uri not in self._watcher_counts:
                    await self._watched.pop(uri).unsubscribe(uri, self._on_resource_updated)

        for uri in uris:
            detach(unwatch(uri))


class _LegacySession:
    """Sends notifications to one legacy host, from a task of its own so that a slow host delays no other.

    Equal notifications are merged while they wait, which bounds the memory that a slow host can take.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.owner: Notifications | None = None
        self.on_leave = ExitStack()
        self.uris: set[str] = set()
        self._pending: set[ServerEvent] = set()
        self._sender: asyncio.Task[None] | None = None

    def leave(self) -> set[str]:
        """Stop hearing from the owner, and return the URIs that were subscribed to."""
        self.on_leave.close()
        uris, self.uris, self.owner = self.uris, set(), None
        return uris

    def enqueue(self, event: ServerEvent) -> None:
        if isinstance(event, ResourceUpdated) and not any(covers(uri, event.uri) for uri in self.uris):
            return
        self._pending.add(event)
        if self._sender is None or self._sender.done():
            self._sender = detach(self._send())

    async def _send(self) -> None:
        while self._pending:
            notification = to_wire(event_to_notification(self._pending.pop(), {}))
            await self._connection.notify(notification["method"], notification["params"])
