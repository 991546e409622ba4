"""The users of an HTTP gateway: each gets a view of the board, with their own variables and their groups' access."""

import asyncio
import weakref
from dataclasses import replace
from typing import NamedTuple

from cachetools import TTLCache
from mcp.server.auth.provider import AccessToken
from starlette.types import Scope

from pegboard.board import Board, ServerDirectory, restricted
from pegboard.config.variables import HEADER_PREFIX, header_variable
from pegboard.config.watch import WatchedFile
from pegboard.gateway.access import Access
from pegboard.gateway.server import Gateway
from pegboard.gateway.service import Service
from pegboard.redaction.secrets import get_logger

log = get_logger(__name__)

MAX_IDLE_SERVICES = 1000
IDLE_SECONDS = 1800
_PREFIX = HEADER_PREFIX.lower().encode()


class _Identity(NamedTuple):
    """All that decides what a request may see. Two clients of one user may differ in their groups and variables."""

    user: str
    groups: tuple[str, ...]
    variables: frozenset[tuple[str, str]]


class Users:
    """Finds the service for each request. Use it on the board's loop.

    A service lasts while a request or a session uses it, and for a while after. Connections belong to the board, and
    outlast it.
    """

    def __init__(self, board: Board, gateway: Gateway, access: WatchedFile[Access] | None) -> None:
        self.access = access
        self._board, self._gateway = board, gateway
        self._options = replace(gateway.options, reads_only=False)
        self._services = weakref.WeakValueDictionary[_Identity, Service]()
        self._recent: TTLCache[_Identity, Service] = TTLCache(MAX_IDLE_SERVICES, IDLE_SECONDS)
        self._rules = access.value if access else None
        self._warn_of_idle_patterns()

    async def service_for(self, token: AccessToken | None, scope: Scope) -> Service:
        """Return the service for a request with this token, and the variables in its headers."""
        if token is None or token.subject is None:
            return self._gateway.own_service
        await self.follow_access()
        identity = _Identity(token.subject, (token.claims or {})["groups"], _variables(scope))
        if (service := self._services.get(identity)) is None:
            service = self._services[identity] = self._gateway.new_service(self._view(identity), self._options)
            if self._rules and self._rules.groups.keys().isdisjoint(identity.groups):
                log.warning("User %r gets no tools: the access file has none of their groups, %r.", *identity[:2])
        self._recent[identity] = service
        return service

    async def follow_access(self) -> None:
        """Read the access file if it has changed, and apply it to every user whose access it changes."""
        if self.access is None or self._rules is None:
            return
        if self.access.stale:
            await asyncio.to_thread(self.access.refresh)
        if (new := self.access.value) is not (old := self._rules):
            self._rules = new
            self._warn_of_idle_patterns()
            for identity, service in list(self._services.items()):
                if new.restriction_for(identity.groups) != old.restriction_for(identity.groups):
                    service.use(self._view(identity))

    def _view(self, identity: _Identity) -> Board:
        view = self._board.for_user(identity.user, dict(identity.variables))
        return restricted(view, self._rules.restriction_for(identity.groups)) if self._rules else view

    def _warn_of_idle_patterns(self) -> None:
        """Warn of each pattern that can match nothing, such as a tool's name without its server's."""
        directory = ServerDirectory(self._board)
        toolkit_tools = [tool for tool in directory.tools if tool.server not in directory.entries]
        for name, group in self._rules.groups.items() if self._rules else ():
            for pattern in sorted(group.deny.union(group.only or ())):
                alone = replace(group, only=frozenset([pattern]), deny=frozenset())
                fits_a_server = any(alone.may_use(server, is_toolkit=False) for server in directory.servers())
                if not (fits_a_server or any(map(alone.has_tool, toolkit_tools))):
                    log.warning(
                        "Group %r has %r, which fits no server. Write SERVER__TOOL or SERVER__*.", name, pattern
                    )


def _variables(scope: Scope) -> frozenset[tuple[str, str]]:
    found = {name: value for name, value in scope["headers"] if name.startswith(_PREFIX)}
    return frozenset((header_variable(name[len(_PREFIX) :].decode()), _text(value)) for name, value in found.items())


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:  # Node sends Latin-1.
        return value.decode("latin-1")
