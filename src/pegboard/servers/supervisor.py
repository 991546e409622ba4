"""One server's connection: started on need, and again after a fault, with back-off."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pegboard import tracing
from pegboard.errors import PegboardError, ServerError
from pegboard.redaction.secrets import get_logger
from pegboard.servers.catalog import Catalog
from pegboard.servers.loop import detach
from pegboard.servers.request import Listener, NeedsAction, RequestFailed
from pegboard.servers.source import Source
from pegboard.tools.tool import Json

if TYPE_CHECKING:
    from pegboard.servers.connection_limiter import ConnectionLimiter
    from pegboard.servers.session import Session

log = get_logger(__name__)

FIRST_BACK_OFF_SECONDS = 0.5
FIRST_PROBED_REVISION = "2026-07-28"


class Supervisor:
    """Attributes may be read from any thread. Coroutines run on the private loop."""

    def __init__(self, source: Source, keeper: "ConnectionLimiter") -> None:
        self.name, self.source = source.name, source
        self.catalog = source.shelf.read() if source.shelf else None
        source.probe = not self.catalog or self.catalog.protocol >= FIRST_PROBED_REVISION
        self.on_list_changed: Callable[[str], None] = lambda kind: None
        """Told, on the private loop, when the list of "resources" or of "prompts" has changed."""
        self.reset(keeper)

    def reset(self, keeper: "ConnectionLimiter") -> None:
        """Begin with no connection. After a fork, this leaves the parent's to the parent."""
        self._keeper = keeper
        self.error, self.source.child = self.source.fault, None
        self.overdue = False
        """Someone has stopped waiting for the start that is under way."""
        self.hung = False
        """Its last start ran out of time."""
        self.busy = 0
        self.last_used = time.monotonic()
        self._tools: dict[str, Json] = {}
        self._session: Session | None = None
        self._sessions: set[Session] = set()
        self._starting: asyncio.Task[ServerError | None] | None = None
        self._failures, self._rests_until = 0, 0.0
        self._closings = 0
        self._state_lost = False
        self._watchers: dict[str, list[Callable[[str], None]]] = {}

    @property
    def state(self) -> Literal["idle", "ready", "failed"]:
        session = self._session
        return "failed" if self.error else "ready" if session and session.usable else "idle"

    @property
    def starting(self) -> bool:
        return self._starting is not None

    @property
    def unchecked(self) -> bool:
        """Whether a call has run since its tools were last listed."""
        session = self._session
        return session is not None and session.unchecked

    @property
    def stderr(self) -> str:
        return self.source.child.stderr if self.source.child else ""

    @property
    def holds_state(self) -> bool:
        return bool(self._watchers or (self._session and self._session.holds_state))

    async def close(self, *, for_good: bool = True) -> None:
        """End its connection. Calls under way fail, unless this is only to make room."""
        if for_good:
            self._closings += 1
            self._watchers.clear()
        self._forget_session()
        self._state_lost &= not for_good
        sessions, starting, child = list(self._sessions), self._starting, self.source.child
        if starting and not starting.cancelling():
            starting.cancel()
        await asyncio.gather(*filter(None, [starting]), *(each.close() for each in sessions), return_exceptions=True)
        if child:
            await child.stop()

    async def _ready(self, listener: Listener) -> "Session":
        if (session := self._session) and session.usable:
            await session.prepare(listener)
            if session.usable:
                return session
        if self._starting is None and not (self._session and self._session.usable):
            if self.source.fault or time.monotonic() < self._rests_until:
                raise RequestFailed(None, str(self.error))
            self._forget_session()
            self._starting = detach(self._start(listener))
            self._starting.add_done_callback(self._started)
            self._keeper.open.add(self)
        if starting := self._starting:
            with tracing.step(f"{'reconnect' if self._tools else 'start'} {self.name}", server=self.name):
                await asyncio.wait([starting])  # One caller's cancellation leaves the start to the others.
                if starting.cancelled():
                    raise RequestFailed(self.name, "was closed while it started.")
                if failure := starting.result():
                    raise RequestFailed(None, str(failure)) from failure
        if self._session is None:
            raise RequestFailed(self.name, "closed the connection.", passing=True)
        return self._session

    async def _start(self, listener: Listener) -> ServerError | None:
        source, probe = self.source, self.source.probe
        try:
            await self._keeper.admit(self)
            async with asyncio.timeout(source.startup_timeout):
                try:
                    self._session = await self._connect(listener)
                except RequestFailed as failure:
                    if not source.child or failure.outcome == "unsent":
                        raise
                    # It read our greeting and failed. Servers on early SDKs die of the probe for a newer revision.
                    source.probe = not probe
                    self._session = await self._connect(listener)
        except Exception as error:
            source.probe = probe  # The greeting was not the trouble.
            return self._failed(error)
        self.error, self._failures, self.hung = None, 0, False
        return None

    async def _connect(self, listener: Listener) -> "Session":
        source, session = self.source, None
        try:
            link = await source.open()
            from pegboard.servers.session import Session

            session = Session(source, link, source.roots_for(listener) or (), self._publish, self._ended)
            self._sessions.add(session)
            session.inbox.on_resource_updated = self._updated
            session.inbox.on_list_changed = lambda kind: self.on_list_changed(kind)
            await session.start()
            for uri in list(self._watchers):
                with suppress(RequestFailed):
                    await session.watch(uri)
        except BaseException:
            if source.child:
                await source.child.stop(0)
            if session:
                await session.close()
            raise
        return session

    def _started(self, task: object) -> None:
        self._starting, self.overdue = None, False
        self._ended(None)

    def _failed(self, error: Exception) -> ServerError:
        source, self.hung = self.source, isinstance(error, TimeoutError)
        if self.hung:
            problem = f"did not start within its `startup_timeout_seconds` of {source.startup_timeout:g}."
            error = RequestFailed(self.name, problem + (source.child.last_words if source.child else ""))
        elif not isinstance(error, RequestFailed):
            log.debug("Server %s could not start", self.name, exc_info=error)
            cause = error if isinstance(error, PegboardError) else f"{type(error).__name__}: {error}"
            error = RequestFailed(self.name, f"could not start: {cause}")
        self.error = str(error)
        log.info("%s", error)
        if not isinstance(error, NeedsAction):
            rest = min(FIRST_BACK_OFF_SECONDS * 2 ** min(self._failures, 10), source.longest_back_off)
            self._failures, self._rests_until = self._failures + 1, time.monotonic() + rest
        return error

    def _forget_session(self) -> None:
        self._state_lost |= bool(self._session and self._session.holds_state)
        self._session = None

    def _ended(self, session: "Session | None") -> None:
        if session:
            self._sessions.discard(session)
            if session is self._session:
                self._forget_session()
        if not self._sessions and not self._starting:
            self._keeper.release(self)

    def _publish(self, catalog: Catalog) -> None:
        if catalog != self.catalog:
            # An unchanged definition stays the same object, with its keys in the same order.
            known = {tool["name"]: tool for tool in self.catalog.tools} if self.catalog else {}
            tools = [old if (old := known.get(tool["name"])) == tool and old else tool for tool in catalog.tools]
            self.catalog = catalog = replace(catalog, tools=tools)
            if self.source.shelf:
                self.source.shelf.write(catalog)
            self._keeper.on_change()
        assert self.catalog is not None
        self._tools = {tool["name"]: tool for tool in self.catalog.tools}

    def _updated(self, uri: str) -> None:
        for watched, watchers in list(self._watchers.items()):
            for watcher in watchers if covers(watched, uri) else ():
                watcher(uri)


def covers(watched: str, uri: str) -> bool:
    """Whether a subscription takes in this resource."""
    return uri == watched or uri.startswith(watched.rstrip("/") + "/")
