"""One MCP server: starting it, restarting it after a failure, and deciding when a request may be sent again."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeVar

from pegboard import tracing
from pegboard.errors import PegboardError, ServerError
from pegboard.redaction.secrets import get_logger, redact_keeping_names
from pegboard.servers.catalog import Catalog
from pegboard.servers.connection_limiter import ConnectionLimiter
from pegboard.servers.loop import detach
from pegboard.servers.request import NO_LISTENER, Listener, NeedsAction, Reply, RequestFailed, Unreachable
from pegboard.servers.source import Source
from pegboard.tools.result import ToolResult, with_note
from pegboard.tools.tool import Json

if TYPE_CHECKING:  # It imports the MCP SDK, which waits until a server is first started.
    from pegboard.servers.session import Session

T = TypeVar("T")

log = get_logger(__name__)

MAX_TRIES = 3
FIRST_BACK_OFF_SECONDS = 0.5
FIRST_PROBED_REVISION = "2026-07-28"
UNKNOWN = "The outcome is unknown: the call may have taken effect. It was not sent again; check before repeating it."


class Server:
    """An MCP server that starts when it is first needed, and restarts after a failure.

    A write that may have reached the server is never sent again. Attributes may be read from any thread, but the
    coroutines must run on the private loop.

    `on_catalog_changed` is called when the server's tools change. `take_quota` is awaited before each tool call,
    with the number of seconds that it may wait.
    """

    def __init__(
        self,
        source: Source,
        limiter: ConnectionLimiter,
        on_catalog_changed: Callable[[], None],
        take_quota: Callable[[float], Awaitable[None]] | None = None,
    ) -> None:
        self.name, self.source = source.name, source
        self.catalog = source.cache.read() if source.cache else None
        """What the server last listed, in this process or an earlier one. None if it has never been listed."""
        source.probe = not self.catalog or self.catalog.protocol >= FIRST_PROBED_REVISION
        self.on_list_changed: Callable[[str], None] = lambda kind: None
        """Called on the private loop with "resources" or "prompts", when that list has changed."""
        self._on_catalog_changed = on_catalog_changed
        self._take_quota = take_quota
        self.reset(limiter)

    def reset(self, limiter: ConnectionLimiter) -> None:
        """Forget any connection without closing it. After a fork, the connection still belongs to the parent."""
        self._limiter = limiter
        self.source.process = None
        self.error = self.source.config_error
        """Why the server last failed to start or could not be reached. None once it has recovered."""
        self.overdue = False
        """Whether a caller has given up waiting for the start that is under way."""
        self.hung = False
        """Whether the last start timed out."""
        self.busy = 0
        """The number of requests under way, including those that wait for a start or for another write."""
        self.last_used = time.monotonic()
        self._tools: dict[str, Json] = {}
        self._session: Session | None = None
        # The current session, and earlier ones that have not finished closing.
        self._sessions: set[Session] = set()
        self._starting: asyncio.Task[ServerError | None] | None = None
        self._failed_starts, self._retry_at = 0, 0.0
        # A request compares this with the count when it began, to learn that the server was closed meanwhile.
        self._close_count = 0
        # Whether a session that held state has ended, and no result has told the model so yet.
        self._state_lost = False
        self._write_lock = asyncio.Lock()
        self._watchers: dict[str, list[Callable[[str], None]]] = {}

    @property
    def state(self) -> Literal["idle", "ready", "failed"]:
        """The state is "failed" while there is an `error`, "ready" while connected, and otherwise "idle"."""
        session = self._session
        return "failed" if self.error else "ready" if session and session.usable else "idle"

    @property
    def starting(self) -> bool:
        """Whether a start is under way."""
        return self._starting is not None

    @property
    def unchecked(self) -> bool:
        """Whether a call has run since the server's tools were last listed, and so may have changed them."""
        session = self._session
        return session is not None and session.unchecked

    @property
    def stderr(self) -> str:
        """The end of what a stdio server last wrote to stderr, with secrets redacted."""
        return self.source.process.stderr if self.source.process else ""

    @property
    def holds_state(self) -> bool:
        """Whether closing the connection would lose a subscription, or state left by an earlier call."""
        return bool(self._watchers or (self._session and self._session.holds_state))

    def share_write_lock(self, other: "Server") -> None:
        """Take turns at writing with `other`, since two processes of one server may use the same files."""
        self._write_lock = other._write_lock

    async def start(self) -> Catalog:
        """Start the server if it is not running, and return its current catalog.

        Raises `ServerError` if it cannot start. During the back-off after a failed start, it raises at once.
        """

        async def current(session: "Session") -> Catalog:
            assert self.catalog is not None
            return self.catalog

        return await self._request(current)

    async def refresh(self) -> Catalog:
        """Like `start`, but a server that is already running lists its tools again."""
        if self._session:
            self._session.invalidate_catalog()
        return await self.start()

    async def catch_up(self) -> None:
        """List a running server's tools again, waiting only briefly for the answer."""
        if self._session:
            await self._session.catch_up()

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
            live = self._tools.get(name)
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
            return Reply(self._with_restart_note(await self._request(send, listener, read_only=read_only)), "answered")
        except RequestFailed as failure:
            if failure.outcome == "answered":
                return Reply(self._with_restart_note(ToolResult.error(str(failure))), "answered")
            unknown = failure.outcome == "unknown" and not read_only
            return Reply(ToolResult.error(f"{failure}\n{UNKNOWN}" if unknown else str(failure)), failure.outcome)

    async def list_resources(self) -> list[Json]:
        """Return all of the server's resources, in wire form."""
        return await self._fetch(lambda session: session.list_all("resources"))

    async def list_resource_templates(self) -> list[Json]:
        """Return all of the server's resource templates, in wire form."""
        return await self._fetch(lambda session: session.list_all("resourceTemplates"))

    async def list_prompts(self) -> list[Json]:
        """Return all of the server's prompts, in wire form."""
        return await self._fetch(lambda session: session.list_all("prompts"))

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

    async def subscribe(self, uri: str, on_update: Callable[[str], None]) -> None:
        """Call `on_update(uri)` on the private loop whenever a resource changes, even after a restart."""
        await self._request(lambda session: session.watch(uri))
        self._watchers.setdefault(uri, []).append(on_update)

    async def unsubscribe(self, uri: str, on_update: Callable[[str], None]) -> None:
        """Stop calling `on_update` for a resource. The server is told when its last subscriber has gone."""
        if others := [watcher for watcher in self._watchers.pop(uri, ()) if watcher != on_update]:
            self._watchers[uri] = others
        elif self._session:
            with suppress(RequestFailed):
                await self._session.unwatch(uri)

    async def close(self, *, evicting: bool = False) -> None:
        """End the connection, and fail the requests that are under way. A later request starts it again.

        With `evicting`, the connection is only being closed for being idle: subscriptions are kept, and a request that
        arrives meanwhile goes to a new connection.
        """
        if not evicting:
            self._close_count += 1
            self._watchers.clear()
        self._forget_session()
        if not evicting:
            self._state_lost = False
        sessions, starting, process = list(self._sessions), self._starting, self.source.process
        if starting and not starting.cancelling():
            starting.cancel()
        await asyncio.gather(*filter(None, [starting]), *(each.close() for each in sessions), return_exceptions=True)
        if process:
            await process.stop()

    async def _fetch(self, send: Callable[["Session"], Awaitable[T]], listener: Listener = NO_LISTENER) -> T:
        """Make a read-only request, and redact secrets from its result."""
        return redact_keeping_names(await self._request(send, listener), self.source.user)

    async def _request(
        self, send: Callable[["Session"], Awaitable[T]], listener: Listener = NO_LISTENER, *, read_only: bool = True
    ) -> T:
        """Run `send` on a live session. Writes go one at a time, unless the entry allows them in parallel."""
        close_count = self._close_count
        self.busy += 1
        try:
            if read_only or self.source.parallel:
                return await self._send_with_retries(send, listener, close_count, read_only=read_only)
            async with self._write_lock:
                return await self._send_with_retries(send, listener, close_count, read_only=False)
        finally:
            self.busy -= 1
            self.last_used = time.monotonic()
            self._limiter.on_request_ended()

    async def _send_with_retries(
        self, send: Callable[["Session"], Awaitable[T]], listener: Listener, close_count: int, *, read_only: bool
    ) -> T:
        """Retry after a transient failure, where that is safe.

        A request that never reached the server is safe to retry. One that may have reached it is sent once more if
        it is read-only, and never if it is a write.
        """
        tries_left = MAX_TRIES
        resends_left = 1 if read_only else 0
        while True:
            try:
                if close_count != self._close_count:
                    raise RequestFailed(self.name, "was closed before the call was sent.")
                answer = await send(await self._live_session(listener))
            except RequestFailed as failure:
                if close_count != self._close_count and failure.outcome == "unknown":
                    raise RequestFailed(self.name, "was closed during the call.", "unknown") from None
                tries_left -= 1
                if failure.outcome != "unsent":
                    resends_left -= 1
                may_retry = failure.transient and tries_left > 0 and resends_left >= 0
                if not may_retry:
                    if isinstance(failure, Unreachable):
                        self.error = str(failure)
                    raise
                tracing.note("resend", server=self.name, reason=str(failure))
            else:
                if self._session:
                    self.error = None
                return answer

    def _with_restart_note(self, result: ToolResult) -> ToolResult:
        if not self._state_lost:
            return result
        self._state_lost = False
        note = f"Note: server {self.name!r} was restarted before this call, so any state from earlier calls was lost."
        return with_note(result, note)

    async def _live_session(self, listener: Listener) -> "Session":
        """Return a usable session, starting the server if there is none.

        This is also how a server restarts: a failure only ends its session, and the next request comes here.
        """
        if (session := self._session) and session.usable:
            await session.prepare(listener)
            if session.usable:
                return session
        # Another request may have restarted the server while this one was preparing the old session.
        if self._starting is None and not (self._session and self._session.usable):
            if self.source.config_error or time.monotonic() < self._retry_at:
                raise RequestFailed(None, str(self.error))
            self._forget_session()
            self._starting = detach(self._start(listener))
            self._starting.add_done_callback(self._on_start_done)
            self._limiter.open.add(self)
        if starting := self._starting:
            with tracing.step(f"{'reconnect' if self._tools else 'start'} {self.name}", server=self.name):
                # Unlike a plain await, this does not cancel the start for other callers when this one is cancelled.
                await asyncio.wait([starting])
                if starting.cancelled():
                    raise RequestFailed(self.name, "was closed while it started.")
                if failure := starting.result():
                    raise RequestFailed(None, str(failure)) from failure
        if self._session is None:
            raise RequestFailed(self.name, "closed the connection.", transient=True)
        return self._session

    async def _start(self, listener: Listener) -> ServerError | None:
        """Open a session. A failure is returned, and each request that waits for this start raises it."""
        source, probe = self.source, self.source.probe
        try:
            await self._limiter.admit(self)
            async with asyncio.timeout(source.startup_timeout):
                try:
                    self._session = await self._connect(listener)
                except RequestFailed as failure:
                    if not source.process or failure.outcome == "unsent":
                        raise
                    # The process read the handshake and then failed. Servers on early SDKs crash when they are
                    # probed for a newer protocol revision, so try the other kind of handshake.
                    source.probe = not probe
                    self._session = await self._connect(listener)
        except Exception as error:
            source.probe = probe  # The kind of handshake was not the cause.
            return self._record_failed_start(error)
        self.error, self._failed_starts, self.hung = None, 0, False
        return None

    async def _connect(self, listener: Listener) -> "Session":
        source, session = self.source, None
        try:
            transport = await source.open()
            from pegboard.servers.session import Session

            roots = source.roots_for(listener) or ()
            session = Session(source, transport, roots, self._update_catalog, self._on_session_ended)
            self._sessions.add(session)
            session.incoming.on_resource_updated = self._on_resource_updated
            session.incoming.on_list_changed = lambda kind: self.on_list_changed(kind)
            await session.start()
            for uri in list(self._watchers):
                with suppress(RequestFailed):
                    await session.watch(uri)
        except BaseException:
            if source.process:
                await source.process.stop(0)
            if session:
                await session.close()
            raise
        return session

    def _on_start_done(self, task: object) -> None:
        self._starting, self.overdue = None, False
        self._on_session_ended(None)

    def _record_failed_start(self, error: Exception) -> ServerError:
        source = self.source
        self.hung = isinstance(error, TimeoutError)
        if self.hung:
            problem = f"did not start within its `startup_timeout_seconds` of {source.startup_timeout:g}."
            error = RequestFailed(self.name, problem + (source.process.stderr_note if source.process else ""))
        elif not isinstance(error, RequestFailed):
            log.debug("Server %s could not start", self.name, exc_info=error)
            cause = error if isinstance(error, PegboardError) else f"{type(error).__name__}: {error}"
            error = RequestFailed(self.name, f"could not start: {cause}")
        self.error = str(error)
        log.info("%s", error)
        if not isinstance(error, NeedsAction):
            back_off = min(FIRST_BACK_OFF_SECONDS * 2 ** min(self._failed_starts, 10), source.max_back_off)
            self._failed_starts += 1
            self._retry_at = time.monotonic() + back_off
        return error

    def _forget_session(self) -> None:
        self._state_lost |= bool(self._session and self._session.holds_state)
        self._session = None

    def _on_session_ended(self, session: "Session | None") -> None:
        """Forget a session, and give the limiter its place back once nothing is open or starting."""
        if session:
            self._sessions.discard(session)
            if session is self._session:
                self._forget_session()
        if not self._sessions and not self._starting:
            self._limiter.release(self)

    def _update_catalog(self, catalog: Catalog) -> None:
        if catalog != self.catalog:
            # An unchanged definition stays the same object, with its keys in the same order.
            known = {tool["name"]: tool for tool in self.catalog.tools} if self.catalog else {}
            tools = [old if (old := known.get(tool["name"])) == tool and old else tool for tool in catalog.tools]
            self.catalog = catalog = replace(catalog, tools=tools)
            if self.source.cache:
                self.source.cache.write(catalog)
            self._on_catalog_changed()
        assert self.catalog is not None
        self._tools = {tool["name"]: tool for tool in self.catalog.tools}

    def _on_resource_updated(self, uri: str) -> None:
        for watched, watchers in list(self._watchers.items()):
            if covers(watched, uri):
                for watcher in watchers:
                    watcher(uri)


def covers(watched: str, uri: str) -> bool:
    """Whether a subscription to `watched` includes `uri`, which it does for itself and anything beneath it."""
    return uri == watched or uri.startswith(watched.rstrip("/") + "/")
