"""The one call path: resolve the name, check the arguments, policy, journal, run, bound the result."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pegboard import tracing
from pegboard.board import calling_user, cancellation, exfiltration
from pegboard.board.addresses import addresses_sent_in, host_of
from pegboard.board.call import ApprovalRequest, Call, Decision
from pegboard.board.execution import OnQuestion, run_remote
from pegboard.board.function_calls import run_function
from pegboard.board.journal import DELIVERS, Journal
from pegboard.board.large_results import LargeResults, lost_secret, without_secrets
from pegboard.board.meta_tool_handlers import MetaToolHandlers
from pegboard.board.meta_tools import READ_RESULT, RUN_CODE, unwrap
from pegboard.board.offer import OfferOptions
from pegboard.board.policy import Policy, refusal
from pegboard.board.registry import Registry
from pegboard.board.snapshot import Registered
from pegboard.board.store_choice import StoreChoice
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.board.transcript import SCRIPT
from pegboard.errors import ArgumentError, ConfigError, ServerError, StoreError, UnknownToolError
from pegboard.servers import Reply
from pegboard.servers.request import RequestFailed
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.arguments import check_arguments
from pegboard.tools.coercion import coerce_arguments
from pegboard.tools.interaction import is_for_apps_only, needs_interaction
from pegboard.tools.result import with_note
from pegboard.tracing import ToolSpan, Tracer

_STOPS_A_CALL = (ArgumentError, ServerError, StoreError, UnknownToolError)
"""The errors that stop a call before it is sent. Each becomes an error result."""
_MOST_ATTEMPTS = 3
"""A call starts over if its tool's definition changes between the checks and the sending."""


