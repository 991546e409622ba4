"""The one call path: resolve the name, check the arguments, policy, journal, run, bound the result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from pegboard import tracing
from pegboard.board import builtins
from pegboard.board.call import ApprovalRequest, Call
from pegboard.board.callers import Caller, run_async, run_sync
from pegboard.board.catalog import UserCatalog
from pegboard.board.journal import Journal
from pegboard.board.listing import Peg
from pegboard.board.policy import Policy, refusal
from pegboard.board.results import Results, lost_secret, without_secrets
from pegboard.board.running import OnQuestion, run_function, run_remote
from pegboard.errors import ArgumentError, ServerError, StoreError, UnknownToolError
from pegboard.servers import Reply
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.arguments import check_arguments
from pegboard.tools.coercion import coerce_arguments
from pegboard.tools.result import with_note
from pegboard.tracing import ToolSpan, Tracer

FEEDBACK = (ArgumentError, ServerError, StoreError, UnknownToolError)
"""What stops a call before it leaves. Each becomes an error result."""


@dataclass(frozen=True)
class CallPath:
    """Every call of one user goes through here, from Python, an agent, a script, the gateway or a page."""

    catalog: UserCatalog
    policy: Policy
    journal: Journal
    results: Results
    tracer: Tracer
    on_question: OnQuestion | None
    run_code: bool | None

    @property
    def can_ask(self) -> bool:
        return self.policy.approve is not None

    def run(self, call: Call) -> ToolResult:
        """A failure is an error result. Only a program's unknown name raises, as it is no model's mistake."""
        return run_sync(partial(self.take, call))

    async def arun(self, call: Call) -> ToolResult:
        return await run_async(partial(self.take, call))

    def allows(self, name: str) -> bool:
        """Whether the user's settings let a model call this tool unasked."""
        peg = self.catalog.known.find(name)
        return peg is not None and self.policy.allows(peg)

    def lane(self, name: str) -> str | None:
        """Calls in one lane go one at a time, in order. None for a call that may overlap any other."""
        peg = self.catalog.known.find(name)
        if peg is None or peg.tool.read_only or (peg.entry and peg.entry.parallel):
            return None
        return peg.tool.server or ""  # The user's functions have a lane together.

    async def take(self, call: Call, caller: Caller) -> ToolResult:
        call, user = builtins.unwrap(call), self.catalog.user
        known = self.catalog.known.find(call.name)
        name, server = (known.tool.name, known.tool.server) if known else (call.name, None)
        with self.tracer.tool_call(
            name, call.arguments, server=server, call_id=call.id, user=user, parent=call.parent
        ) as span:
            try:
                result = await self._answer(call, span, caller)
            except FEEDBACK as error:
                if call.origin == "program" and isinstance(error, UnknownToolError):
                    raise
                result = ToolResult.error(f"{name} was not run. {error}" if known else str(error))
            result = await self._shown(result, call, caller)
            span.finish(result)
            return result

    async def preview(self, call: Call, caller: Caller) -> ApprovalRequest | None:
        """What a person must be asked before this call, if anything. Nothing is run."""
        call = builtins.unwrap(call)
        try:
            if builtins.find(self, call.name) or await self._replay(call, caller):
                return None
            peg = await self.catalog.resolve(call.name, caller, exact=True)
            if peg.tool.read_only:
                return None
            request, _ = await self._judge(call, peg, await self._check(call, peg, caller), caller)
        except FEEDBACK:
            return None  # Running the call will say what is wrong with it.
        return request

    async def recall(self, call: Call, caller: Caller) -> ToolResult | None:
        """What the journal says of this call, or None if it never left. Nothing is run."""
        result = await self.journal.replay(builtins.unwrap(call), caller)
        return result and await self._shown(result, call, caller)

    async def _shown(self, result: ToolResult, call: Call, caller: Caller) -> ToolResult:
        if call.origin == "program":
            return without_secrets(result) if result.is_error else result
        result = without_secrets(result)
        if call.origin == "script" or call.name == builtins.READ_RESULT.name:
            return result
        return await self.results.bound(result, call, self.catalog.user, caller)

    async def _answer(self, call: Call, span: ToolSpan, caller: Caller) -> ToolResult:
        if builtin := builtins.find(self, call.name):
            return await builtin.run(self, call, check_arguments(builtin.tool, _given(call, builtin.tool)), caller)
        if recorded := await self._replay(call, caller):
            return recorded
        for _ in range(3):
            # A model's middleware judged the name that it saw, so a model may not use a shorter one.
            peg = await self.catalog.resolve(call.name, caller, exact=call.origin == "model")
            span.identify(peg.tool.name, peg.tool.server)
            reply = await self._attempt(call, peg, span, caller)
            if reply.outcome != "changed":
                return reply.result
        raise ServerError(f"Server {peg.tool.server!r} keeps changing this tool's definition. Try again later.")

    async def _attempt(self, call: Call, peg: Peg, span: ToolSpan, caller: Caller) -> Reply:
        tool, user = peg.tool, self.catalog.user
        if call.reads_only and not tool.read_only:
            raise ArgumentError("It may change things, and only read-only tools can be called this way. Use call_tool.")
        if call.decision and call.decision.approved and call.decided_for != peg.fingerprint:
            raise ArgumentError(
                "It has changed, or its server has, since the user said yes. Call it again to ask anew."
            )
        arguments = await self._check(call, peg, caller)
        request, doubts = await self._judge(call, peg, arguments, caller)
        decision = call.decision
        if request:
            with tracing.step("approval", repeat=request.repeat):
                decision = decision or await self.policy.decide(request, caller)
                tracing.note("decision", approved=bool(decision and decision.approved))
        if (request or decision) and not (decision and decision.approved):
            return Reply(ToolResult.error(refusal(request or ApprovalRequest(tool, arguments), decision)), "unsent")
        if decision and decision.arguments is not None:
            arguments = await self._check(replace(call, arguments=decision.arguments), peg, caller)
            span.set(**{"gen_ai.tool.call.arguments": decision.arguments})
        if decision and decision.always:
            await caller.block(self.policy.remember, peg, user)

        send = partial(self._send, call, peg, arguments, caller)
        if tool.read_only or call.origin != "model":
            return await send()
        reply = await self.journal.record(call, user, tool, arguments, doubts, send, caller)
        if doubts and reply.outcome in ("answered", "unknown"):
            await self.journal.settle(doubts, caller)
        if decision and decision.arguments is not None:
            note = f"The user changed the arguments to {arguments}."
            return replace(reply, result=with_note(reply.result, note, first=True))
        return reply

    async def _replay(self, call: Call, caller: Caller) -> ToolResult | None:
        known = self.catalog.known.pegs.get(call.name)
        return None if known and known.tool.read_only else await self.journal.replay(call, caller)

    async def _check(self, call: Call, peg: Peg, caller: Caller) -> Json:
        arguments = _given(call, peg.tool)
        if call.origin != "program":
            arguments = await self.results.fill(peg.tool, arguments, call, self.catalog.user, caller)
            if not peg.tool.read_only and (lost := lost_secret(arguments)):
                raise ArgumentError(lost)
        return check_arguments(peg.tool, arguments)

    async def _judge(
        self, call: Call, peg: Peg, arguments: Json, caller: Caller
    ) -> tuple[ApprovalRequest | None, list[str]]:
        """The question to ask, if any, and the earlier writes that this one might repeat."""
        if peg.tool.read_only or call.origin != "model":
            return None, []
        user = self.catalog.user
        doubts = await self.journal.doubts(call, user, peg.tool, arguments, caller)
        if doubts or await self.policy.needs_yes(call, peg, user, caller):
            return ApprovalRequest(peg.tool, arguments, user, bool(doubts), peg.fingerprint), doubts
        return None, []

    async def _send(self, call: Call, peg: Peg, arguments: Json, caller: Caller) -> Reply:
        if peg.function:
            return await run_function(peg.function, arguments, caller)
        assert peg.tool.server is not None
        server = self.catalog.server(peg.tool.server)
        return await run_remote(server, peg.tool, arguments, call, self.catalog.user, self.on_question, caller)


def _given(call: Call, tool: Tool) -> Json:
    """A call's arguments. A program's are taken as they are, and anyone else's as they were meant."""
    given = call.arguments if call.origin == "program" else coerce_arguments(tool, call.arguments)
    if not isinstance(given, Mapping):
        raise ArgumentError(f"The arguments must be a JSON object, not {type(given).__name__}.")
    return dict(given)
