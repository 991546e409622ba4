"""One step of a run: the request to the model, and what its reply asks for."""

from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import (
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain_core.messages import BaseMessage
from langgraph.types import Command

from pegboard.agent import requests, spans
from pegboard.agent.calls import Scene
from pegboard.agent.history import last_turn
from pegboard.agent.limits import Limits
from pegboard.agent.models import context_window, is_small, takes_images
from pegboard.agent.models.failures import AsyncHandler, Handler
from pegboard.agent.notes import RUN, THREAD
from pegboard.agent.replies import failure, tidy, unanswered
from pegboard.agent.runs import Run
from pegboard.agent.summaries import size_of
from pegboard.agent.tool_calls import hand_on
from pegboard.agent.writes import delivered_in
from pegboard.board.callers import Caller
from pegboard.store.records import new_run_id


class Steps:
    """Builds each request, holds the run to its limits, and notes which of the reply's calls need a yes."""

    def __init__(self, limits: Limits, *, summarize: bool, pause: bool) -> None:
        self._limits, self._summarize, self._pause = limits, summarize, pause
        self._shown: requests.Shown | None = None

    async def take(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, scene: Scene, run: Run, caller: Caller
    ) -> ExtendedModelResponse[Any]:
        saved = scene.thread
        scene.run = {**scene.run, "asking": {}, "decisions": {}}
        if arrived := delivered_in(last_turn(scene.messages)[1]):
            scene.thread = {**saved, "delivered": [*saved["delivered"], *arrived]}
        if stop := self._limits.before_request(scene.run):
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
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, scene: Scene, run: Run, caller: Caller
    ) -> ModelResponse[Any]:
        board, notes, window = scene.board, scene.run, context_window(request.model)
        own = requests.names_of(request.tools)
        if not is_small(request.model):
            offer, shown = await board.offer_to(caller), self._shown
            if shown is None or shown.offer is not offer:
                shown = self._shown = requests.Shown(offer)
            if self._summarize:
                scene.thread, notes["size"] = await requests.fit(request, shown, window, scene.thread, notes, caller)
            request = requests.build(request, shown, scene.thread)

        with spans.start_request(board.tracer, request, run.span) as span:
            response: ModelResponse[Any] = await hand_on(handler, request, caller)
            reply, after = last_turn(response.result)
            if reply is None:
                return response
            before = response.result[: -1 - len(after)]
            if reply.id and any(reply.id == earlier.id for earlier in scene.messages):
                # It would replace the earlier turn, and its writes would pass for that turn's.
                reply = reply.model_copy(update={"id": new_run_id()})
            reply, mistakes = tidy(reply, board, own)
            spans.finish_request(span, reply)

        result: list[BaseMessage] = [*after, *mistakes]
        calls = unanswered(reply, result)
        notes["steps"] += 1
        notes["tool_calls"] += len(calls)
        # A turn cannot be summarised in part, so its results together get half of the window at most.
        notes["result_tokens"] = window // max(10, 2 * len(calls))
        notes["images"] = takes_images(request.model)
        if self._limits.max_run_tokens:
            usage = reply.usage_metadata
            notes["tokens"] += usage["total_tokens"] if usage else size_of([*request.messages, reply])
        if stop := self._limits.before_calls(notes):
            result += [*(failure(call, "Not run: the run reached its limit of tool calls.") for call in calls), stop]
        elif calls and self._pause and scene.place.saver and not board.calls.can_ask:
            notes["asking"] = await scene.questions([c for c in calls if c["name"] not in own], reply, caller)
        return replace(response, result=[*before, reply, *result])