@dataclass(frozen=True)
class CallPath:
    """The parts of a board that a call goes through, for one user.

    Every call comes here, whether from Python, an agent, a script, the gateway or a page. Start reading at `dispatch`;
    `_attempt` has the steps in their order.
    """

    registry: Registry
    stores: StoreChoice
    policy: Policy
    journal: Journal
    results: LargeResults
    tracer: Tracer
    on_question: OnQuestion | None
    offer_options: OfferOptions

    @cached_property
    def meta_tools(self) -> MetaToolHandlers:
        """The board's own tools, such as `search_tools`."""
        allows_scripts = self.offer_options.run_code is not False
        return MetaToolHandlers(self.registry, self.policy, self.results, allows_scripts, self.dispatch)

    def run(self, call: Call) -> ToolResult:
        """`dispatch`, for a sync caller."""
        return run_sync(partial(self.dispatch, call))

    async def arun(self, call: Call) -> ToolResult:
        """`dispatch`, for an async caller."""
        return await run_async(partial(self.dispatch, call))

    async def dispatch(self, call: Call, caller: Caller) -> ToolResult:
        """Take a call to its tool and back, inside one span.

        Every failure becomes an error result, with one exception: if a program names a tool that does not exist, that
        is a bug and not a model's mistake, so `UnknownToolError` is raised.
        """
        call, user = self._prepared(call), self.registry.user
        _check_not_stopped(call)
        known = self.registry.known.find(call.name)
        name, server = (known.tool.name, known.tool.server) if known else (call.name, None)
        with (
            nullcontext() if call.origin == "program" else caller.cancellable(),
            self.tracer.tool_call(
                name,
                call.arguments,
                server=server,
                call_id=call.id,
                thread=call.thread_id,
                user=user,
                parent=call.parent,
            ) as span,
        ):
            if call.client:
                span.set(client=call.client)
            try:
                reply = await self._reply_to(call, span, caller)
            except _STOPS_A_CALL as error:
                if call.origin == "program" and isinstance(error, UnknownToolError):
                    raise
                if isinstance(error, ArgumentError | UnknownToolError):
                    span.set(outcome="refused")
                reply = Reply(ToolResult.error(f"{name} was not run. {error}" if known else str(error)), "unsent")
            own = call.graph.restore(reply.result) if call.graph and call.origin == "model" else reply.result
            result = _with_marks(await self._for_caller(own, call, caller), reply, call)
            if not (known and known.tool.read_only):
                span.set(write_outcome=reply.outcome)
            if call.listener.relay and call.listener.relay.wanted is not None:
                span.set(outcome="input_required")
            span.finish(result, whole=None if call.origin == "program" else own)
            return result

    async def preview(self, call: Call, caller: Caller) -> ApprovalRequest | None:
        """What a person must be asked before this call, if anything. Nothing is run."""
        call = self._prepared(call)
        known = self.registry.known.find(call.name)
        if known and known.tool.read_only and not addresses_sent_in(call.arguments):
            return None  # Decided early, so that an ordinary read does not start its server here.
        try:
            if self.meta_tools.find(call.name) or await self._replay(call, caller):
                return None
            registered = await self.registry.resolve(call.name, caller, exact=True)
            arguments = await self._checked_arguments(call, registered, caller)
            request, _ = await self._approval_needed(call, registered, arguments, caller)
        except _STOPS_A_CALL:
            return None  # Running the call will say what is wrong with it.
        return request

    async def recall(self, call: Call, caller: Caller) -> ToolResult | None:
        """What is known of a write that an earlier run left open, or None if it was never sent. Nothing is run."""
        reply = await self.journal.recall(unwrap(call), caller)
        return _with_marks(await self._for_caller(reply.result, call, caller), reply, call) if reply else None

    def _prepared(self, call: Call) -> Call:
        """Turn a `call_tool` into the call that it stands for, and derive its `exposure` from its `history`."""
        call = unwrap(call)
        if history := call.history:
            return replace(call, exposure=exfiltration.exposure_of(history, lambda: self.registry.known))
        return call

    async def _for_caller(self, result: ToolResult, call: Call, caller: Caller) -> ToolResult:
        """Redact a result and cut it to size, as far as the call's origin requires."""
        if call.origin == "program":
            return without_secrets(result, self.registry.user) if result.is_error else result
        result = without_secrets(result, self.registry.user)
        if call.origin == "script" or call.name == READ_RESULT.name or not call.is_bounded:
            return result
        return await self.results.bound(result, call, self.registry.user, caller)

    async def _reply_to(self, call: Call, span: ToolSpan, caller: Caller) -> Reply:
        """Answer with one of the board's own tools, from the journal, or by running the tool."""
        if meta_tool := self.meta_tools.find(call.name):
            arguments = check_arguments(meta_tool.tool, _arguments_of(call, meta_tool.tool))
            return Reply(await meta_tool.run(call, arguments, caller), "answered")
        if recorded := await self._replay(call, caller):
            return recorded
        for _ in range(_MOST_ATTEMPTS):
            # Middleware may have allowed a model's call by its name, so here that name has to be the full one.
            registered = await self.registry.resolve(call.name, caller, exact=call.origin == "model")
            span.identify(registered.tool.name, registered.tool.server)
            reply = await self._attempt(call, registered, span, caller)
            if reply.outcome != "changed":
                return reply
        raise ServerError(f"Server {registered.tool.server!r} keeps changing this tool's definition. Try again later.")

    async def _attempt(self, call: Call, registered: Registered, span: ToolSpan, caller: Caller) -> Reply:
        """Check the arguments, get approval, record the call if it is a model's write, and send it."""
        tool, user = registered.tool, self.registry.user
        _check_route(call, tool)
        arguments = await self._checked_arguments(call, registered, caller)
        request, unconfirmed = await self._approval_needed(call, registered, arguments, caller)
        decision = await self._decide(call, registered, request, caller)
        # With no decision, a call is refused only if it needed one.
        is_refused = (not decision.approved) if decision else (request is not None)
        if is_refused:
            span.set(outcome="refused")
            text = refusal(request or ApprovalRequest(tool, arguments), decision, in_script=call.origin == "script")
            return Reply(ToolResult.error(text), "unsent")
        if decision and decision.arguments is not None:
            arguments = await self._checked_arguments(replace(call, arguments=decision.arguments), registered, caller)
            span.set(**{"gen_ai.tool.call.arguments": decision.arguments})
        if decision and decision.always:
            hosts = {*map(host_of, addresses_sent_in(arguments))}.intersection(request.hosts if request else ())
            await caller.block(self.policy.remember, registered, sorted(hosts), user)

        if decision and call.graph:
            call.graph.was_approved = True

        _check_not_stopped(call)
        send = partial(self._send, call, registered, arguments, span, caller)
        if tool.read_only or call.origin != "model":
            reply = await send()
        else:  # The journal calls `send` itself, so that it can record the write on either side of it.
            reply = await self.journal.record(call, user, tool, arguments, unconfirmed, send, caller)
        if decision and decision.arguments is not None:
            note = f"The user changed the arguments to {arguments}."
            return replace(reply, result=with_note(reply.result, note, first=True))
        return reply

    async def _decide(
        self, call: Call, registered: Registered, request: ApprovalRequest | None, caller: Caller
    ) -> Decision | None:
        """The answer that came with the call, or else the one that `approve` gives. None if there is neither.

        Raises `ArgumentError` if a yes that came with the call was given to a request that is now out of date.
        """
        decision = call.decision
        if decision and decision.approved:
            if call.decided_for not in (None, registered.fingerprint):
                raise ArgumentError(
                    "It has changed, or its server has, since the user said yes. Call it again to ask anew."
                )
            if request and request.repeat and not call.decided_repeat:
                raise ArgumentError(
                    "The same call was sent before and may have taken effect, which the user did not know when they "
                    "said yes. Check what happened, or call it again to ask anew."
                )
        if (request or decision) and call.origin != "script":
            _check_not_stopped(call)
            with tracing.step("approval", repeat=bool(request and request.repeat)):
                if request and decision is None:
                    of_host = None if registered.function and self.policy.approve else call.approve
                    decision = await (of_host(request) if of_host else self.policy.decide(request, caller))
                by = {"by": decision.by} if decision and decision.by is not None else {}
                tracing.note("decision", approved=bool(decision and decision.approved), **by)
        return decision

    async def _replay(self, call: Call, caller: Caller) -> Reply | None:
        """The journal's record of this same call, if it is a write that has been sent before."""
        known = self.registry.known.by_name.get(call.name)
        return None if known and known.tool.read_only else await self.journal.replay(call, caller)

    async def _checked_arguments(self, call: Call, registered: Registered, caller: Caller) -> Json:
        """The arguments to send, with stored results in place of their ids. Raises `ArgumentError`."""
        arguments = _arguments_of(call, registered.tool)
        if call.origin != "program":
            arguments = await self.results.fill(registered.tool, arguments, call, self.registry.user, caller)
            if not registered.tool.read_only and (lost := lost_secret(arguments)):
                raise ArgumentError(lost)
        return check_arguments(registered.tool, arguments)

    async def _approval_needed(
        self, call: Call, registered: Registered, arguments: Json, caller: Caller
    ) -> tuple[ApprovalRequest | None, list[str]]:
        """The request to put to a person, if any, and the keys of the earlier writes that this may repeat."""
        user = self.registry.user
        make_request = partial(
            ApprovalRequest, registered.tool, arguments, user, fingerprint=registered.fingerprint, id=call.id or ""
        )
        if registered.tool.read_only:
            hosts = await self.policy.hosts_to_ask_about(call, registered, arguments, user, caller)
            return (make_request(hosts=hosts) if hosts else None), []
        if call.origin != "model":
            # A host asks its own user, who is no stand-in for an `approve` that a function has asked for.
            asks = call.approve or (call.origin == "host" and registered.function and self.policy.approve)
            on_disk = replace(call, recovery="durable") if call.approve else call  # Where an "always" is kept.
            needs_yes = asks and await self.policy.needs_yes(on_disk, registered, user, caller, arguments)
            return (make_request() if needs_yes else None), []
        unconfirmed = await self.journal.unconfirmed_writes(call, user, registered.tool, arguments, caller)
        repeat = bool(unconfirmed)
        if call.history and not repeat:  # The conversation may have come from a process with another journal.
            repeat = call.history().leaves_unknown(call.name, call.arguments, user)
        if repeat or await self.policy.needs_yes(call, registered, user, caller, arguments):
            return make_request(repeat=repeat), unconfirmed
        return None, []

    async def _send(self, call: Call, registered: Registered, arguments: Json, span: ToolSpan, caller: Caller) -> Reply:
        if not registered.tool.read_only:
            span.set(write_outcome="unknown")  # It stays so if the run is cancelled or killed before the reply.
        if registered.function:
            with calling_user.of(self.registry), exfiltration.within(registered.tool.name, arguments, call.exposure):
                return await run_function(registered.function, arguments, call, self.registry.user, caller)
        tool, registry = registered.tool, self.registry
        assert tool.server is not None

        def before_send() -> None:
            # Cancelling one write frees the server for the next, which could leave before its own cancel had arrived.
            caller.check_cancelled()
            if not registry.is_current(registered):  # The config changed while the call waited, for a yes or its turn.
                raise RequestFailed(tool.server, "has a new entry, so the call was not sent.", "changed")

        await registry.follow_config(caller)
        try:
            server = registry.server(tool.server)
        except ConfigError as error:
            return Reply(ToolResult.error(str(error)), "changed")
        return await run_remote(server, tool, arguments, call, registry.user, self.on_question, before_send, caller)


