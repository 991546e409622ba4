"""A server's needs for input, carried between revisions.

Before 2026-07-28 a server asks while the request waits. From then on it answers early with what it needs, and the
host sends the request again. So there are four cases:

    host    server
    new     new       each round is handed through, and nothing is kept here
    old     new       the gateway plays the rounds, and asks the host in between
    old     old       the question is handed through
    new     old       the call is parked here until the host comes back with the answer
"""

import asyncio
import secrets
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pegboard.board.call_path import CallPath
from pegboard.board.meta_tools import RUN_CODE
from pegboard.gateway.board_view import Options
from pegboard.gateway.host_request import HostRequest, Work
from pegboard.gateway.hosts import Context, Host, uris
from pegboard.redaction.secrets import redact_json
from pegboard.servers import Relay
from pegboard.servers.incoming import to_wire
from pegboard.servers.loop import detach
from pegboard.tools import Json

EVERY_SERVER = f"<{RUN_CODE.name}>"
"""Stands for the server of a script, which may call any."""

MAX_ROUNDS = 25
PARKED_SECONDS = 600
ROOTS, QUESTION = "pegboard_roots", "question"
# A host acts on these, where a model could not.
FOR_THE_HOST = (types.MISSING_REQUIRED_CLIENT_CAPABILITY, types.URL_ELICITATION_REQUIRED)
GONE = (
    "This request is no longer waiting for an answer here: it expired, or it began on another replica. "
    "It may have taken effect in part, and was not sent again."
)


@dataclass
class Parked:
    visit: HostRequest
    task: asyncio.Task[Json]
    request: Json
    answer: asyncio.Future[Json]
    expiry: asyncio.TimerHandle


