"""One MCP server's connection: starting it, restarting it after a failure, and sending a request again."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from pegboard import tracing
from pegboard.errors import PegboardError, ServerError
from pegboard.redaction.secrets import get_logger
from pegboard.servers.catalog import Catalog, catalogs_written
from pegboard.servers.connection_limiter import ConnectionLimiter
from pegboard.servers.known_catalog import KnownCatalog
from pegboard.servers.loop import detach
from pegboard.servers.request import NO_LISTENER, Listener, NeedsAction, RequestFailed, Unreachable
from pegboard.servers.source import Source
from pegboard.servers.subscriptions import Subscriptions

if TYPE_CHECKING:  # It imports the MCP SDK, which waits until a server is first started.
    from pegboard.servers.session import Session

T = TypeVar("T")

log = get_logger(__name__)

MAX_TRIES = 3
FIRST_BACK_OFF_SECONDS = 0.5


class Supervisor:
    """Gives each request a live session, and never sends again a write that may have reached the server.

    Attributes may be read from any thread, but the coroutines must run on the private loop.
    """

    extra_start_seconds = 0
    """Time that a start gets beyond the server's own limit."""

    def __init__(
        self, source: Source, limiter: ConnectionLimiter, known: KnownCatalog, on_list_changed: Callable[[str], None]
    ) -> None:
        self.name, self.source = source.name, source
        self._limiter, self._known, self._on_list_changed = limiter, known, on_list_changed
        self.error = source.config_error
        self.hung = False
        self.retired = False
        self.unwanted = False
        """Whether the connection is to be closed as soon as it is idle."""
        self.busy = 0
        self.last_used = time.monotonic()
        self.session: Session | None = None
        self.state_lost = False
        """Whether a session that held state has ended, and no result has told the model so yet."""
        self.write_lock = asyncio.Lock()
        self.subscriptions = Subscriptions()
        # The current session, and earlier ones that have not finished closing.
        self._sessions: set[Session] = set()
        self._starting: asyncio.Task[ServerError | None] | None = None
        self._failed_starts, self._retry_at = 0, 0.0
        # A request compares this with the count when it began, to learn that the server was closed meanwhile.
        self._close_count = 0

    @property
    def starting(self) -> bool:
        """Whether a start is under way."""
        return self._starting is not None

    @property
    def is_open(self) -> bool:
        """Whether the limiter counts a connection for it."""
        return self in self._limiter.open

    @property
    def holds_state(self) -> bool:
        """Whether closing the connection would lose a subscription, or state left by an earlier call."""
        return bool(self.subscriptions or (self.session and self.session.holds_state))

    def end_back_off(self) -> None:
        """Let the next request start the server at once, however often it has failed."""
        self._failed_starts, self._retry_at = 0, 0.0

    def close_when_idle(self) -> None:
        """Close the connection once its requests have ended, unless another comes first."""
        self.unwanted = True
        self._limiter.on_request_ended(self)

    async def wind_down(self) -> None:
        """Give up a retired server's start, and close it once the requests that it has been sent have ended."""
        if self._starting and not self._starting.cancelling():
            self._starting.cancel()
        self.close_when_idle()

    async def close(self, *, evicting: bool = False) -> None:
        """End the connection, and fail the requests that are under way. A later request starts it again.

        With `evicting`, the connection is only being closed for being idle: subscriptions are kept, and a request that
        arrives meanwhile goes to a new connection.
        """
        if not evicting:
            self._close_count += 1
            self.subscriptions.clear()
        self._forget_session()
        if not evicting:
            self.state_lost = False
        sessions, starting, process = list(self._sessions), self._starting, self.source.process
        if starting and not starting.cancelling():
            starting.cancel()
        await asyncio.gather(*filter(None, [starting]), *(each.close() for each in sessions), return_exceptions=True)
        if process:
            await process.stop()

    async def request(
        self, send: Callable[["Session"], Awaitable[T]], listener: Listener = NO_LISTENER, *, read_only: bool = True
    ) -> T:
        """Run `send` on a live session. Writes go one at a time, unless the entry allows them in parallel."""
        close_count = self._close_count
        self.busy += 1
        self.unwanted = self.retired
        try:
            if read_only or self.source.parallel:
                return await self._send_with_retries(send, listener, close_count, read_only=read_only)
            async with self.write_lock:
                return await self._send_with_retries(send, listener, close_count, read_only=False)
        finally:
            self.busy -= 1
            self.last_used = time.monotonic()
            self._limiter.on_request_ended(self)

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
                if self.session:
                    self.error = None
                return answer

    async def _live_session(self, listener: Listener) -> "Session":
        """Return a usable session, starting the server if there is none.

        This is also how a server restarts: a failure only ends its session, and the next request comes here.
        """
        self._check_not_retired()
        if (session := self.session) and session.usable:
            await session.prepare(listener)
            self._check_not_retired()
            if session.usable:
                return session
        # Another request may have restarted the server while this one was preparing the old session.
        if self._starting is None and not (self.session and self.session.usable):
            if self.source.config_error or time.monotonic() < self._retry_at:
                raise RequestFailed(None, str(self.error))
            self._forget_session()
            self._starting = detach(self._start(listener))
            self._starting.add_done_callback(self._on_start_done)
            self._limiter.open.add(self)
        if starting := self._starting:
            with tracing.step(f"{'reconnect' if self._known.live_tools else 'start'} {self.name}", server=self.name):
                # Unlike a plain await, this does not cancel the start for other callers when this one is cancelled.
                await asyncio.wait([starting])
                self._check_not_retired()
                if starting.cancelled():
                    raise RequestFailed(self.name, "was closed while it started.")
                if failure := starting.result():
                    raise RequestFailed(None, str(failure)) from failure
        if self.session is None:
            raise RequestFailed(self.name, "closed the connection.", transient=True)
        return self.session

    def _check_not_retired(self) -> None:
        if self.retired:
            raise RequestFailed(self.name, "was changed or removed, so the request was not sent.", "changed")

    async def _start(self, listener: Listener) -> ServerError | None:
        """Open a session. A failure is returned, and each request that waits for this start raises it."""
        source, probe = self.source, self.source.probe
        try:
            await self._limiter.admit(self)
            async with asyncio.timeout(source.startup_timeout + self.extra_start_seconds):
                try:
                    self.session = await self._connect(listener)
                except RequestFailed as failure:
                    if not source.process or failure.outcome == "unsent":
                        raise
                    # The process read the handshake and then failed. Servers on early SDKs crash when they are
                    # probed for a newer protocol revision, so try the other kind of handshake.
                    source.probe = not probe
                    self.session = await self._connect(listener)
        except Exception as error:
            source.probe = probe  # The kind of handshake was not the cause.
            return self._record_failed_start(error)
        self.error, self._failed_starts, self.hung = None, 0, False
        await catalogs_written()
        return None

    async def _connect(self, listener: Listener) -> "Session":
        source, session = self.source, None

        def on_catalog(catalog: Catalog) -> None:
            self._known.update(catalog, after_call=bool(session and session.called))

        def on_list_changed(kind: str) -> None:
            assert session is not None
            self._known.relist_soon(session)
            self._on_list_changed(kind)

        try:
            transport = await source.open()
            from pegboard.servers.session import Session

            roots = source.roots_for(listener) or ()
            session = Session(source, transport, roots, on_catalog, self._on_session_ended)
            self._sessions.add(session)
            session.incoming.on_resource_updated = self.subscriptions.notify
            session.incoming.on_list_changed = on_list_changed
            await session.start()
            await self._known.on_connected(session)
            for uri in self.subscriptions:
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
        self._starting = None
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
        self.state_lost |= bool(self.session and self.session.holds_state)
        self.session = None

    def _on_session_ended(self, session: "Session | None") -> None:
        """Forget a session, and give the limiter its place back once nothing is open or starting."""
        if session:
            self._sessions.discard(session)
            if session is self.session:
                self._forget_session()
        if not self._sessions and not self._starting:
            self._limiter.release(self)
