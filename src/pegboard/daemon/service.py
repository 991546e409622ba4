"""The background process: it takes connections for as long as it holds a server."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pegboard import __version__
from pegboard.config.watch import POLL_SECONDS
from pegboard.daemon.attachment import Attachment
from pegboard.daemon.peer import MAX_LINE_BYTES, Peer
from pegboard.daemon.registry import Kept, Registry
from pegboard.daemon.shortcuts import Shortcut, Shortcuts
from pegboard.daemon.spec import Spec, limits_of, process_settings
from pegboard.errors import ConfigError
from pegboard.servers.relay import enable_relay
from pegboard.tools import Json

RunCall = Callable[..., Awaitable[Json | None]]
"""Runs a whole `pegboard call`. It takes the `Shortcuts`, the command's `Peer`, and what the command sent."""


class Service:
    """Serves commands on a listening socket. Run it on the private loop."""

    def __init__(self, listener: socket.socket, run_call: RunCall) -> None:
        self._listener, self._run_call = listener, run_call
        self._path = Path(listener.getsockname())
        self._inode = self._path.stat().st_ino
        self._registry, self._shortcuts = Registry(), Shortcuts()
        self._peers: set[Peer] = set()
        self._stopping = asyncio.Event()

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until nothing is held, the socket is removed, or `stop` is set. Then end every server."""
        enable_relay()
        self._stopping = stop
        server = await asyncio.start_unix_server(
            self._serve, sock=self._listener, limit=MAX_LINE_BYTES, backlog=socket.SOMAXCONN
        )
        try:
            while not await self._stops_within(POLL_SECONDS):
                await self._registry.sweep()
                await self._shortcuts.sweep()
                if not (self._registry.servers or self._peers) or not self._has_socket():
                    stop.set()
        finally:
            # The socket goes last, so that no new process starts a server while the old one is still running.
            await self._registry.end(self._registry.servers)
            await self._shortcuts.sweep()
            if self._has_socket():
                self._path.unlink()
            server.close()

    async def _stops_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
        return self._stopping.is_set()

    def _has_socket(self) -> bool:
        try:
            return self._path.stat().st_ino == self._inode
        except OSError:
            return False

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer, attachments = Peer(reader, writer), list[Attachment]()
        # `hello`, `stop` and `logs` keep their form in every version, so that any version can end any other.
        peer.handlers = {
            "hello": self._hello,
            "stop": self._stop,
            "logs": self._logs,
            "stop_url": self._stop_url,
            "attach": partial(self._attach, peer, attachments),
            "run_call": partial(self._run_call, self._shortcuts, peer),
        }
        self._peers.add(peer)
        try:
            await peer.run()
        finally:
            for attachment in attachments:
                await attachment.close()
            self._peers.discard(peer)

    async def _hello(self, version: str) -> None:
        """Make way for a command of another version, once the calls that are under way have finished."""
        if version != __version__:
            while any(user.answering for kept in self._registry.servers for user in kept.users):
                await asyncio.sleep(0.05)
            self._stopping.set()
        await self._hold_if_stopping()

    async def _hold_if_stopping(self) -> None:
        """Never answer if this process is ending. The command sees its connection close, and starts another."""
        if self._stopping.is_set():
            await asyncio.Future()

    async def _attach(
        self, peer: Peer, attachments: list[Attachment], spec: Json, settings: list[Any], probe: bool
    ) -> Json | None:
        """Start or find a command's server. Return None if this process would reach it in another way than that."""
        wanted = Spec.from_wire(spec)
        try:
            if process_settings(wanted.entry) != settings:
                return None
        except ConfigError:
            return None
        await self._hold_if_stopping()
        kept, state_lost = await self._registry.acquire(wanted, peer, probe=probe)
        attachments.append(attachment := Attachment(peer, kept))
        await self._hold_if_stopping()
        kept.note_process()
        kept.use_limits(limits_of(wanted.entry))
        await (kept.server.retry() if kept.server.error else kept.server.start())
        attachment.send_catalog()
        peer.handlers = attachment.handlers() | {"shortcut": partial(self._add_shortcut, kept)}
        return {"state_lost": state_lost}

    async def _add_shortcut(self, kept: Kept, shortcut: Json) -> None:
        self._shortcuts.add(Shortcut(kept, shortcut))

    async def _stop(self, name: str | None, session: str | None, slot: list[Any] | None = None) -> Json:
        """End the servers that match. Return their names, and this process's id if it ends with them."""
        chosen = [kept for kept in self._matching(name, session) if slot is None or kept.spec.slot == tuple(slot)]
        await self._registry.end(chosen)
        others = sorted({kept.spec.entry.name for kept in self._registry.servers})
        if not others and slot is None:
            asyncio.get_running_loop().call_soon(self._stopping.set)
        stopped = sorted({kept.spec.entry.name for kept in chosen})
        return {"stopped": stopped, "others": others, "pid": None if others or slot else os.getpid()}

    async def _stop_url(self, url: str) -> None:
        await self._registry.end([kept for kept in self._registry.servers if kept.spec.entry.url == url])

    async def _logs(self, name: str, session: str | None) -> list[Json]:
        return [
            {"session": kept.spec.session, "folder": kept.spec.entry.workspace, "log": kept.log}
            for kept in self._matching(name, session)
        ]

    def _matching(self, name: str | None, session: str | None) -> list[Kept]:
        servers = self._registry.servers
        return [
            kept for kept in servers if name in (None, kept.spec.entry.name) and session in (None, kept.spec.session)
        ]
