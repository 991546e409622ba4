"""A kept server, as a command sees it: a `Server` whose session leads to the background process.

So a command's policy, journal and traces stay its own, and the background process is supervised as a server is. If it
dies, a read is sent again to a new one, and a write that was under way has an unknown outcome.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from pegboard import __version__
from pegboard.board import Board, ServerDirectory
from pegboard.config.entry import ServerEntry
from pegboard.daemon import channel, launch
from pegboard.daemon.peer import MAX_LINE_BYTES, Peer
from pegboard.daemon.session import KeptSession
from pegboard.daemon.spec import Spec, process_settings
from pegboard.errors import ConfigError, ServerError
from pegboard.redaction.secrets import get_logger
from pegboard.servers import Listener, Server
from pegboard.servers.request import RequestFailed
from pegboard.servers.source import EntrySource
from pegboard.servers.supervisor import Supervisor
from pegboard.tools import Json

if TYPE_CHECKING:
    from pegboard.servers.session import Session

log = get_logger(__name__)

MAX_TRIES = 3
"""The process that answers may be about to end, or be of another version and make way."""


@dataclass(frozen=True)
class Keeping:
    """Which of a command's servers outlive it."""

    by_default: bool = False
    """Whether that goes for an entry that has no `keep_alive`."""
    session: str | None = None
    from_host: bool = False
    """Whether the command is a gateway that a host started."""

    def __post_init__(self) -> None:
        if self.session is not None and not self.session.strip():
            raise ConfigError("--session needs a name. If a variable gives it, that variable is empty.")
        if self.session and not channel.SUPPORTED:
            raise ConfigError("--session needs Linux or macOS. Use `pegboard chat`, or run the server on HTTP.")

    def keeps(self, entry: ServerEntry) -> bool:
        """Whether this entry's server is kept."""
        wanted = bool(self.by_default or self.session) if entry.keep_alive is None else entry.keep_alive
        return wanted and channel.SUPPORTED

    def apply_to(self, board: Board) -> None:
        """Have a new board use the background process for the servers that are kept."""
        ServerDirectory(board).make_servers_with(self._make_server)

    def _make_server(self, source: EntrySource, *rest: Any) -> Server:
        return KeptServer(self, source, *rest) if self.keeps(source.entry) else Server(source, *rest)


class _NotKept(Exception):
    """The background process cannot run this server. The message says why."""


class KeptSupervisor(Supervisor):
    """Attaches to a server in the background process, where an ordinary supervisor would start one."""

    source: EntrySource
    keeping: Keeping
    runs_here = False
    """Whether the background process could not be used, so that the server is this command's own."""
    extra_start_seconds = 30
    """The background process has to start too. It applies the entry's own limit to the server."""

    @property
    def spec(self) -> Spec:
        """The server as this command would start it."""
        return Spec.of(self.source.entry, self.keeping.session, from_host=self.keeping.from_host)

    async def _connect(self, listener: Listener) -> "Session":
        if not self.runs_here:
            try:
                return cast("Session", await self._attach())
            except _NotKept as reason:
                if self.keeping.session:
                    raise RequestFailed(self.name, f"cannot be kept for a session: {reason}.") from None
                log.warning("Server %r will end with this command: %s.", self.name, reason)
                self.runs_here, self.extra_start_seconds = True, 0
        return await super()._connect(listener)

    async def _attach(self) -> "KeptSession":
        spec = self.spec
        params = {"spec": spec.to_wire(), "settings": process_settings(spec.entry), "probe": self.source.probe}
        for _ in range(MAX_TRIES):
            session = self._new_session(await _new_peer())
            try:
                await session.peer.request("hello", version=__version__)
                if (attached := await session.peer.request("attach", **params)) is None:
                    raise _NotKept(
                        "the background process has other proxy, certificate or Redis settings. "
                        "Run `pegboard servers stop` to change them"
                    )
                self.state_lost |= attached["state_lost"]
                await self._known.on_connected(cast("Session", session))
                for uri in self.subscriptions:
                    with suppress(RequestFailed):
                        await session.watch(uri)
            except BaseException as error:
                await session.close()
                if not isinstance(error, ConnectionError):
                    raise
            else:
                return session
        raise _NotKept(f"the background process does not answer as Pegboard {__version__}. See {launch.log_path()}")

    def _new_session(self, peer: Peer) -> "KeptSession":
        def on_list_changed(kind: str) -> None:
            self._known.relist_soon(as_session)
            self._on_list_changed(kind)

        session = KeptSession(self.source, self._known, peer, lambda: self._on_session_ended(as_session))
        as_session = cast("Session", session)
        peer.handlers |= {"list_changed": on_list_changed, "resource_updated": self.subscriptions.notify}
        self._sessions.add(as_session)
        return session

    def _record_failed_start(self, error: Exception) -> ServerError:
        failure = super()._record_failed_start(error)
        self.hung |= "did not start within" in str(failure)
        return failure


class KeptServer(Server):
    """A server that runs in the background process. Closing it only lets go of it."""

    source: EntrySource
    supervisor_class = KeptSupervisor
    _supervisor: KeptSupervisor

    def __init__(self, keeping: Keeping, source: EntrySource, *rest: Any) -> None:
        # What a kept server lists depends on other commands' calls, so it is not taken as the entry's first listing.
        super().__init__(source, *rest[:3])
        self._supervisor.keeping = keeping
        self._own_quota, self._take_quota = self._take_quota, self._take_quota_if_own

    @property
    def spec(self) -> Spec:
        """The server as this command would start it."""
        return self._supervisor.spec

    async def leave_shortcut(self, shortcut: Json) -> None:
        """Tell the background process how to run later calls to this server by itself. See `shortcuts`."""
        if isinstance(session := cast(object, self._supervisor.session), KeptSession):
            with suppress(RequestFailed):
                await session.request("shortcut", shortcut=shortcut | {"spec": self.spec.to_wire()})

    async def _take_quota_if_own(self, max_wait: float) -> None:
        if self._supervisor.runs_here and self._own_quota:  # The background process counts all commands' calls.
            await self._own_quota(max_wait)


async def _new_peer() -> Peer:
    try:
        connection = await asyncio.to_thread(launch.connect_or_start)
    except OSError as error:
        raise _NotKept(f"the background process is out of reach: {error.strerror or error}") from None
    return Peer(*await asyncio.open_unix_connection(sock=connection, limit=MAX_LINE_BYTES))
