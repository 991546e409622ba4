"""One MCP server, and the requests that a board makes of it."""

import json
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from pegboard.redaction.secrets import redact_keeping_names
from pegboard.servers import loop
from pegboard.servers.catalog import Catalog
from pegboard.servers.connection_limiter import ConnectionLimiter
from pegboard.servers.known_catalog import FirstListing, KnownCatalog
from pegboard.servers.request import NO_LISTENER, Listener, Reply, RequestFailed
from pegboard.servers.source import Source
from pegboard.servers.subscriptions import OnUpdate
from pegboard.servers.supervisor import Supervisor
from pegboard.tools.result import ToolResult, with_note
from pegboard.tools.tool import Json

if TYPE_CHECKING:  # It imports the MCP SDK, which waits until a server is first started.
    from pegboard.servers.session import Session

T = TypeVar("T")

FIRST_PROBED_REVISION = "2026-07-28"
UNKNOWN = "The outcome is unknown: the call may have taken effect. It was not sent again; check before repeating it."


class ListWatcher(Protocol):
    """Someone who shows a server's resources or prompts."""

    def on_list_changed(self, kind: str) -> None:
        """Note that the "resources" or the "prompts" have changed. This runs on the private loop."""


class Server:
    """An MCP server that starts when it is first needed, and restarts after a failure.

    A write that may have reached the server is never sent again. Attributes may be read from any thread, but the
    coroutines must run on the private loop.

    `on_catalog_changed` is called when the server's tools change. `take_quota` is awaited before each tool call,
    with the number of seconds that it may wait.
    """

    supervisor_class = Supervisor

    def __init__(
        self,
        source: Source,
        limiter: ConnectionLimiter,
        on_catalog_changed: Callable[[], None],
        take_quota: Callable[[float], Awaitable[None]] | None = None,
        first_listing: FirstListing | None = None,
    ) -> None:
        self.name, self.source = source.name, source
        self.list_watchers = weakref.WeakSet[ListWatcher]()
        self._known = KnownCatalog(source, first_listing, on_catalog_changed, self.on_list_changed)
        self._take_quota = take_quota
        source.probe = not self.catalog or self.catalog.protocol >= FIRST_PROBED_REVISION
        self.reset(limiter)

    def reset(self, limiter: ConnectionLimiter) -> None:
        """Forget any connection without closing it. After a fork, the connection still belongs to the parent."""
        self.source.process = None
        self._supervisor = self.supervisor_class(self.source, limiter, self._known, self.on_list_changed)
        self._listings = 0
        self.overdue = False
        """Whether a caller has given up waiting for the listing that is under way."""

    # State

    @property
    def catalog(self) -> Catalog | None:
        """What the server last listed, here or in an earlier process, or else one that stands in until it lists."""
        return self._known.catalog

    @property
    def state(self) -> Literal["idle", "ready", "failed"]:
        """The state is "failed" while there is an `error`, "ready" while connected, and otherwise "idle"."""
        session = self._supervisor.session
        return "failed" if self.error else "ready" if session and session.usable else "idle"

    @property
    def error(self) -> str | None:
        """Why the server last failed to start or could not be reached. None once it has recovered."""
        return self._supervisor.error

    @property
    def starting(self) -> bool:
        """Whether a start is under way: this server's, or another user's that it waits for to know its tools."""
        return self._supervisor.starting or self._listings > 0

    @property
    def busy(self) -> int:
        """The number of requests under way, including those that wait for a start or for another write."""
        return self._supervisor.busy

    @property
    def is_open(self) -> bool:
        """Whether it has a connection, or is making or ending one."""
        return self._supervisor.is_open

    @property
    def holds_state(self) -> bool:
        """Whether closing the connection would lose a subscription, or state left by an earlier call."""
        return self._supervisor.holds_state

    @property
    def hung(self) -> bool:
        """Whether the last start timed out."""
        return self._supervisor.hung

    @property
    def retired(self) -> bool:
        """Whether `retire` was called. Look the server up again, for another may have taken its place."""
        return self._supervisor.retired

    @property
    def unchecked(self) -> bool:
        """Whether a call has run since the server's tools were last listed, and so may have changed them."""
        session = self._supervisor.session
        return session is not None and session.unchecked

    @property
    def stderr(self) -> str:
        """The end of what a stdio server last wrote to stderr, with secrets redacted."""
        return self.source.process.stderr if self.source.process else ""

    # Starting and ending

    async def start(self) -> Catalog:
        """Start the server if it is not running, and return its current catalog.

        Raises `ServerError` if it cannot start. During the back-off after a failed start, it raises at once.
        """

        async def current(session: "Session") -> Catalog:
            assert self.catalog is not None
            return self.catalog

        return await self._supervisor.request(current)

    async def learn_catalog(self) -> None:
        """Get a catalog for a server that has none. It is started unless another user's listing will do."""
        self._listings += 1
        try:
            if not await self._known.take_first_listing():
                with self._known.listing():
                    await self.start()
        finally:
            self._listings -= 1
            self.overdue = False

    def borrow_catalog(self) -> None:
        """With no catalog, use the one that the same entry has in another folder, until this server is heard from."""
        self._known.borrow()

    async def refresh(self) -> Catalog:
        """Like `start`, but a server that is already running lists its tools again."""
        if session := self._supervisor.session:
            session.invalidate_catalog()
        return await self.start()

    async def retry(self) -> Catalog:
        """Like `refresh`, but it tries even during the back-off, as a person who has just mended something expects."""
        self._supervisor.end_back_off()
        return await self.refresh()

    async def catch_up(self) -> None:
        """List a running server's tools again, waiting only briefly for the answer."""
        if session := self._supervisor.session:
            await session.catch_up()

    async def close(self) -> None:
        """End the connection, and fail the requests that are under way. A later request starts it again."""
        await self._supervisor.close()

    def close_when_idle(self) -> None:
        """On the private loop, have the connection closed once its requests end, unless another comes first."""
        self._supervisor.close_when_idle()

    def retire(self) -> None:
        """End the server for good, once it has answered what it was sent. Any thread may call this, and does not wait.

        A request that has not been sent yet fails with the outcome "changed".
        """
        self._supervisor.retired = True
        if loop.has_started():
            loop.submit(self._supervisor.wind_down())

    # Tools

    def share_write_lock(self, other: "Server") -> None:
        """Take turns at writing with `other`, since two processes of one server may use the same files."""
        self._supervisor.write_lock = other._supervisor.write_lock

    async def call(
        self,
        definition: Json,
        arguments: Json,
        *,
        read_only: bool,
        listener: Listener = NO_LISTENER,
        before_send: Callable[[], None] | None = None,
    ) -> Reply:
        """Call the tool that `definition` describes. A failure is returned as a reply, not raised.

        If the server no longer lists exactly that definition, nothing is sent and the outcome is "changed", because the
        caller approved the call on the strength of it. `before_send` runs after any wait for another write, a restart
        or the rate limit, and raises to keep the call from being sent.
        """
        name, take_quota = definition["name"], self._take_quota

        async def send(session: "Session") -> ToolResult:
            nonlocal take_quota
            live = self._known.live_tools.get(name)
            if live is not definition and live != definition:  # Identity first, as comparing schemas is slow.
                what = "has changed its" if live else "no longer has the"
                raise RequestFailed(self.name, f"{what} tool {name!r}, so the call was not sent.", "changed")
            if take_quota:
                await take_quota(self.source.timeout)
                take_quota = None  # A retry is the same call, and is not counted again.
            if before_send:
                before_send()
            return await session.call(name, arguments, listener, read_only=read_only)

        try:
            result = await self._supervisor.request(send, listener, read_only=read_only)
        except RequestFailed as failure:
            if failure.outcome == "answered":
                return Reply(self._with_restart_note(ToolResult.error(str(failure))), "answered")
            unknown = failure.outcome == "unknown" and not read_only
            return Reply(ToolResult.error(f"{failure}\n{UNKNOWN}" if unknown else str(failure)), failure.outcome)
        return Reply(self._with_restart_note(result), "answered")

    def _with_restart_note(self, result: ToolResult) -> ToolResult:
        if not self._supervisor.state_lost:
            return result
        self._supervisor.state_lost = False
        note = f"Note: server {self.name!r} was restarted before this call, so any state from earlier calls was lost."
        return with_note(result, note)

    # Resources and prompts

    async def list_resources(self, *, stored: bool = False) -> list[Json]:
        """Return all of the server's resources, in wire form. With `stored`, a stored list spares it a start."""
        return await self._list("resources", stored)

    async def list_resource_templates(self, *, stored: bool = False) -> list[Json]:
        """Like `list_resources`, for the resource templates."""
        return await self._list("resourceTemplates", stored)

    async def list_prompts(self, *, stored: bool = False) -> list[Json]:
        """Like `list_resources`, for the prompts."""
        return await self._list("prompts", stored)

    def on_list_changed(self, kind: str) -> None:
        """Tell the `list_watchers` that the server's "resources" or "prompts" have changed."""
        for watcher in list(self.list_watchers):
            watcher.on_list_changed(kind)

    async def read_resource(self, uri: str, *, listener: Listener = NO_LISTENER) -> list[Json]:
        """Return the `contents` of a resource, in wire form."""
        return list((await self._fetch(lambda session: session.read_resource(uri, listener), listener))["contents"])

    async def get_prompt(self, name: str, arguments: Json | None = None, *, listener: Listener = NO_LISTENER) -> Json:
        """Return a prompt's `description` and `messages`. Arguments that are not text are sent as JSON."""
        texts = arguments and {key: v if isinstance(v, str) else json.dumps(v) for key, v in arguments.items()}
        return await self._fetch(lambda session: session.get_prompt(name, texts, listener), listener)

    async def complete(self, ref: Json, argument: Json, context: Json | None = None) -> Json:
        """Ask for suggested values of an argument, and return the `completion` in wire form.

        `context` holds the arguments that are already filled in.
        """
        return dict((await self._fetch(lambda session: session.complete(ref, argument, context)))["completion"])

    async def subscribe(self, uri: str, on_update: OnUpdate) -> None:
        """Call `on_update(uri)` on the private loop whenever a resource changes, even after a restart."""
        await self._supervisor.request(lambda session: session.watch(uri))
        self._supervisor.subscriptions.add(uri, on_update)

    async def unsubscribe(self, uri: str, on_update: OnUpdate) -> None:
        """Stop calling `on_update` for a resource. The server is told when its last subscriber has gone."""
        if self._supervisor.subscriptions.remove(uri, on_update) and (session := self._supervisor.session):
            with suppress(RequestFailed):
                await session.unwatch(uri)

    async def _list(self, field: str, stored: bool) -> list[Json]:
        if stored and self.state != "ready" and self.catalog and field in self.catalog.lists:
            return self.catalog.lists[field]
        return await self._supervisor.request(lambda session: self._known.fetch(session, field))

    async def _fetch(self, send: Callable[["Session"], Awaitable[T]], listener: Listener = NO_LISTENER) -> T:
        """Make a read-only request, and redact secrets from its result."""
        return redact_keeping_names(await self._supervisor.request(send, listener), self.source.user)
