"""One step of a run: the request to the model, and what its reply asks for."""

from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import (
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from pegboard.agent import model_spans, repeated_writes, requests
from pegboard.agent.learnt_limits import Memory, learn
from pegboard.agent.limits import Limits, tokens_used
from pegboard.agent.messages import last_turn
from pegboard.agent.models import is_small, wire
from pegboard.agent.models.chat_openai import with_reasoning_fields
from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.node_context import NodeContext
from pegboard.agent.replies import ToolNames, failure, tidy, unanswered
from pegboard.agent.runs import Run
from pegboard.agent.state import RUN, THREAD
from pegboard.agent.tool_calls import hand_on
from pegboard.board import Offer
from pegboard.board.langchain.conversation import delivered_in
from pegboard.board.sync_async import Caller
from pegboard.store.records import new_run_id

_MOST_RETRIES = 8


class Steps:
    """Builds each request, holds the run to its limits, and notes which of the reply's calls need a yes."""

    def __init__(self, limits: Limits, *, summarize: bool, pause: bool) -> None:
        self._limits, self._summarize, self._pause = limits, summarize, pause
        self._shown: requests.Shown | None = None
        self._memory = Memory()

    async def take(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, scene: NodeContext, run: Run, caller: Caller
    ) -> ExtendedModelResponse[Any]:
        saved = scene.thread
        scene.run = {**scene.run, "asking": {}, "decisions": {}}
        scene.note_prompt(request.system_message)
        if arrived := delivered_in(last_turn(scene.messages)[1]):
            scene.thread = {**saved, "delivered": [*saved["delivered"], *arrived]}
        repeats = repeated_writes.repeats(scene.messages, scene.toolset)
        if repeats >= repeated_writes.TELL_AFTER and (id := scene.messages[-1].id):
            told = {**scene.thread["suggestions"], id: repeated_writes.NOTE.format(count=repeats)}
            scene.thread = {**scene.thread, "suggestions": told}
        if stop := self._limits.before_request(scene.run, repeats):
            response: ModelResponse[Any] = ModelResponse([stop])
        else:
            response = await self._ask(request, handler, scene, run, caller)
        reply, after = last_turn(response.result)
        run.answer = None  # Other middleware may have sent an earlier answer back to the model.
        if reply and (not reply.tool_calls or response.structured_response is not None):
            run.answer = str((after[-1] if after else reply).text)
        update = {RUN: scene.run} if scene.thread is saved else {RUN: scene.run, THREAD: scene.thread}
        return ExtendedModelResponse(response, Command(update=update))

    async def _ask(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, scene: NodeContext, run: Run, caller: Caller
    ) -> ModelResponse[Any]:
        """Send the request. If the refusal shows how to mend it, as when the window is smaller, send it again."""
        model, lessons = request.model, self._memory.recall(request.model, scene.thread)
        shown = None if is_small(model) else self._show(await scene.toolset.offer(caller))
        names = ToolNames(scene.toolset, requests.names_of(request.tools), shown.offer if shown else None)
        refusals: list[tuple[ModelRequest[Any] | None, Exception]] = []
        while True:
            builder, sent = requests.RequestBuilder(request, scene, lessons, run.span, caller), None
            try:
                sent = await builder.build(shown, shorten=self._summarize) if shown else request
                if refusals and sent == refusals[-1][0]:
                    break
                response = await self._exchange(sent, handler, builder, names)
            except Exception as error:
                refused = sent or builder.summary_request
                lesson = learn(error, refused, request.messages, lessons) if refused else {}
                if not lesson or len(refusals) == _MOST_RETRIES:
                    raise
                lessons = {**lessons, **lesson}
                refusals.append((sent, error))
                continue
            if lessons:
                scene.thread = self._memory.keep(model, lessons, scene.thread)
            return await self._plan_calls(response, builder, names)
        raise builder.summary_failure or refusals[-1][1]

    def _show(self, offer: Offer) -> requests.Shown:
        shown = self._shown
        if shown is None or shown.offer is not offer:
            shown = self._shown = requests.Shown(offer)
        return shown

    async def _exchange(
        self,
        request: ModelRequest[Any],
        handler: Handler | AsyncHandler,
        builder: requests.RequestBuilder,
        names: ToolNames,
    ) -> ModelResponse[Any]:
        """The model's response, with its reply tidied and a result for each call that cannot be run."""
        scene = builder.scene
        with model_spans.start_request(scene.board.tracer, request, builder.run_span) as span:
            response: ModelResponse[Any] = await hand_on(handler, with_reasoning_fields(request), builder.caller)
            reply, after = last_turn(response.result)
            if reply is None:
                return response
            before = response.result[: -1 - len(after)]
            if reply.id and any(reply.id == earlier.id for earlier in scene.messages):
                # It would replace the earlier turn, and its writes would pass for that turn's.
                reply = reply.model_copy(update={"id": new_run_id()})
            mistakes: list[ToolMessage] = []
            if reply.tool_calls or response.structured_response is None:
                reply, mistakes = tidy(reply, names, scene.messages)
            reply = wire.stamp_origin(reply, builder.target, request.tools, requests.messages_of(request))
            model_spans.finish_request(span, reply)
        if self._limits.max_run_tokens:
            scene.run["tokens"] += tokens_used(request.messages, reply)
        return replace(response, result=[*before, reply, *after, *mistakes])

    async def _plan_calls(
        self, response: ModelResponse[Any], builder: requests.RequestBuilder, names: ToolNames
    ) -> ModelResponse[Any]:
        """Note what the reply's calls need: a bound on their results, and a yes. At a limit, none of them runs."""
        reply, after = last_turn(response.result)
        if reply is None:
            return response
        scene, notes, calls = builder.scene, builder.scene.run, unanswered(reply, after)
        notes["steps"] += 1
        notes["tool_calls"] += len(calls)
        # A turn cannot be summarised in part, so its results together get half of the window at most.
        notes["result_tokens"] = builder.window // max(10, 2 * len(calls))
        notes["images"] = builder.target.takes_images
        if stop := self._limits.before_calls(notes):
            unrun = [failure(call, "Not run: the run reached its limit of tool calls.") for call in calls]
            return replace(response, result=[*response.result, *unrun, stop])
        if calls and self._pause and scene.place.saver and not scene.toolset.can_ask:
            on_the_board = [call for call in calls if call["name"] not in names.own]
            notes["asking"] = await scene.questions(on_the_board, reply, builder.caller)
        return response
