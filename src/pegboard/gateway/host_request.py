"""One host's request on its way through a server, with the way back for progress, logs and questions."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import get_args

from mcp.shared.exceptions import MCPDeprecationWarning
from mcp_types import LoggingLevel

from pegboard.board import Call
from pegboard.board.call_path import CallPath
from pegboard.gateway.hosts import DECLINED, Context, Host
from pegboard.redaction.secrets import redact_json
from pegboard.servers import Listener, Relay
from pegboard.tools import Json

warnings.filterwarnings("ignore", category=MCPDeprecationWarning, module=r"pegboard\.gateway")

LEVELS = get_args(LoggingLevel)


class HostRequest:
    def __init__(self, ctx: Context, host: Host, calls: CallPath, *, many_hosts: bool) -> None:
        self.ctx: Context | None = ctx
        """None while the host is away, to get an answer."""
        self.host, self.calls = host, calls
        self.roots: Sequence[str] | None = None
        self.relay = Relay()
        self.questions: asyncio.Queue[tuple[Json, asyncio.Future[Json]]] = asyncio.Queue()
        """Those for a host of 2026-07-28, which cannot be asked while it waits for a result."""
        self._identity = host if many_hosts else None

    def on_behalf(self, call: Call) -> Call:
        wants_progress = self.ctx and self.ctx.meta and "progress_token" in self.ctx.meta
        listener = Listener(
            progress=self._progress if wants_progress else None,
            log=self._log if self.host.log_level else None,
            question=self._question,
            roots=self.roots,
            host=self._identity,
            relay=self.relay,
        )
        return replace(call, listener=listener)

    @property
    def listener(self) -> Listener:
        return Listener(question=self._question, roots=self.roots, host=self._identity, relay=self.relay)

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self.ctx:
            await self.ctx.session.report_progress(progress, total, message)

    async def _log(self, entry: Json) -> None:
        if self.ctx and LEVELS.index(entry["level"]) >= LEVELS.index(self.host.log_level):
            session, request = self.ctx.session, self.ctx.request_id
            await session.send_log_message(entry["level"], entry.get("data"), entry.get("logger"), request)

    async def _question(self, question: Json) -> Json:
        if not self.host.can_answer(question):
            return DECLINED
        # The server's `_meta` may hold a progress token, which means nothing on the host's connection.
        params = redact_json({key: value for key, value in question.items() if key != "_meta"})
        request = {"method": "elicitation/create", "params": params}
        if self.ctx and not self.host.modern:
            return await self.host.ask(self.ctx, request)
        answer = asyncio.get_running_loop().create_future()
        self.questions.put_nowait((request, answer))
        result: Json = await answer
        return result


Work = Callable[[HostRequest], Awaitable[Json]]
