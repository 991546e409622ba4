"""One step of a run: the request to the model, and what its reply asks for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from langchain.agents.middleware.types import (
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.types import Command

from pegboard.agent import repeated_writes, requests
from pegboard.agent.events import CallFinished, CallStarted, ModelSilent
from pegboard.agent.limits import LIMIT, LimitReached, Limits
from pegboard.agent.messages import error_result, last_turn, unanswered_calls
from pegboard.agent.models import is_small, silence, wire
from pegboard.agent.models.chat_openai import with_reasoning_fields
from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.models.supervision import atimed, needs_supervision, timed
from pegboard.agent.node_context import NodeContext
from pegboard.agent.refusals import AdjustmentCache, adjustments_after
from pegboard.agent.replies import ToolNames, answer_of, normalize_reply, sent_for
from pegboard.agent.request_listeners import recorded
from pegboard.agent.runs import Run
from pegboard.agent.state import RUN, THREAD
from pegboard.agent.tool_calls import call_handler
from pegboard.board import Offer
from pegboard.board.langchain.conversation import delivered_in
from pegboard.board.langchain.graph_call import failed_writes
from pegboard.board.sync_async import Caller
from pegboard.store.records import new_run_id
from pegboard.tools import ToolResult

_MAX_RETRIES = 8


class StepRunner:
    """Builds each request, holds the run to its limits, and records which of the reply's calls need approval."""

    def __init__(self, limits: Limits, *, summarize: bool, pause: bool) -> None:
        self._limits, self._summarize, self._pause = limits, summarize, pause
        self._exported: requests.ExportedOffer | None = None
        self._adjustments = AdjustmentCache()
        self.limits_silence = True
        """Whether to limit a model's silence here. Pegboard's own agent does that next to the model."""

    async def run(
        self,
        request: ModelRequest[Any],
        handler: Handler | AsyncHandler,
        node: NodeContext,
        run: Run,
        caller: Caller,
        *,
        suggest_again: bool,
    ) -> ExtendedModelResponse[Any]:
        """Ask the model, unless a limit ends the run. Return its response, with the update to the graph's state."""
        saved = node.thread
        node.run = {**node.run, "asking": {}, "decisions": {}}
        if suggest_again:
            await node.suggest_again(caller)
        node.record_prompt_hosts(request.system_message)
        _, results = last_turn(node.messages)
        if delivered := {*delivered_in(results), *failed_writes(results, node.configurable)}:
            node.thread = {**saved, "delivered": [*saved["delivered"], *sorted(delivered)]}
        repeats = repeated_writes.repeats(node.messages, node.toolset)
        if repeats >= repeated_writes.WARN_AFTER and (id := node.messages[-1].id):
            notes = {**node.thread["suggestions"], id: repeated_writes.NOTE.format(count=repeats)}
            node.thread = {**node.thread, "suggestions": notes}
        try:
            self._limits.check_step(node.run, repeats)
            with silence.watched_by(partial(_report_silence, request, run)):
                response = await self._request_with_retries(request, handler, node, run, caller)
        except LimitReached as reached:
            response = ModelResponse([reached.reply])
        node.run["spent"] = run.meter.to_save()
        reply, _ = last_turn(response.result)
        run.answer = run.limit = None  # Other middleware may have sent an earlier answer back to the model.
        if reply and (not reply.tool_calls or response.structured_response is not None):
            run.answer = answer_of(response.result[-1], response.structured_response)
            run.limit = reply.response_metadata.get(LIMIT)
        update = {RUN: node.run} if node.thread is saved else {RUN: node.run, THREAD: node.thread}
        return ExtendedModelResponse(response, Command(update=update))

    async def _request_with_retries(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, node: NodeContext, run: Run, caller: Caller
    ) -> ModelResponse[Any]:
        """Send the request, and send it again after each refusal that shows how to adjust it."""
        model, adjustments = request.model, self._adjustments.recall(request.model, node.thread)
        exported = None if is_small(model) else self._export(await node.toolset.offer(caller))
        names = ToolNames(node.toolset, requests.tool_names(request.tools), exported.offer if exported else None)
        refusals: list[tuple[ModelRequest[Any] | None, Exception]] = []
        while True:
            builder, sent = requests.RequestBuilder(request, node, adjustments, run, caller), None
            try:
                sent = await builder.build(exported, shorten=self._summarize) if exported else request
                if refusals and sent == refusals[-1][0]:
                    break  # The adjustment changed nothing, so this request would be refused too.
                response = await self._exchange(sent, handler, builder, names)
            except Exception as error:
                refused = sent or builder.summary_request
                new = adjustments_after(error, refused, request.messages, adjustments) if refused else {}
                if not new or len(refusals) == _MAX_RETRIES:
                    raise
                adjustments = {**adjustments, **new}
                refusals.append((sent, error))
                continue
            if adjustments:
                node.thread = self._adjustments.keep(model, adjustments, node.thread)
            return await self._plan_calls(response, builder, names)
        raise builder.summary_failure or refusals[-1][1]

    def _export(self, offer: Offer) -> requests.ExportedOffer:
        exported = self._exported
        if exported is None or exported.offer is not offer:
            exported = self._exported = requests.ExportedOffer(offer)
        return exported

    async def _exchange(
        self,
        request: ModelRequest[Any],
        handler: Handler | AsyncHandler,
        builder: requests.RequestBuilder,
        names: ToolNames,
    ) -> ModelResponse[Any]:
        """Return the model's response, with its reply normalised and a result for each call that cannot be run."""
        node = builder.node
        with recorded(request, builder.run.meter, node.board.tracer, builder.run.span) as exchange:
            send = partial(self._send, handler=handler, caller=builder.caller)
            response = await requests.ask(with_reasoning_fields(request), send, builder.caller)
            reply, after = last_turn(response.result)
            if reply is None:
                exchange.finish(AIMessage(""))
                return response
            before = response.result[: -1 - len(after)]
            if reply.id and any(reply.id == earlier.id for earlier in node.messages):
                # With a repeated id it would replace the earlier reply, and the journal would confuse their writes.
                reply = reply.model_copy(update={"id": new_run_id()})
            mistakes: list[ToolMessage] = []
            if reply.tool_calls or response.structured_response is None:
                reply, mistakes = normalize_reply(reply, names, node.messages)
            reply = wire.stamp_origin(reply, builder.target, request.tools, requests.messages_of(request))
            as_sent = {mistake.tool_call_id: sent for mistake in mistakes if (sent := sent_for(mistake))}
            calls = [{**call, "args": as_sent.get(call["id"] or "", call["args"])} for call in reply.tool_calls]
            exchange.finish(reply.model_copy(update={"tool_calls": calls}) if as_sent else reply)
        _record_unrun(reply, mistakes, builder)
        return replace(response, result=[*before, reply, *after, *mistakes])

    async def _send(self, request: ModelRequest[Any], handler: Any, caller: Caller) -> ModelResponse[Any]:
        model, send = request.model, partial(handler, request)
        if not (self.limits_silence and needs_supervision(model)):
            sent = await call_handler(handler, request, caller)
        else:
            sent = await atimed(model, send) if caller.is_async else timed(model, send)
        return cast("ModelResponse[Any]", sent)

    async def _plan_calls(
        self, response: ModelResponse[Any], builder: requests.RequestBuilder, names: ToolNames
    ) -> ModelResponse[Any]:
        """Record a size limit for the calls' results, and which calls need approval. Past the limit, none runs."""
        reply, after = last_turn(response.result)
        if reply is None:
            return response
        node, progress, calls = builder.node, builder.node.run, unanswered_calls(reply, after)
        progress["steps"] += 1
        progress["tool_calls"] += len(calls)
        # A turn cannot be summarised in part, so its results together get half of the window at most.
        progress["result_tokens"] = builder.window // max(10, 2 * len(calls))
        progress["images"] = builder.target.takes_images
        if stop := self._limits.before_calls(progress):
            unrun = [error_result(call, "Not run: the run reached its limit of tool calls.") for call in calls]
            _record_unrun(reply, unrun, builder)
            return replace(response, result=[*response.result, *unrun, stop])
        # A board that has an `approve` function asks through that, when each call runs.
        asks_by_pausing = self._pause and node.checkpointing.saver and not node.toolset.can_ask
        if calls and asks_by_pausing:
            on_the_board = [call for call in calls if call["name"] not in names.own]
            progress["asking"] = await node.approval_requests(on_the_board, reply, builder.caller)
        return response


def _report_silence(request: ModelRequest[Any], run: Run, model: str, seconds: float, limit: float) -> None:
    if run.streams_calls:
        request.runtime.stream_writer(ModelSilent(model, seconds, limit))


def _record_unrun(reply: AIMessage, results: Sequence[ToolMessage], builder: requests.RequestBuilder) -> None:
    """Show each call that was answered with an error, and never run, as a failed call in the trace and the events."""
    arguments, run = {call["id"]: call["args"] for call in reply.tool_calls}, builder.run
    for result in results:
        id, name = result.tool_call_id, result.name or ""
        sent = sent_for(result) or arguments[id]
        with builder.node.board.tracer.tool_call(name, sent, call_id=id, parent=run.span) as span:
            span.finish(ToolResult.error(result.text))
        if run.streams_calls:
            builder.original.runtime.stream_writer(CallStarted(id, name, arguments[id]))
            builder.original.runtime.stream_writer(CallFinished(id, name, arguments[id], str(result.text), True))
