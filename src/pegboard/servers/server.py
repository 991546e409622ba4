"""What can be asked of a server, and when a request may be sent again."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from pegboard import tracing
from pegboard.redaction.secrets import redact_keeping_names
from pegboard.servers.catalog import Catalog
from pegboard.servers.request import NO_ONE, Listener, Reply, RequestFailed, Unreachable
from pegboard.servers.source import Source
from pegboard.servers.supervisor import Supervisor
from pegboard.tools.result import ToolResult, with_note
from pegboard.tools.tool import Json

if TYPE_CHECKING:
    from pegboard.servers.connection_limiter import ConnectionLimiter
    from pegboard.servers.session import Session

T = TypeVar("T")

UNKNOWN = "The outcome is unknown: the call may have taken effect. It was not sent again; check before repeating it."


class Server(Supervisor):
    """A supervised server that is never sent a write twice."""

    def __init__(
        self, source: Source, keeper: "ConnectionLimiter", take_quota: Callable[[float], Awaitable[None]] | None = None
    ) -> None:
        super().__init__(source, keeper)
        self._take_quota = take_quota

    def reset(self, keeper: "ConnectionLimiter") -> None:
        super().reset(keeper)
        self._writing = asyncio.Lock()

    def write_in_turn_with(self, other: "Server") -> None:
        """Two processes of one server may share its files."""
        self._writing = other._writing

    async def start(self) -> Catalog:
        """The live catalog. Raises `ServerError`, at once while the server rests after a failed start."""

        async def current(session: "Session") -> Catalog:
            assert self.catalog is not None
            return self.catalog

        return await self._use(current)

    async def refresh(self) -> Catalog:
        """As `start`, but a server that is running lists its tools again now."""
        if self._session:
            self._session.distrust_catalog()
        return await self.start()

    async def catch_up(self) -> None:
        """List a running server's tools again, if that can be done in a moment."""
        if self._session:
            await self._session.catch_up()

    async def call(self, definition: Json, arguments: Json, *, read_only: bool, listener: Listener = NO_ONE) -> Reply:
        """Call a tool if it is still `definition`. Every failure comes back as a reply."""
        name, take_quota = definition["name"], self._take_quota

        async def send(session: "Session") -> ToolResult:
            nonlocal take_quota
            if (live := self._tools.get(name)) is not definition and live != definition:
                what = "has changed its" if live else "no longer has the"
                raise RequestFailed(self.name, f"{what} tool {name!r}, so the call was not sent.", "changed")
            if take_quota:
                await take_quota(self.source.timeout)
                take_quota = None
            return await session.call(name, arguments, listener, read_only=read_only)

        try:
            return Reply(self._noted(await self._use(send, listener, read_only=read_only)), "answered")
        except RequestFailed as failure:
            if failure.outcome == "answered":
                return Reply(self._noted(ToolResult.error(str(failure))), "answered")
            unknown = failure.outcome == "unknown" and not read_only
            return Reply(ToolResult.error(f"{failure}\n{UNKNOWN}" if unknown else str(failure)), failure.outcome)

    async def list_resources(self) -> list[Json]:
        return await self._fetch(lambda session: session.list_all("resources"))

    async def list_resource_templates(self) -> list[Json]:
        return await self._fetch(lambda session: session.list_all("resourceTemplates"))

    async def list_prompts(self) -> list[Json]:
        return await self._fetch(lambda session: session.list_all("prompts"))

    async def read_resource(self, uri: str, *, listener: Listener = NO_ONE) -> list[Json]:
        return list((await self._fetch(lambda session: session.read_resource(uri, listener), listener))["contents"])

    async def get_prompt(self, name: str, arguments: Json | None = None, *, listener: Listener = NO_ONE) -> Json:
        texts = arguments and {key: v if isinstance(v, str) else json.dumps(v) for key, v in arguments.items()}
        return await self._fetch(lambda session: session.get_prompt(name, texts, listener), listener)

    async def complete(self, ref: Json, argument: Json, context: Json | None = None) -> Json:
        """A `completion`, with its `values`. `context` holds the arguments that are filled in already."""
        return dict((await self._fetch(lambda session: session.complete(ref, argument, context)))["completion"])

    async def subscribe(self, uri: str, on_update: Callable[[str], None]) -> None:
        """Call `on_update(uri)`, on the private loop, whenever the resource changes. This outlasts a restart."""
        await self._use(lambda session: session.watch(uri))
        self._watchers.setdefault(uri, []).append(on_update)

    async def unsubscribe(self, uri: str, on_update: Callable[[str], None]) -> None:
        if others := [watcher for watcher in self._watchers.pop(uri, ()) if watcher != on_update]:
            self._watchers[uri] = others
        elif self._session:
            with suppress(RequestFailed):
                await self._session.unwatch(uri)

    async def _fetch(self, send: Callable[["Session"], Awaitable[T]], listener: Listener = NO_ONE) -> T:
        return redact_keeping_names(await self._use(send, listener), self.source.user)

    async def _use(
        self, send: Callable[["Session"], Awaitable[T]], listener: Listener = NO_ONE, *, read_only: bool = True
    ) -> T:
        closings = self._closings
        self.busy += 1
        try:
            if read_only or self.source.parallel:
                return await self._try(send, listener, closings, read_only=read_only)
            async with self._writing:
                return await self._try(send, listener, closings, read_only=False)
        finally:
            self.busy -= 1
            self.last_used = time.monotonic()
            self._keeper.on_rest()

    async def _try(
        self, send: Callable[["Session"], Awaitable[T]], listener: Listener, closings: int, *, read_only: bool
    ) -> T:
        """Send again only what never left, or, once, what changes nothing."""
        tries, resends = 3, int(read_only)
        while True:
            try:
                if closings != self._closings:
                    raise RequestFailed(self.name, "was closed before the call was sent.")
                answer = await send(await self._ready(listener))
            except RequestFailed as failure:
                tries, resends = tries - 1, resends - (failure.outcome != "unsent")
                if closings != self._closings and failure.outcome == "unknown":
                    raise RequestFailed(self.name, "was closed during the call.", "unknown") from None
                if not failure.passing or not tries or resends < 0:
                    self.error = str(failure) if isinstance(failure, Unreachable) else self.error
                    raise
                tracing.note("resend", server=self.name, reason=str(failure))
            else:
                self.error = None if self._session else self.error
                return answer

    def _noted(self, result: ToolResult) -> ToolResult:
        if not self._state_lost:
            return result
        self._state_lost = False
        note = f"Note: server {self.name!r} was restarted before this call, so any state from earlier calls was lost."
        return with_note(result, note)
