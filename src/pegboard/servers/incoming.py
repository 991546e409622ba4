"""What a server sends unasked: questions, requests for roots, log messages and notices of change."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from pegboard.redaction.secrets import get_logger, redact_json
from pegboard.servers.request import NO_ONE, Attempt, current_attempt
from pegboard.tools.tool import Json

log = get_logger(__name__)

ROOTS_SETTLE_SECONDS = 0.1


def to_wire(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


class Incoming:
    """Takes each such message to the request that it belongs to."""

    def __init__(self, name: str, roots: Sequence[str], *, shared: bool, user: str | None) -> None:
        self._name, self._shared = name, shared
        self.roots, self.user = roots, user
        self.attempts: list[Attempt] = []
        self.on_tools_changed: Callable[[], None] = lambda: None
        self.on_resource_updated: Callable[[str], None] = lambda uri: None
        self.on_list_changed: Callable[[str], None] = lambda kind: None
        self._abandoned: dict[object, float] = {}
        self._roots_given = asyncio.Event()
        self._logging = False

    def callbacks(self) -> dict[str, Any]:
        # Both abilities are always declared: some servers list other tools without them, and a catalog is stored.
        return {
            "elicitation_callback": self._question,
            "list_roots_callback": self._list_roots,
            "message_handler": self._notice,
        }

    async def change_roots(self, client: Client, roots: Sequence[str], *, modern: bool) -> None:
        self.roots = roots
        if not modern:
            self._roots_given.clear()
            await client.session.send_notification(types.RootsListChangedNotification())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._roots_given.wait(), 0.5)
            await self.let_roots_settle()

    async def let_roots_settle(self) -> None:
        """Before 2026-07-28, nothing tells when a server has put its roots to use, and a call can overtake that."""
        if self.roots and self._roots_given.is_set():
            await asyncio.sleep(ROOTS_SETTLE_SECONDS)

    async def ask_for_logs(self, client: Client) -> None:
        if not self._logging and client.server_capabilities.logging:
            self._logging = True
            with suppress(MCPError):
                request = types.SetLevelRequest(params=types.SetLevelRequestParams(level="debug"))
                await client.session.send_request(request, types.EmptyResult)

    def abandon(self, attempt: Attempt) -> None:
        """The server may go on with a request that no one waits for, and what it says then is still that host's."""
        now = time.monotonic()
        self._abandoned = {host: until for host, until in self._abandoned.items() if until > now}
        if attempt.listener.host is not None:
            self._abandoned[attempt.listener.host] = now + attempt.seconds

    def _owner(self, hears: Callable[[Attempt], object]) -> Attempt | None:
        if (attempt := current_attempt.get()) in self.attempts:
            return attempt
        # On older revisions a message does not name its request. A guess must not cross from one user to another.
        if self._shared and sum(attempt.listener is not NO_ONE for attempt in self.attempts) > 1:
            return None
        hosts = {attempt.listener.host for attempt in self.attempts if attempt.listener is not NO_ONE}
        if len(hosts | {host for host, until in self._abandoned.items() if until > time.monotonic()}) > 1:
            return None
        return min(filter(hears, reversed(self.attempts)), key=lambda attempt: attempt.questions, default=None)

    async def _question(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        attempt = self._owner(lambda attempt: attempt.listener.question)
        if attempt is None or attempt.listener.question is None:
            return types.ElicitResult(action="decline")
        question = to_wire(params)
        try:
            with attempt.asking():
                answer = await attempt.listener.question(question)
            if answer.get("action") == "accept" and "requestedSchema" in question:
                fields = question["requestedSchema"].get("properties", {})
                defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
                answer = {**answer, "content": defaults | (answer.get("content") or {})}
            return types.ElicitResult.model_validate(answer)
        except Exception:
            log.exception("A question from %s could not be answered", self._name)
            return types.ElicitResult(action="cancel")

    async def _list_roots(self, context: object) -> types.ListRootsResult:
        self._roots_given.set()
        return types.ListRootsResult.model_validate({"roots": [{"uri": uri} for uri in self.roots]})

    async def _notice(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self.on_tools_changed()
            case types.ResourceListChangedNotification():
                self.on_list_changed("resources")
            case types.PromptListChangedNotification():
                self.on_list_changed("prompts")
            case types.ResourceUpdatedNotification(params=params):
                self.on_resource_updated(str(params.uri))
            case types.LoggingMessageNotification(params=params):
                log.debug("%s logged: %s", self._name, params.data)
                if (attempt := self._owner(lambda attempt: attempt.listener.log)) and attempt.listener.log:
                    attempt.listener.log(redact_json(to_wire(params), self.user))
