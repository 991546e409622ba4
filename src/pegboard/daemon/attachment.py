"""A command's use of one kept server, as the background process sees it. `client.KeptSession` is the other end."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict, fields
from functools import partial
from typing import Any

from pegboard.daemon.peer import Peer
from pegboard.daemon.registry import Kept
from pegboard.servers import Listener, Relay
from pegboard.servers.request import RequestFailed
from pegboard.servers.server import UNKNOWN
from pegboard.tools import Json


class Attachment:
    """Passes a command's requests to a kept server, and passes back what the server sends on its own."""

    def __init__(self, peer: Peer, kept: Kept) -> None:
        self._peer, self._kept, self._server = peer, kept, kept.server
        self._watched: set[str] = set()
        kept.on_catalog_changed.add(self.send_catalog)

    def handlers(self) -> dict[str, Callable[..., Awaitable[Any]]]:
        """Return what the command may ask, by method."""
        server = self._server
        return {
            "prepare": self._prepare,
            "catch_up": server.catch_up,
            "call": partial(self._with_listener, self._call),
            "read_resource": partial(self._with_listener, server.read_resource),
            "get_prompt": partial(self._with_listener, server.get_prompt),
            "complete": server.complete,
            "resources": server.list_resources,
            "resourceTemplates": server.list_resource_templates,
            "prompts": server.list_prompts,
            "watch": self._watch,
            "unwatch": self._unwatch,
        }

    def send_catalog(self) -> None:
        """Tell the command what the server offers now."""
        if self._server.catalog:
            self._peer.notify("catalog", **vars(self._server.catalog))

    async def close(self) -> None:
        """Let go of the server, which goes on running."""
        self._kept.on_catalog_changed.discard(self.send_catalog)
        self._kept.leave(self._peer)
        for uri in list(self._watched):
            await self._unwatch(uri)

    async def _prepare(self, refresh: bool, limits: Json) -> None:
        self._kept.use_limits(limits)
        self._kept.note_process()
        await (self._server.refresh() if refresh else self._server.start())

    async def _with_listener(self, send: Callable[..., Awaitable[Any]], listener: Json, **params: Any) -> Json:
        """Make a request whose progress, logs, questions and relayed rounds go to the command."""
        peer, key = self._peer, listener["key"]
        relay = listener["relay"] and Relay(**listener["relay"])
        ours = Listener(
            progress=lambda *report: peer.notify("progress", key=key, report=report),
            log=(lambda message: peer.notify("log", key=key, message=message)) if listener["log"] else None,
            question=partial(self._ask, key) if listener["question"] else None,
            roots=listener["roots"] or (),  # None would leave the server with the roots of an earlier command.
            host=peer,
            relay=relay,
        )
        try:
            return {"value": await send(**params, listener=ours), "holds_state": self._server.holds_state}
        finally:
            if relay:
                peer.notify("relayed", key=key, relay=asdict(relay))

    async def _ask(self, key: int, asked: Json) -> Any:
        try:
            return await self._peer.request("question", key=key, asked=asked)
        except ConnectionError:
            return {"action": "cancel"}

    async def _call(self, definition: Json, arguments: Json, read_only: bool, listener: Listener) -> Json:
        reply = await self._server.call(definition, arguments, read_only=read_only, listener=listener)
        if reply.outcome != "answered":  # The command's own `Server` adds what an unknown outcome means.
            raise RequestFailed(None, reply.result.text.removesuffix(f"\n{UNKNOWN}"), reply.outcome)
        return {field.name: getattr(reply.result, field.name) for field in fields(reply.result)}

    async def _watch(self, uri: str) -> None:
        await self._server.subscribe(uri, self._on_update)
        self._watched.add(uri)

    async def _unwatch(self, uri: str) -> None:
        self._watched.discard(uri)
        await self._server.unsubscribe(uri, self._on_update)

    def _on_update(self, uri: str) -> None:
        self._peer.notify("resource_updated", uri=uri)