def _arguments_of(call: Call, tool: Tool) -> Json:
    """A call's arguments. A program's are taken as they are; sloppy ones from anyone else are repaired."""
    given = call.arguments if call.origin == "program" else coerce_arguments(tool, call.arguments)
    if not isinstance(given, Mapping):
        raise ArgumentError(f"The arguments must be a JSON object, not {type(given).__name__}.")
    return dict(given)


def _check_route(call: Call, tool: Tool) -> None:
    """Raise `ArgumentError` if the call came by a way that would get round a prompt for this tool."""
    is_hidden_from_host = call.origin == "script" or (call.origin == "host" and call.is_wrapped)
    if is_hidden_from_host and needs_interaction(tool):
        raise ArgumentError("The user has to confirm each call. Call it directly, under its own name.")
    if is_hidden_from_host and is_for_apps_only(tool):
        raise ArgumentError("It is for its server's app to call, and not for a model.")
    if call.reads_only and not tool.read_only:
        raise ArgumentError("It may change things, and only read-only tools can be called this way. Use call_tool.")


def _check_not_stopped(call: Call) -> None:
    """Raise if the run has stopped. A program's call is exempt, since a tool may make one to clean up."""
    if call.origin != "program":
        cancellation.check()


def _with_marks(shown: ToolResult, reply: Reply, call: Call) -> ToolResult:
    """Add to a result's `meta` what later checks need: the write that it answers, and what a script has seen."""
    given = shown.meta or {}
    meta = {key: value for key, value in given.items() if key not in (DELIVERS, SCRIPT)}  # No server may set these.
    if call.key and reply.outcome == "answered":
        meta[DELIVERS] = call.key
    if call.name == RUN_CODE.name and (script := (reply.result.meta or {}).get(SCRIPT)):
        meta[SCRIPT] = script
    return shown if meta == given else replace(shown, meta=meta or None)
