"""A host's request on its way to a server, and the progress, logs and questions that come back."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import get_args

from mcp.shared.exceptions import MCPDeprecationWarning
from mcp_types import LoggingLevel

from pegboard.board import Call, HostToolset
from pegboard.gateway.hosts import DECLINED, Context, Host
from pegboard.redaction.secrets import redact_json
from pegboard.servers import Listener, Relay
from pegboard.tools import Json, ToolResult

# The SDK warns that logging and roots are deprecated, but hosts still use them. This silences only our own calls.
warnings.filterwarnings("ignore", category=MCPDeprecationWarning, module=r"pegboard\.gateway")

LOG_LEVELS = get_args(LoggingLevel)


class HostRequest:
    """One tool call, resource read or prompt request, and the way back to the host that made it.

    It may outlast the MCP request that began it: a modern host answers a question by sending a new one.
    """

    def __init__(self, ctx: Context, host: Host, toolset: HostToolset, *, many_hosts: bool) -> None:
        self.ctx: Context | None = ctx
        """The MCP request that is waiting for the result. None while the host is away getting an answer."""
        self.host, self.toolset = host, toolset
        self.roots: Sequence[str] | None = None
        self.relay = Relay()
        self.questions: asyncio.Queue[tuple[Json, asyncio.Future[Json]]] = asyncio.Queue()
        """Questions for a modern host, which cannot be sent a request, each with the future for its answer."""
        self._identity = host if many_hosts else None

    def listener(self) -> Listener:
        """Return a listener that passes a server's questions to the host, and offers the server the host's roots."""
        return Listener(question=self.ask, roots=self.roots, host=self._identity, relay=self.relay)

    async def run(self, call: Call) -> ToolResult:
        """Run a tool call. Besides questions, its progress and logs go to the host, if the host asked for them."""
        wants_progress = self.ctx and self.ctx.meta and "progress_token" in self.ctx.meta
        listener = replace(
            self.listener(),
            progress=self._progress if wants_progress else None,
            log=self._log if self.host.log_level else None,
        )
        return await self.toolset.run(replace(call, client=self.host.name), listener)

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self.ctx:
            await self.ctx.session.report_progress(progress, total, message)

    async def _log(self, entry: Json) -> None:
        if self.ctx and LOG_LEVELS.index(entry["level"]) >= LOG_LEVELS.index(self.host.log_level):
            session, request = self.ctx.session, self.ctx.request_id
            await session.send_log_message(entry["level"], entry.get("data"), entry.get("logger"), request)

    async def ask(self, question: Json) -> Json:
        """Put an elicitation to the host's user, and return the answer. It is declined if the host cannot show it."""
        if not self.host.can_answer(question):
            return DECLINED
        # The server's `_meta` may hold a progress token, which means nothing on the host's connection.
        params = redact_json(
            {key: value for key, value in question.items() if key != "_meta"}, self.toolset.directory.user
        )
        request = {"method": "elicitation/create", "params": params}
        if self.ctx and not self.host.is_modern:
            return await self.host.ask(self.ctx, request)
        answer = asyncio.get_running_loop().create_future()
        self.questions.put_nowait((request, answer))
        result: Json = await answer
        return result


Handler = Callable[[HostRequest], Awaitable[Json]]
"""Sends a request to its server once, and returns the result in wire form."""
