"""Messages that a server sends on its own: questions, requests for roots, logs and change notifications."""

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
from pegboard.servers.request import NO_LISTENER, Attempt, current_attempt
from pegboard.tools.tool import Json

log = get_logger(__name__)

ROOTS_SETTLE_SECONDS = 0.1


def to_wire(model: BaseModel) -> Json:
    """Return one of the SDK's models as the JSON object that would be sent for it."""
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


class Incoming:
    """Routes each message that a server sends on its own to the request or the callback that it is for."""

    def __init__(self, name: str, roots: Sequence[str], *, shared: bool, user: str | None) -> None:
        self._name, self._shared = name, shared
        self.roots, self.user = roots, user
        self.attempts: list[Attempt] = []
        self.on_tools_changed: Callable[[], None] = lambda: None
        self.on_resource_updated: Callable[[str], None] = lambda uri: None
        self.on_list_changed: Callable[[str], None] = lambda kind: None
        self._abandoned_until: dict[object, float] = {}
        self._roots_given = asyncio.Event()
        self._logs_requested = False

    def callbacks(self) -> dict[str, Any]:
        """Return the keyword arguments that make the SDK's `Client` deliver its messages here."""
        # Elicitation and roots are always declared. Some servers list different tools without them, and one cached
        # catalog has to serve every caller.
        return {
            "elicitation_callback": self._on_question,
            "list_roots_callback": self._list_roots,
            "message_handler": self._on_notification,
        }

    async def change_roots(self, client: Client, roots: Sequence[str], *, modern: bool) -> None:
        """Replace the roots. A server on an older revision is notified, and given a moment to fetch them."""
        self.roots = roots
        if not modern:
            self._roots_given.clear()
            await client.session.send_notification(types.RootsListChangedNotification())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._roots_given.wait(), 0.5)
            await self.let_roots_settle()

    async def let_roots_settle(self) -> None:
        """Pause briefly after the server has fetched its roots, so that a call does not overtake them.

        Before revision 2026-07-28, nothing tells a client when the server has put its roots to use.
        """
        if self.roots and self._roots_given.is_set():
            await asyncio.sleep(ROOTS_SETTLE_SECONDS)

    async def ask_for_logs(self, client: Client) -> None:
        """Ask a server on an older revision to send its log messages. It is asked only once."""
        if not self._logs_requested and client.server_capabilities.logging:
            self._logs_requested = True
            with suppress(MCPError):
                request = types.SetLevelRequest(params=types.SetLevelRequestParams(level="debug"))
                await client.session.send_request(request, types.EmptyResult)

    def abandon(self, attempt: Attempt) -> None:
        """Note that a request was cancelled or timed out.

        The server may go on with it, and what it sends then must not reach another host.
        """
        now = time.monotonic()
        self._abandoned_until = {host: until for host, until in self._abandoned_until.items() if until > now}
        if attempt.listener.host is not None:
            self._abandoned_until[attempt.listener.host] = now + attempt.seconds

    def _owner(self, has_callback: Callable[[Attempt], object]) -> Attempt | None:
        """Return the request that the message now arriving belongs to, or None if that cannot safely be told."""
        if (attempt := current_attempt.get()) in self.attempts:
            return attempt
        # On older revisions a message does not name its request. Guess only if all candidates have the same caller.
        listeners = [attempt.listener for attempt in self.attempts if attempt.listener is not NO_LISTENER]
        if self._shared and len(listeners) > 1:
            return None
        hosts = {listener.host for listener in listeners}
        hosts |= {host for host, until in self._abandoned_until.items() if until > time.monotonic()}
        if len(hosts) > 1:
            return None
        # The newest request among those with the fewest open questions.
        return min(
            filter(has_callback, reversed(self.attempts)), key=lambda attempt: attempt.open_questions, default=None
        )

    async def _on_question(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        attempt = self._owner(lambda attempt: attempt.listener.question)
        if attempt is None or attempt.listener.question is None:
            return types.ElicitResult(action="decline")
        question = to_wire(params)
        try:
            with attempt.waiting_for_user():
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

    async def _on_notification(self, message: object) -> None:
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
