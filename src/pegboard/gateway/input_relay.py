"""Getting a server the input that it asks for, such as a user's answer or roots, whichever revisions are spoken.

A legacy server sends a request of its own while the call stays open. A modern server (2026-07-28 or later) returns an
`input_required` result, and the host sends the call again with the answers; each such exchange is a round. So there
are four cases:

    host      server
    modern    modern    Each round is forwarded, and the gateway keeps nothing.
    legacy    modern    The gateway runs the rounds itself, and asks the host between them.
    legacy    legacy    The server's question is forwarded.
    modern    legacy    The call is parked here until the host comes back with the answer.
"""

import asyncio
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pegboard.board import HostToolset
from pegboard.gateway.host_request import Handler, HostRequest
from pegboard.gateway.hosts import Context, Host, root_uris
from pegboard.gateway.options import Options
from pegboard.gateway.root_holds import RootHolds
from pegboard.redaction.secrets import redact_json
from pegboard.servers import Relay
from pegboard.servers.incoming import to_wire
from pegboard.servers.loop import detach
from pegboard.tools import Json

EVERY_SERVER = "<every server>"
"""Used in place of a server's name for a script, which may call any of them."""

MAX_ROUNDS = 25
PARKED_SECONDS = 600
# The keys of the gateway's own entries in `inputRequests`.
ROOTS_KEY = "pegboard_roots"
QUESTION_KEY = "question"
# These stay protocol errors instead of becoming error results, because the host can act on them and a model cannot.
HOST_ERROR_CODES = (types.MISSING_REQUIRED_CLIENT_CAPABILITY, types.URL_ELICITATION_REQUIRED)
NOT_WAITING = (
    "This request is no longer waiting for an answer here: it expired, or it began on another replica. "
    "It may have taken effect in part, and was not sent again."
)


@dataclass
class ParkedCall:
    """A call that is still open on a legacy server, while a modern host gets the answer to the server's question."""

    request: HostRequest
    task: asyncio.Task[Json]
    question: Json
    answer: asyncio.Future[Json]
    expiry: asyncio.TimerHandle


