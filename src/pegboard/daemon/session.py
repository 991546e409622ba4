"""A command's requests of a kept server. `attachment` is the other end."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pegboard.daemon.peer import Peer
from pegboard.daemon.spec import limits_of
from pegboard.servers import Catalog, Listener
from pegboard.servers.known_catalog import KnownCatalog
from pegboard.servers.loop import detach
from pegboard.servers.request import NO_LISTENER, RequestFailed
from pegboard.servers.source import EntrySource
from pegboard.tools import Json, ToolResult


class KeptSession:
    """Takes the place of `servers.session.Session`, which describes these methods. It needs no MCP SDK."""

    def __init__(self, source: EntrySource, known: KnownCatalog, peer: Peer, on_end: Callable[[], None]) -> None:
        self._source, self._known, self.peer = source, known, peer
        self.holds_state = False
        self.unchecked = False
        self._refresh = False
        self._keys = itertools.count()
        self._listeners: dict[int, Listener] = {}
        self._watched: set[str] = set()
        peer.handlers = {
            "catalog": lambda **catalog: known.update(Catalog(**catalog), after_call=False),
            "progress": lambda key, report: _tell(self._listener(key).progress, *report),
            "log": lambda key, message: _tell(self._listener(key).log, message),
            "question": self._on_question,
            "relayed": self._on_relayed,
        }
        self._reading = detach(peer.run())
        self._reading.add_done_callback(lambda _: on_end())

    @property
    def usable(self) -> bool:
        return not self.peer.closed

    async def close(self) -> None:
        self.peer.close()
        await asyncio.wait([self._reading])

    def invalidate_catalog(self) -> None:
        self._refresh = True

    async def catch_up(self) -> None:
        self.unchecked = False
        with suppress(RequestFailed):
            await self.request("catch_up")

    async def prepare(self, listener: Listener) -> None:
        """Have the server running. This also finds a dead process while a write can still safely go to a new one."""
        refresh, self._refresh = self._refresh, False
        try:
            await self.request("prepare", refresh=refresh, limits=limits_of(self._source.entry))
        except RequestFailed:
            await self.close()  # The server attaches again, and reports the failure as one to start.

    async def call(self, name: str, arguments: Json, listener: Listener, *, read_only: bool) -> ToolResult:
        definition = self._known.live_tools[name]
        result = await self._ask("call", listener, definition=definition, arguments=arguments, read_only=read_only)
        self.unchecked = True
        return ToolResult(**result | {"notes": tuple(result["notes"])})

    async def list_all(self, field: str) -> Any:
        return await self.request(field)

    async def read_resource(self, uri: str, listener: Listener) -> Json:
        return {"contents": await self._ask("read_resource", listener, uri=uri)}

    async def get_prompt(self, name: str, arguments: dict[str, str] | None, listener: Listener) -> Any:
        return await self._ask("get_prompt", listener, name=name, arguments=arguments)

    async def complete(self, ref: Json, argument: dict[str, str], context: dict[str, str] | None) -> Json:
        return {"completion": await self.request("complete", ref=ref, argument=argument, context=context)}

    async def watch(self, uri: str) -> None:
        if uri not in self._watched:
            await self.request("watch", uri=uri)
            self._watched.add(uri)

    async def unwatch(self, uri: str) -> None:
        self._watched.discard(uri)
        await self.request("unwatch", uri=uri)

    async def request(self, method: str, **params: Any) -> Any:
        """Make one request of the background process. Any failure raises `RequestFailed`."""
        if not self.usable:
            raise RequestFailed(self._source.name, "closed the connection.", transient=True)
        try:
            return await self.peer.request(method, **params)
        except ConnectionError:
            problem = "ended with the background process that kept it."
            raise RequestFailed(self._source.name, problem, "unknown", transient=True) from None

    async def _ask(self, method: str, listener: Listener, **params: Any) -> Any:
        """Make a request whose progress, logs and questions go to `listener`."""
        key = next(self._keys)
        self._listeners[key] = listener
        wanted = {
            "key": key,
            "log": listener.log is not None,
            "question": listener.question is not None,
            "roots": self._source.roots_for(listener),
            "relay": listener.relay and asdict(listener.relay),
        }
        try:
            reply = await self.request(method, listener=wanted, **params)
        finally:
            del self._listeners[key]
        self.holds_state = reply["holds_state"]
        return reply["value"]

    def _listener(self, key: int) -> Listener:
        return self._listeners.get(key, NO_LISTENER)  # Its request may have been cancelled.

    async def _on_question(self, key: int, asked: Json) -> Json:
        ask = self._listener(key).question
        return await ask(asked) if ask else {"action": "cancel"}

    def _on_relayed(self, key: int, relay: Json) -> None:
        if ours := self._listener(key).relay:
            ours.wanted, ours.error = relay["wanted"], relay["error"]


def _tell(callback: Callable[..., object] | None, *arguments: object) -> None:
    if callback:
        callback(*arguments)