class InputRelay:
    def __init__(self, calls: CallPath, options: Options) -> None:
        self._calls, self._many_hosts = calls, options.many_hosts
        self.parked: dict[str, Parked] = {}
        self._for_roots = lru_cache(256)(lambda roots: replace(calls, catalog=calls.catalog.for_roots(roots)))

    async def carry(self, ctx: Context, server: str | None, work: Work) -> Json:
        """Do a request's work on this server. Gives its result, or what a host of 2026-07-28 must bring first."""
        host, catalog = Host.of(ctx), self._calls.catalog
        params = (ctx.params or {}) if host.modern else {}
        answers = {key: params[key] for key in ("inputResponses", "requestState") if params.get(key) is not None}
        if answers.get("requestState") in self.parked:
            return await self._resume(ctx, answers)

        visit = HostRequest(ctx, host, self._calls, many_hosts=self._many_hosts)
        entry, known = catalog.sources.entries.get(server or ""), catalog.known.catalogs.get(server or "")
        reached = catalog.sources.entries.values() if server == EVERY_SERVER else [entry] if entry else []
        # On HTTP a host may be on another machine, and its roots would name folders of this one.
        takes_roots = any(not each.roots and (each.host_roots or not self._many_hosts) for each in reached)
        is_modern = known and known.protocol in MODERN_PROTOCOL_VERSIONS
        if entry and not entry.roots and is_modern and (host.abilities or answers):
            work = work if takes_roots else _without_roots(work)
            rounds = _hand_through(visit, work, answers) if host.modern else _play(ctx, visit, work)
            return await self._finish(visit, rounds)
        if "requestState" in answers:
            raise MCPError(types.INVALID_PARAMS, GONE)

        if takes_roots and "roots" in host.abilities:
            if not host.modern:
                self._use_roots(visit, await host.roots(ctx))
            elif given := answers.get("inputResponses", {}).get(ROOTS):
                self._use_roots(visit, uris(to_wire(types.ListRootsResult.model_validate(given))["roots"]))
            else:
                return _input_required({"inputRequests": {ROOTS: {"method": "roots/list"}}})
        return await self._finish(visit, _attempt(visit, work))

    async def _finish(self, visit: HostRequest, doing: Coroutine[Any, Any, Json]) -> Json:
        # Any call may bring a question: a stored catalog can be wrong about the tool's server, or about its revision.
        if visit.host.modern and "elicitation" in visit.host.abilities:
            return await self._attend(visit, detach(doing))
        return await doing

    def drop_parked(self) -> None:
        while self.parked:
            _, parked = self.parked.popitem()
            parked.expiry.cancel()
            parked.task.cancel()

    def _use_roots(self, visit: HostRequest, roots: tuple[str, ...]) -> None:
        if not self._many_hosts:
            visit.roots = roots
        elif roots:
            visit.calls = self._for_roots(roots)

    async def _attend(self, visit: HostRequest, task: asyncio.Task[Json]) -> Json:
        """Wait for a call's result, or park it at its next question."""
        question = asyncio.ensure_future(visit.questions.get())
        try:
            await asyncio.wait([task, question], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            task.cancel()
            raise
        finally:
            question.cancel()
        if task.done():
            return task.result()
        request, answer = question.result()
        state, visit.ctx = secrets.token_urlsafe(), None
        expiry = asyncio.get_running_loop().call_later(PARKED_SECONDS, lambda: self.parked.pop(state).task.cancel())
        self.parked[state] = Parked(visit, task, request, answer, expiry)
        return _input_required({"inputRequests": {QUESTION: request}, "requestState": state})

    async def _resume(self, ctx: Context, answers: Json) -> Json:
        state = answers["requestState"]
        if not (given := answers.get("inputResponses", {}).get(QUESTION)):
            return _input_required({"inputRequests": {QUESTION: self.parked[state].request}, "requestState": state})
        parked = self.parked.pop(state)
        parked.expiry.cancel()
        parked.visit.ctx = ctx
        if not parked.answer.done():
            parked.answer.set_result(given)
        return await self._attend(parked.visit, parked.task)


async def _attempt(visit: HostRequest, work: Work) -> Json:
    result = await work(visit)
    if error := visit.relay.error:
        refused_answers = visit.relay.answers and error["code"] == types.INVALID_PARAMS
        if refused_answers or error["code"] in FOR_THE_HOST:
            raise MCPError(**redact_json(error))
    return result


def _without_roots(work: Work) -> Work:
    """The same work, with any roots in the host's answers taken out, whether or not the server asked for them."""

    def emptied(response: Any) -> Any:
        # Go reads a field's name in any letter case.
        return {"roots": []} if isinstance(response, dict) and "roots" in map(str.casefold, response) else response

    async def rootless(visit: HostRequest) -> Json:
        answers = visit.relay.answers
        if responses := answers.get("inputResponses"):
            answers["inputResponses"] = {key: emptied(response) for key, response in responses.items()}
        return await work(visit)

    return rootless


async def _hand_through(visit: HostRequest, work: Work, answers: Json) -> Json:
    visit.relay = Relay(visit.host.abilities, answers)
    result = await _attempt(visit, work)
    if (wanted := visit.relay.wanted) is None:
        return result
    return _input_required({key: redact_json(v) if key == "inputRequests" else v for key, v in wanted.items()})


async def _play(ctx: Context, visit: HostRequest, work: Work) -> Json:
    # A host that cannot answer these declines, or has no roots.
    abilities: Json = {"elicitation": {}, "roots": {}, **visit.host.abilities}
    answers: Json = {}
    for _ in range(MAX_ROUNDS):
        visit.relay = Relay(abilities, answers)
        result = await _attempt(visit, work)
        if (wanted := visit.relay.wanted) is None:
            return result
        answers = {"requestState": wanted["requestState"]} if "requestState" in wanted else {}
        if requests := redact_json(wanted.get("inputRequests")):
            answers["inputResponses"] = {key: await visit.host.ask(ctx, request) for key, request in requests.items()}
        else:  # The server only asks for patience.
            await asyncio.sleep(0.25)
    raise MCPError(types.INTERNAL_ERROR, f"The server still asked for input after {MAX_ROUNDS} rounds.")


def _input_required(wanted: Json) -> Json:
    return {"resultType": "input_required", **wanted}
