"""Calls that a person makes from a tool's page, each with its state from being asked for to being done."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from typing import Literal

from pegboard.board import Board
from pegboard.redaction.secrets import EVERYONE
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.result import binary_blocks
from pegboard.tracing.attachments import files_of
from pegboard.web.questions import Origin, current_origin
from pegboard.web.render import MAX_VALUE_CHARACTERS
from pegboard.web.transcript import status_of

_KEPT = 32
_QUICK_SECONDS = 0.5


@dataclass
class Trial:
    """One call from a tool's page. It belongs to the server, so every tab sees the same state."""

    tool: Tool
    arguments: Json
    state: Literal["unconfirmed", "withdrawn", "running", "stopped", "finished"] = "unconfirmed"
    note: str = ""
    """Why a `withdrawn` call was not sent."""
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    started: float = field(default_factory=time.time)
    ended: float | None = None
    result: ToolResult | None = None
    files: list[tuple[str, bytes]] = field(default_factory=list)
    task: asyncio.Task[None] | None = None

    @property
    def seconds(self) -> float:
        """How long the call took, or has taken so far."""
        return (self.ended or time.time()) - self.started

    @property
    def status(self) -> str:
        """The status to show for a call that has been sent."""
        if self.result:
            return status_of(self.tool.name, self.result.text, self.result.is_error)
        if self.state == "stopped":
            return "cancelled" if self.tool.read_only else "unknown"
        return "running"

    def withdraw(self, note: str) -> None:
        """End a call that has not been sent."""
        self.state, self.note = "withdrawn", note


class Trials:
    """The latest trials, and all that are running. Change them only on the event loop."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._by_id: dict[str, Trial] = {}

    def add(self, tool: Tool, arguments: Json) -> Trial:
        """Record a call that is not sent yet."""
        for old in [each for each in self._by_id.values() if each.state != "running"][:-_KEPT]:
            del self._by_id[old.id]
        trial = Trial(tool, arguments)
        return self._by_id.setdefault(trial.id, trial)

    def get(self, id: str) -> Trial | None:
        """Return a trial, unless it has been forgotten."""
        return self._by_id.get(id)

    def running(self, tool: str) -> list[Trial]:
        """Return the calls to this tool that are under way."""
        return [each for each in self._by_id.copy().values() if each.state == "running" and each.tool.name == tool]

    async def send(self, trial: Trial) -> None:
        """Make the call in the background, and wait a moment in case it is a quick one."""
        trial.state, trial.started = "running", time.time()
        trial.task = asyncio.create_task(self._run(trial))
        await asyncio.wait([trial.task], timeout=_QUICK_SECONDS)

    def stop(self, trial: Trial) -> None:
        """Stop waiting for a call. The tool is told, but may act all the same."""
        if trial.task and trial.ended is None:
            trial.task.cancel()
            trial.state, trial.ended = "stopped", time.time()

    async def _run(self, trial: Trial) -> None:
        current_origin.set(Origin(tool=trial.tool.name))
        try:
            result = await self._board.acall_tool(trial.tool.name, trial.arguments)
        except Exception as error:  # Whatever went wrong, the page must not go on showing the call as running.
            result = ToolResult.error(str(error))
        trial.ended = time.time()
        files = files_of(result.body, binary_blocks(result), shown=MAX_VALUE_CHARACTERS, user=EVERYONE)
        trial.files = await asyncio.to_thread(list, files)
        trial.state, trial.result = "finished", result