class InputRelay:
    """Runs hosts' requests, and gets servers the input that they ask for on the way."""

    def __init__(self, toolset: HostToolset, options: Options) -> None:
        self._many_hosts = options.many_hosts
        self.use(toolset)
        self.parked: dict[str, ParkedCall] = {}
        """Parked calls, by the `requestState` that their host will send back."""

    def use(self, toolset: HostToolset) -> None:
        """Run later requests on this toolset."""
        self._toolset, self._toolset_for_roots = toolset, lru_cache(256)(toolset.for_roots)

    async def run(self, ctx: Context, server: str | None, handler: Handler) -> Json:
        """Run a request's handler, and return its result or, to a modern host, an `input_required` result.

        `server` is the server that the request goes to, `EVERY_SERVER` for a script, or None if there is none.
        """
        host = Host.of(ctx)
        params = (ctx.params or {}) if host.is_modern else {}
        answers = {key: params[key] for key in ("inputResponses", "requestState") if params.get(key) is not None}
        if answers.get("requestState") in self.parked:
            return await self._resume(ctx, answers)

        request = HostRequest(ctx, host, self._toolset, many_hosts=self._many_hosts)
        takes_roots = self._takes_host_roots(server)
        host_can_give_input = bool(host.capabilities or answers)
        if host_can_give_input and self._relays_rounds(server):
            handler = handler if takes_roots else _without_roots(handler)
            rounds = _forward_round(request, handler, answers) if host.is_modern else _run_rounds(ctx, request, handler)
            return await self._wait(request, rounds)
        if "requestState" in answers:
            raise MCPError(types.INVALID_PARAMS, NOT_WAITING)

        if takes_roots and "roots" in host.capabilities:
            if not host.is_modern:
                self._use_roots(ctx, request, await host.roots(ctx))
            elif response := answers.get("inputResponses", {}).get(ROOTS_KEY):
                roots = to_wire(types.ListRootsResult.model_validate(response))["roots"]
                self._use_roots(ctx, request, root_uris(roots))
            else:
                return _input_required({"inputRequests": {ROOTS_KEY: {"method": "roots/list"}}})
        return await self._wait(request, _attempt(request, handler))

    def cancel_parked(self) -> None:
        """Cancel every parked call."""
        while self.parked:
            _, parked = self.parked.popitem()
            parked.expiry.cancel()
            parked.task.cancel()

    def _relays_rounds(self, server: str | None) -> bool:
        """Whether the server is known to be modern, and has no configured roots for our own client to answer with."""
        directory = self._toolset.directory
        entry, catalog = directory.entries.get(server or ""), directory.catalogs.get(server or "")
        if entry is None or catalog is None:
            return False
        return catalog.protocol in MODERN_PROTOCOL_VERSIONS and not entry.roots

    def _takes_host_roots(self, server: str | None) -> bool:
        """Whether any server that the request may reach should be given the host's roots."""
        entries = self._toolset.directory.entries
        reachable = [entry for name, entry in entries.items() if server in (name, EVERY_SERVER)]
        # Roots in an entry take the place of the host's. Over HTTP the entry must opt in, because the host may be on
        # another machine, and its roots would then name folders on this one.
        return any(not entry.roots and (entry.host_roots or not self._many_hosts) for entry in reachable)

    def _use_roots(self, ctx: Context, request: HostRequest, roots: tuple[str, ...]) -> None:
        if not self._many_hosts:
            request.roots = roots
            return
        if roots:
            # A legacy server ties roots to a connection, so hosts with different roots cannot share one.
            request.toolset = self._toolset_for_roots(roots)
        servers = request.toolset.directory.servers().values()
        RootHolds.of(ctx).hold(ctx, [server for server in servers if server.source.host_roots])

    async def _wait(self, request: HostRequest, work: Coroutine[Any, Any, Json]) -> Json:
        # Be ready to park any call, since a stored catalog can be wrong about a tool's server or its revision.
        if request.host.is_modern and "elicitation" in request.host.capabilities:
            return await self._wait_or_park(request, detach(work))
        return await work

    async def _wait_or_park(self, request: HostRequest, task: asyncio.Task[Json]) -> Json:
        """Return the call's result, or if its server asks a question first, park the call and return the question."""
        next_question = asyncio.ensure_future(request.questions.get())
        try:
            await asyncio.wait([task, next_question], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            task.cancel()
            raise
        finally:
            next_question.cancel()
        if task.done():
            return task.result()

        question, answer = next_question.result()
        request.ctx = None
        state = secrets.token_urlsafe()
        expiry = asyncio.get_running_loop().call_later(PARKED_SECONDS, lambda: self.parked.pop(state).task.cancel())
        self.parked[state] = ParkedCall(request, task, question, answer, expiry)
        return _input_required({"inputRequests": {QUESTION_KEY: question}, "requestState": state})

    async def _resume(self, ctx: Context, answers: Json) -> Json:
        """Give a parked call its answer and wait for it again. If the host brought no answer, repeat the question."""
        state = answers["requestState"]
        parked = self.parked[state]
        response = answers.get("inputResponses", {}).get(QUESTION_KEY)
        if not response:
            return _input_required({"inputRequests": {QUESTION_KEY: parked.question}, "requestState": state})
        del self.parked[state]
        parked.expiry.cancel()
        parked.request.ctx = ctx
        if not parked.answer.done():
            parked.answer.set_result(response)
        return await self._wait_or_park(parked.request, parked.task)


async def _attempt(request: HostRequest, handler: Handler) -> Json:
    """Run the handler once, and raise the server's error if it is one that the host should handle."""
    result = await handler(request)
    if error := request.relay.error:
        refused_answers = request.relay.answers and error["code"] == types.INVALID_PARAMS
        if refused_answers or error["code"] in HOST_ERROR_CODES:
            raise MCPError(**redact_json(error, request.toolset.directory.user))
    return result


def _without_roots(handler: Handler) -> Handler:
    """Wrap a handler so that any roots in the host's answers are removed, whether or not the server asked for them."""

    def emptied(response: Any) -> Any:
        # Ignore letter case, as the JSON decoder of a server written in Go does.
        has_roots = isinstance(response, dict) and "roots" in map(str.casefold, response)
        return {"roots": []} if has_roots else response

    async def handle_without_roots(request: HostRequest) -> Json:
        answers = request.relay.answers
        if responses := answers.get("inputResponses"):
            answers["inputResponses"] = {key: emptied(response) for key, response in responses.items()}
        return await handler(request)

    return handle_without_roots


async def _forward_round(request: HostRequest, handler: Handler, answers: Json) -> Json:
    """Send one round from a modern host to a modern server, and return the result or the server's next request."""
    request.relay = Relay(request.host.capabilities, answers)
    result = await _attempt(request, handler)
    if (wanted := request.relay.wanted) is None:
        return result
    # `requestState` is opaque and must reach the server again unchanged, so only the questions are redacted.
    if "inputRequests" in wanted:
        wanted = wanted | {"inputRequests": redact_json(wanted["inputRequests"], request.toolset.directory.user)}
    return _input_required(wanted)


async def _run_rounds(ctx: Context, request: HostRequest, handler: Handler) -> Json:
    """Run all of a modern server's rounds for a legacy host, asking the host for each input."""
    # These two can always be answered: if the host lacks them, questions are declined and there are no roots.
    capabilities: Json = {"elicitation": {}, "roots": {}, **request.host.capabilities}
    answers: Json = {}
    for _ in range(MAX_ROUNDS):
        request.relay = Relay(capabilities, answers)
        result = await _attempt(request, handler)
        if (wanted := request.relay.wanted) is None:
            return result
        answers = {"requestState": wanted["requestState"]} if "requestState" in wanted else {}
        if needs := redact_json(wanted.get("inputRequests"), request.toolset.directory.user):
            answers["inputResponses"] = {key: await request.host.ask(ctx, need) for key, need in needs.items()}
        else:  # The server needs no input, and only wants to be asked again.
            await asyncio.sleep(0.25)
    raise MCPError(types.INTERNAL_ERROR, f"The server still asked for input after {MAX_ROUNDS} rounds.")


def _input_required(wanted: Json) -> Json:
    return {"resultType": "input_required", **wanted}
