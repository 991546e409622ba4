"""One end of a connection to the background process, for many requests at once. `channel` describes the messages."""

import asyncio
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pegboard.daemon.channel import encode
from pegboard.redaction.secrets import get_logger
from pegboard.servers.loop import detach
from pegboard.servers.request import MAX_MESSAGE_BYTES, NeedsAction, RequestFailed, Timeout, Unreachable
from pegboard.tools import Json

log = get_logger(__name__)

MAX_LINE_BYTES = 8 * MAX_MESSAGE_BYTES
"""Room for a server's largest message, with every character escaped."""

_FAILURES = {kind.__name__: kind for kind in (NeedsAction, Timeout, Unreachable)}


class Peer:
    """Sends requests and notifications, and passes those that arrive to `handlers`, by their method's name.

    A request's handler is a coroutine function, which is cancelled if its sender cancels or leaves. A notification's is
    a plain function, so notifications are handled in order. Use a peer on the private loop only.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.handlers: dict[str, Callable[..., Any]] = {}
        self._reader, self._writer = reader, writer
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._handling: dict[int, asyncio.Task[None]] = {}

    @property
    def closed(self) -> bool:
        """Whether the connection has ended, or is ending."""
        return self._writer.is_closing()

    @property
    def answering(self) -> bool:
        """Whether a request from the other side is being handled."""
        return bool(self._handling)

    async def run(self) -> None:
        """Read messages until the connection ends."""
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    self._receive(json.loads(await self._reader.readuntil()))
        finally:
            self.close()
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_exception(ConnectionResetError("it closed the connection"))
            for task in self._handling.values():
                task.cancel()
            await asyncio.gather(*self._handling.values(), return_exceptions=True)

    async def request(self, method: str, **params: Any) -> Any:
        """Return the other side's result. Raises its `RequestFailed`, or `ConnectionError` if it leaves first."""
        if self.closed:
            raise ConnectionResetError("it closed the connection")
        id = next(self._ids)
        self._waiting[id] = reply = asyncio.get_running_loop().create_future()
        try:
            self._send(id=id, method=method, params=params)
            return await reply
        except asyncio.CancelledError:
            self.notify("cancel", id=id)
            raise
        finally:
            del self._waiting[id]

    def notify(self, method: str, **params: Any) -> None:
        """Send a message that gets no reply."""
        self._send(method=method, params=params)

    def close(self) -> None:
        """End the connection, once what has been sent is written."""
        self._writer.close()

    def _send(self, **message: Any) -> None:
        if not self.closed:
            self._writer.write(encode(**message))

    def _receive(self, message: Json) -> None:
        match message:
            case {"method": "cancel", "params": {"id": id}}:
                if task := self._handling.get(id):
                    task.cancel()
            case {"id": id, "method": method, "params": params}:
                self._handling[id] = task = detach(self._answer(id, method, params))
                task.add_done_callback(lambda _: self._handling.pop(id))
            case {"method": method, "params": params}:
                self.handlers[method](**params)
            case {"id": id} if (reply := self._waiting.get(id)) and not reply.done():
                if error := message.get("error"):
                    kind = _FAILURES.get(error["kind"], RequestFailed)
                    reply.set_exception(kind(None, error["message"], error["outcome"]))
                else:
                    reply.set_result(message["result"])

    async def _answer(self, id: int, method: str, params: Json) -> None:
        try:
            self._send(id=id, result=await self.handlers[method](**params))
        except Exception as error:
            if not isinstance(error, RequestFailed):
                log.exception("The request %r failed", method)
                error = RequestFailed(None, f"The background process failed: {error!r}", "unknown")
            self._send(id=id, error={"kind": type(error).__name__, "message": str(error), "outcome": error.outcome})
